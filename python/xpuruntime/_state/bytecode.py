"""The names that a code object uses."""

from __future__ import annotations

import dis
import functools
import itertools
import re
import sys
from collections.abc import Hashable
from types import CodeType
from typing import Any, NamedTuple

# An instruction's name, its argument, and the name or constant that the argument stands for.
Instruction = tuple[str, int, Any]

# Functions whose second argument names an attribute of their first.
BY_NAME = frozenset(("getattr", "hasattr", "setattr", "delattr"))
_LISTING = frozenset(("vars", "dir"))
_BY_SLOT = frozenset(("__getattribute__", "__setattr__", "__delattr__"))
_GETTERS = frozenset(("attrgetter", "methodcaller"))
_ASSIGNING = frozenset(("setattr", "delattr", "__setattr__", "__dict__", "vars", "globals"))

_GLOBALS = frozenset(("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"))
_ATTRIBUTES = frozenset(
    ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM")
)
_VARIABLES = frozenset(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL"))
_SUBSCRIPTS = frozenset(("BINARY_SUBSCR", "STORE_SUBSCR", "DELETE_SUBSCR"))
_ITEM_STORES = frozenset(("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"))
_BINARY_SUBSCRIPT = 26  # of BINARY_OP, from Python 3.14
_JUMPS = frozenset(dis.opname[op] for op in dis.hasjrel + dis.hasjabs)

# The low bits of these instructions' arguments are flags.
_FLAG_BITS = {
    "LOAD_GLOBAL": int(sys.version_info >= (3, 11)),
    "LOAD_ATTR": int(sys.version_info >= (3, 12)),
    "LOAD_SUPER_ATTR": 2,
    "IMPORT_NAME": 2 * int(sys.version_info >= (3, 15)),
}
_NAMED, _CONSTANT = frozenset(dis.hasname), frozenset(dis.hasconst)
_CELLS = ("LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF")
_CACHE, _DEREF = dis.opmap.get("CACHE"), frozenset(dis.opmap[op] for op in _CELLS)


# A variable, and the attributes to take of it in turn.
Chain = tuple[str, ...]


class Lookup(NamedTuple):
    """A use of an attribute that the code does not name. A part that is no Chain is None."""

    owner: Chain | None
    name: Chain | None


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    of_self: frozenset[str]  # those that it takes only of `self`, which is no module
    imports: tuple[str, ...]  # a relative one starts with its dots
    # For each name that it loads: the constants that it is indexed by, or None for any other use.
    keys: dict[str, frozenset[Hashable] | None]
    lookups: tuple[Lookup, ...]
    assigned: frozenset[str]  # the names that it sets or deletes
    assigns_any: bool  # it may set others too
    assigns_items: bool

    @property
    def finds_modules(self) -> bool:
        return "sys" in self.globals and "modules" in self.attributes


def instructions(code: CodeType) -> list[Instruction]:
    """Decodes what `names_of` needs, ten times as fast as `dis`, which would delay a capture."""
    cells, local = code.co_cellvars, code.co_varnames
    if sys.version_info >= (3, 11):
        local = (*local, *(name for name in cells if name not in local), *code.co_freevars)
    cells = local if sys.version_info >= (3, 11) else cells + code.co_freevars
    decoded: list[Instruction] = []
    high, data = 0, code.co_code
    for op, low in zip(data[::2], data[1::2], strict=True):
        if op == _CACHE:
            continue
        arg, high, name = high | low, 0, dis.opname[op]
        if op == dis.EXTENDED_ARG:
            high = arg << 8
        elif op in _NAMED:
            decoded.append((name, arg, code.co_names[arg >> _FLAG_BITS.get(name, 0)]))
        elif op in _CONSTANT:
            decoded.append((name, arg, code.co_consts[arg]))
        elif op in _DEREF:
            decoded.append((name, arg, cells[arg]))
        elif name == "LOAD_SMALL_INT":
            decoded.append(("LOAD_CONST", 0, arg))
        elif name.count("FAST") == 2:  # two in one
            first, second = (f"{verb}_FAST" for verb in re.findall("LOAD|STORE", name))
            decoded += (first, 0, local[arg >> 4]), (second, 0, local[arg & 15])
        elif name.startswith(("LOAD_FAST", "STORE_FAST")):
            decoded.append((name[: name.index("FAST") + 4], arg, local[arg]))
        else:
            decoded.append((name, arg, None))
    return decoded


@functools.lru_cache(maxsize=4096)
def names_of(code: CodeType) -> Names:
    listing: list[tuple[str, int, Any]] = [*instructions(code), *[("NOP", 0, None)] * 3]
    loaded: dict[str, frozenset[Hashable] | None] = {}
    globals_, attributes, assigned, imports = set(), set(), set(), []
    of_others: set[str] = set()
    lookups: list[Lookup] = []
    texts: list[Any] = []  # that may name attributes
    for at, (op, _, name) in enumerate(listing):
        if op in _GLOBALS:
            globals_.add(name)
        elif op in _ATTRIBUTES:
            attributes.add(name)
            if listing[at - 1][::2] != ("LOAD_FAST", "self") or _is_chosen(listing, at - 1):
                of_others.add(name)
        elif op not in _CELLS:
            if op == "IMPORT_NAME":
                imports.append("." * (listing[at - 2][2] or 0) + name)
            elif op == "MATCH_CLASS":
                texts += listing[at - 1][2] or ()
                lookups.append(Lookup(None, None))
            continue
        if op.startswith(("STORE", "DELETE")):
            assigned.add(name)
            continue
        keys, before = _constant_keys(listing, at), loaded.get(name, frozenset())
        loaded[name] = None if keys is None or before is None else keys | before
        if name in BY_NAME or name in _LISTING:
            owner, named = [*_arguments(listing, at), [], []][:2]
            if [each[0] for each in named] == ["LOAD_CONST"]:
                texts.append(named[0][2])
            else:
                lookups.append(Lookup(_chain(owner), _chain(named)))
        elif name in _BY_SLOT and code.co_argcount:
            texts += code.co_consts
            lookups += _through_slot(code, listing)
        elif name in _GETTERS:
            texts += code.co_consts
            lookups.append(Lookup(None, None))
        elif name == "__reduce_ex__" or (name == "__dict__" and keys is None):
            # Only a frame's ends are heard, and a variable may be several objects between them.
            chain = _chain_before(listing, at)
            varies = chain and any(each[::2] == ("STORE_FAST", chain[0]) for each in listing)
            lookups.append(Lookup(None if varies else chain, None))
        elif name == "__dict__":
            texts += keys or ()
        if name in (*BY_NAME, *_GETTERS) or (name == "__dict__" and name in of_others):
            of_others.update(text for text in texts if isinstance(text, str))
    if "__reduce_ex__" in texts:  # as `copy` asks for it
        lookups.append(Lookup(None, None))
    for text in texts:
        for word in text.split(".") if isinstance(text, str) else ():
            if word.isidentifier():
                attributes.add(word)
                loaded[word] = None
    of_self = frozenset(attributes - of_others)
    found = frozenset(globals_), frozenset(attributes), of_self, tuple(imports), loaded
    assigns_any = not _ASSIGNING.isdisjoint(loaded)
    items = any(op in _ITEM_STORES for op, _, _ in listing)
    return Names(*found, tuple(dict.fromkeys(lookups)), frozenset(assigned), assigns_any, items)


@functools.lru_cache(maxsize=256)
def chains_of(code: CodeType) -> frozenset[Chain]:
    """Returns what code may pass on whole: in `f(a.b, c["key"])`, that is `f` and `a.b`."""
    listing: list[Instruction] = [*instructions(code), *[("NOP", 0, None)] * 3]
    chains = set()
    for start, (op, _, _) in enumerate(listing):
        if op in _VARIABLES:
            end = start
            while listing[end + 1][0] == "LOAD_ATTR":
                end += 1
            if listing[end + 1][0] not in _ATTRIBUTES and not _constant_keys(listing, end):
                chains.add(tuple(name for _, _, name in listing[start : end + 1]))
    return frozenset(chains)


@functools.lru_cache(maxsize=256)
def indexed_chains_of(code: CodeType) -> frozenset[Chain]:
    """Returns what code may assign items of: in `a.b[i] = c`, that is `a.b`, `i` and `c`."""
    chains: set[Chain] = set()
    statement: list[Chain] = []
    for op, _, name in instructions(code):
        if op in _VARIABLES:
            statement.append((name,))
        elif op == "LOAD_ATTR" and statement:
            statement[-1] += (name,)
        elif op in _ITEM_STORES:
            chains.update(statement)
        if op.startswith(("STORE", "DELETE", "POP_TOP")):
            statement = []
    return frozenset(chains)


@functools.lru_cache(maxsize=256)
def identified_chains_of(code: CodeType) -> list[Chain]:
    """Returns what code surely takes the `id` of."""
    listing = instructions(code)
    calls = (at for at, each in enumerate(listing) if each[::2] == ("LOAD_GLOBAL", "id"))
    return [chain for at in calls for each in _arguments(listing, at) if (chain := _chain(each))]


@functools.lru_cache(maxsize=4096)
def names_in_indices(code: CodeType) -> frozenset[str]:
    """Returns the names in single indices: in `a[b.c + 1]`, that is `b` and `c`."""
    listing, names = instructions(code), set[str]()
    for at, (op, arg, _) in enumerate(listing):
        subscript = op == "BINARY_SUBSCR" or (op, arg) == ("BINARY_OP", _BINARY_SUBSCRIPT)
        if not subscript or listing[at - 1][0] in ("BUILD_SLICE", "BUILD_TUPLE"):
            continue
        depth = 0
        for earlier, number, name in reversed(listing[:at]):
            if earlier in _VARIABLES or earlier in _ATTRIBUTES:
                names.add(name)
            if (depth := depth + _stack_effect(earlier, number)) > 0:
                break
    return frozenset(names)


def _stack_effect(op: str, arg: int) -> int:
    number = dis.opmap[op]
    takes_argument = number in getattr(dis, "hasarg", range(dis.HAVE_ARGUMENT, 256))
    return dis.stack_effect(number, arg if takes_argument else None)


def _through_slot(code: CodeType, listing: list[Instruction]) -> list[Lookup]:
    """`super().__setattr__(name, ...)` takes a variable or a constant, unless text is built."""
    owner = (code.co_varnames[0],)
    if any(op == "BUILD_STRING" for op, _, _ in listing):
        return [Lookup(owner, None)]
    return [Lookup(owner, (name,)) for name in code.co_varnames[1:]]


def _constant_keys(listing: list[Instruction], at: int) -> frozenset[Hashable] | None:
    """Recognises `x[constant]`, `x.get(constant)` and `constant in y.x`, where `at` loads x."""
    (first, _, key), (second, arg, value), (third, count, _) = listing[at + 1 : at + 4]
    subscript = second in _SUBSCRIPTS or (second, arg) == ("BINARY_OP", _BINARY_SUBSCRIPT)
    if first == "LOAD_CONST" and subscript and isinstance(key, (str, int)):
        return frozenset((key,))
    gets = first in _ATTRIBUTES and key == "get" and second == "LOAD_CONST"
    if gets and isinstance(value, str) and "CALL" in third and count == 1:
        return frozenset((value,))
    if first == "CONTAINS_OP" and listing[at][0] == "LOAD_ATTR" and at >= 2:
        (before, _, key), (owner, _, _) = listing[at - 2 : at]
        if before == "LOAD_CONST" and owner == "LOAD_FAST" and not _is_chosen(listing, at - 2):
            return frozenset((key,))
    return None


def _is_chosen(listing: list[Instruction], at: int) -> bool:
    """Says whether an instruction may be the last branch of `a if test else b`, or of `a or b`."""
    earlier = [op for op, _, _ in listing[max(at - 2, 0) : at]]
    return (
        "JUMP_FORWARD" in earlier
        or any("OR_POP" in op for op in earlier)
        or (earlier[-1:] == ["POP_TOP"] and earlier[0] in (*_JUMPS, "NOT_TAKEN"))
    )


def _arguments(listing: list[Instruction], at: int) -> list[list[Instruction]]:
    """Returns the instructions of each argument of the call whose function `at` loads."""
    stack: list[list[Instruction]] = []
    for instruction in listing[at + 1 :]:
        op, arg, _ = instruction
        if op in _JUMPS or op not in dis.opmap:
            break
        depth = len(stack) + _stack_effect(op, arg)
        if depth <= 0:
            calls = op in ("CALL", "PRECALL", "CALL_FUNCTION")
            return stack if calls and arg == len(stack) else []  # else it is itself an argument
        if depth > len(stack):
            stack += [[instruction] for _ in range(depth - len(stack))]
        else:
            stack[depth - 1 :] = [[*itertools.chain(*stack[depth - 1 :]), instruction]]
    return []


def _chain(listing: list[Instruction]) -> Chain | None:
    ops = [op for op, _, _ in listing]
    if ops and ops[0] in _VARIABLES and all(op == "LOAD_ATTR" for op in ops[1:]):
        return tuple(name for _, _, name in listing)
    return None


def _chain_before(listing: list[Instruction], at: int) -> Chain | None:
    start = at - 1
    while start > 0 and listing[start][0] == "LOAD_ATTR":
        start -= 1
    return None if _is_chosen(listing, start) else _chain(listing[start:at])


def line_naming(code: CodeType, name: str, stores: bool) -> int | None:
    """Returns the first line that uses a name, or that assigns to it."""
    if name not in (*code.co_names, *code.co_freevars, *code.co_consts):
        return None
    for each in dis.get_instructions(code):
        if each.argval == name and (not stores or each.opname.startswith(("STORE", "DELETE"))):
            lines = (line for start, end, line in code.co_lines() if start <= each.offset < end)
            return next(lines, None)
    return None
