"""A graph follows a value wherever Python lets a function keep it."""

import builtins
import collections
import contextvars
import copy
import dataclasses
import enum
import functools
import importlib
import logging
import operator
import os
import sys
import threading
import types
import weakref

import numpy as np
import pytest
from graph_support import Box, Slotted, ints, plus, tally

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")

AMOUNT = 0
SETTINGS = {"amount": 0, "step": 0}


class Derived:
    @property
    def amount(self):
        return self._amount

    def __getitem__(self, _):
        return self._amount

    def __call__(self):
        return self._amount


class Delegating:
    def __getattr__(self, name):
        return getattr(self.inner, name)


Level = enum.Enum("Level", "ONE TWO THREE")


def attribute(owner, read, name="amount"):
    return (lambda: read(owner)), functools.partial(setattr, owner, name)


def item(container, key, read=None):
    return (lambda: read(container) if read else container[key]), (
        lambda value: container.__setitem__(key, value)
    )


def closure():
    amount = 0

    def write(value):
        nonlocal amount
        amount = value

    return (lambda: amount), write


def redefined(make):
    holder = Box()
    return (lambda: holder.function()), lambda value: setattr(holder, "function", make(value))


def recompiled():
    def function():
        pass

    return function, lambda value: setattr(function, "__code__", eval(f"lambda: {value}").__code__)


def defaults():
    def function(amount=0):
        return amount

    return function, lambda value: setattr(function, "__defaults__", (value,))


def inherited():
    base = type("Base", (), {})
    instance = type("Child", (base,), {})()
    return (lambda: instance.amount), functools.partial(setattr, base, "amount")


def shadowed():
    instance = type("Base", (), {"amount": 1})()

    def write(value):
        vars(instance).clear()
        if value != 1:
            instance.amount = value

    return (lambda: instance.amount), write


def reclassed():
    classes = {n: type("Kind", (), {"amount": n}) for n in (1, 2, 3)}
    instance = classes[1]()
    return (lambda: instance.amount), lambda value: setattr(instance, "__class__", classes[value])


def new_base():
    bases = {n: type("Base", (), {"amount": n}) for n in (1, 2, 3)}
    derived = type("Derived", (bases[1],), {})
    return (lambda: derived.amount), lambda value: setattr(derived, "__bases__", (bases[value],))


def new_dict():
    box = Box()
    return (lambda: box.amount), lambda value: setattr(box, "__dict__", {"amount": value})


def delegated():
    outer = Delegating()
    outer.inner = Box()
    return (lambda: outer.amount), functools.partial(setattr, outer.inner, "amount")


def imported():
    module = sys.modules["graphed_settings"] = types.ModuleType("graphed_settings")

    def read():
        from graphed_settings import amount

        return amount

    return read, functools.partial(setattr, module, "amount")


def memoized():
    settings = functools.lru_cache(lambda: Box())
    return (lambda: settings().amount), lambda value: setattr(settings(), "amount", value)


def module_found(find):
    module = sys.modules["graphed_settings"] = types.ModuleType("graphed_settings")
    write = functools.partial(setattr, module, "amount")
    return (lambda: find("graphed_settings").amount), write


def module_replaced():
    modules = {n: types.ModuleType("graphed_settings") for n in (1, 2, 3)}

    def write(value):
        sys.modules["graphed_settings"], modules[value].amount = modules[value], value

    return imported()[0], write


def nested(read):
    box = Box(inner=Box())
    return (lambda: read(box)), functools.partial(setattr, box.inner, "amount")


def dict_of_each(box, key="amount"):
    for each in (box.inner, box):
        if key in each.__dict__:
            found = each.__dict__[key]
    return found


def by_address():
    boxes, holder = {n: Box() for n in (1, 2, 3)}, Box()
    amounts = {id(box): n for n, box in boxes.items()}
    return (lambda: amounts[id(holder.box)]), lambda value: setattr(holder, "box", boxes[value])


def derived_from(base):
    kind = type("Number", (base,), {})
    return converted({n: kind(n) for n in (1, 2, 3)}.get, int)


def viewed():
    amounts = {}
    view = amounts.values()
    return (lambda: sum(view)), functools.partial(amounts.__setitem__, "amount")


def member():
    preset = enum.Enum("Preset", {"SMALL": Box()}).SMALL
    return (lambda: preset.value.amount), functools.partial(setattr, preset.value, "amount")


def with_other_globals():
    spaces = [{"AMOUNT": 0}, {}]
    code = (lambda: AMOUNT).__code__
    first, second = (types.FunctionType(code, space) for space in spaces)
    return (lambda: first() + second()), lambda value: spaces[1].update(AMOUNT=value)


def rebound():
    code = (lambda: AMOUNT).__code__
    return redefined({n: types.FunctionType(code, {"AMOUNT": n}) for n in (1, 2, 3)}.get)


def of_a_named_tuple():
    point = collections.namedtuple("Point", "x")(0)
    return (lambda: point.amount), functools.partial(setattr, type(point), "amount")


def builtin_operator():
    amounts = {}
    table = type("Table", (), {"__getitem__": amounts.get})()
    return (lambda: table[0]), functools.partial(amounts.__setitem__, 0)


def log_level():
    logger = logging.getLogger("graphed.level")
    return (lambda: 3 - sum(map(logger.isEnabledFor, (1, 2)))), logger.setLevel


def resized(container, grow):
    def write(value):
        container.clear()
        for each in range(value):
            grow(container, each)

    return (lambda: len(container)), write


def reordered():
    order = collections.OrderedDict.fromkeys((1, 2, 3))

    def write(value):
        for key in sorted(order, key=lambda key: (key != value, key)):
            order.move_to_end(key)

    return (lambda: next(iter(order))), write


def by_identity():
    one, two, holder = Box(), Box(), Box()
    choices = [None, one, two, Box()]
    return (
        lambda: 1 if holder.choice is one else 2 if holder.choice is two else 3,
        lambda value: setattr(holder, "choice", choices[value]),
    )


def converted(make, read):
    holder = Box()
    return (lambda: read(holder.value)), lambda value: setattr(holder, "value", make(value))


def context_variable():
    variable = contextvars.ContextVar("amount")
    return variable.get, variable.set


def environment():
    return (
        lambda: int(os.getenv("GRAPHED_AMOUNT")),
        lambda value: os.environ.update(GRAPHED_AMOUNT=str(value)),
    )


def weakly():
    box = Box()
    reference = weakref.ref(box)
    return (lambda: reference().amount), functools.partial(setattr, box, "amount")


def through_temporary():
    box = Box()

    def collect(found):
        found.append(box)

    def read():
        collect(found := [])
        return found[0].amount

    return read, functools.partial(setattr, box, "amount")


def matched(box):
    match box:
        case Box(amount=amount):
            return amount


@dataclasses.dataclass
class Config:
    amount: int = 0


# Each makes a function that reads a number from some state, and one that writes it.
PLACES = {
    "global": lambda: (lambda: AMOUNT, lambda value: globals().update(AMOUNT=value)),
    "globals()": lambda: (lambda: globals()["AMOUNT"], lambda v: globals().update(AMOUNT=v)),
    "global dict": lambda: (lambda: SETTINGS["amount"], item(SETTINGS, "amount")[1]),
    "closure": closure,
    "attribute": lambda: attribute(Box(), lambda box: box.amount),
    "slot": lambda: attribute(Slotted(), lambda box: box.amount),
    "namespace": lambda: attribute(types.SimpleNamespace(), lambda box: box.amount),
    "thread's own": lambda: attribute(threading.local(), lambda box: box.amount),
    "property": lambda: attribute(Derived(), lambda box: box.amount, "_amount"),
    "operator": lambda: attribute(Derived(), lambda box: box[0], "_amount"),
    "callable": lambda: attribute(Derived(), lambda box: box(), "_amount"),
    "getattr": lambda: attribute(Box(), lambda box: getattr(box, "amount", 0)),
    "getattr of a variable": lambda: attribute(Box(), lambda b, n="amount": getattr(b, n)),
    "getattr of built text": lambda: attribute(Box(), lambda b, n="t": getattr(b, f"amoun{n}")),
    "getattr of a choice": lambda: attribute(Box(), lambda b: getattr(b, "amount" if b else "x")),
    "vars": lambda: attribute(Box(), lambda box: sum(vars(box).values())),
    "__dict__": lambda: attribute(Box(), lambda box: box.__dict__["amount"]),
    "attrgetter": lambda: attribute(Box(), operator.attrgetter("amount")),
    "match": lambda: attribute(Box(), matched),
    "asdict": lambda: attribute(Config(), lambda c: sum(dataclasses.asdict(c).values())),
    "deepcopy": lambda: attribute(Box(), lambda box: sum(vars(copy.deepcopy(box)).values())),
    "__getattr__": delegated,
    "class attribute": inherited,
    "shadowed": shadowed,
    "class": reclassed,
    "base class": new_base,
    "new __dict__": new_dict,
    "module": imported,
    "replaced module": module_replaced,
    "import_module": lambda: module_found(lambda name: importlib.import_module(name)),
    "sys.modules": lambda: module_found(lambda name: sys.modules[name]),
    "builtin": lambda: (lambda: GRAPHED, functools.partial(setattr, builtins, "GRAPHED")),  # noqa: F821
    "dotted name": lambda: nested(
        lambda box, path="inner.amount": functools.reduce(getattr, path.split("."), box)
    ),
    "list of names": lambda: nested(
        lambda box, path=("inner", "amount"): functools.reduce(getattr, path, box)
    ),
    "__dict__ in a loop": lambda: nested(dict_of_each),
    "id": by_address,
    "subclass of float": lambda: derived_from(float),
    "subclass of str": lambda: derived_from(str),
    "dict's view": viewed,
    "enum's value": member,
    "getattr by another name": lambda: attribute(Box(), lambda b, get=getattr: get(b, "amount")),
    "code with two globals": with_other_globals,
    "code with other globals": rebound,
    "named tuple's class": of_a_named_tuple,
    "operator in C": builtin_operator,
    "logger's level": log_level,
    "array's attribute": lambda: attribute(np.ma.zeros(1), lambda array: array.amount),
    "function that is not called": lambda: converted(
        {1: lambda a: 0, 2: lambda a, b: 0, 3: lambda a, b, c: 0}.get,
        lambda function: function.__code__.co_argcount,
    ),
    "memoized": memoized,
    "list": lambda: item([0], 0),
    "dict": lambda: item({}, "amount"),
    "dict's values": lambda: item({}, "amount", lambda d: sum(d.values())),
    "UserDict": lambda: item(collections.UserDict(), "amount"),
    "deque": lambda: item(collections.deque([0]), 0),
    "NumPy array": lambda: item(np.zeros(2, "int32"), 1),
    "bytearray": lambda: item(bytearray(1), 0),
    "list's length": lambda: resized([], list.append),
    "set's length": lambda: resized(set(), set.add),
    "order": reordered,
    "identity": by_identity,
    "enum": lambda: converted(Level, lambda level: level.value),
    "tuple": lambda: converted(lambda n: (0, (n,)), lambda pair: pair[1][0]),
    "fresh object": lambda: converted(lambda n: Box(inner=[Box(n=n)]), lambda b: b.inner[0].n),
    "type of a number": lambda: converted(
        lambda n: (None, 1, True, 1.0)[n], lambda one: [None, int, bool, float].index(type(one))
    ),
    "NumPy scalar": lambda: converted(np.int32, int),
    "function": lambda: redefined(lambda value: lambda: value),
    "partial": lambda: redefined(lambda value: functools.partial(int, value)),
    "bound method": lambda: redefined(lambda value: types.MethodType(lambda n: n, value)),
    "code": recompiled,
    "default argument": defaults,
    "ContextVar": context_variable,
    "environment": environment,
    "weak reference": weakly,
    "through a temporary": through_temporary,
    "Param's value": lambda: attribute(xr.Param(0), lambda param: param.value, "value"),
}


@pytest.mark.parametrize("name", PLACES)
def test_a_change_of_state_takes_another_graph_and_going_back_finds_the_earlier(name):
    read, write = PLACES[name]()
    write(1)
    read()
    step = xr.graphed(lambda x: plus(x, read()))
    for amount in (1, 1, 2, 2, 3, 1, 3, 2):
        write(amount)
        assert step(ints(10)).item() == 10 + amount
    assert step.direct_count == 0, step.explain()
    # A new code object is another function.
    assert name == "code" or tally(step) == (3, 5, 0), step.explain()
