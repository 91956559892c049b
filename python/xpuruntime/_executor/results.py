"""What a function returned, in a form from which each like call's result can be built."""

from __future__ import annotations

import copy
import gc
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from xpuruntime._executor import tree
from xpuruntime._executor.call import Call, overlapping
from xpuruntime._executor.cuts import ALIKE, Cut, Cuts, Rule, declared_axes, rules_for
from xpuruntime._executor.inputs import Input
from xpuruntime._executor.options import Follows, Lengths, Place
from xpuruntime._executor.storage import ALIGNMENT, Block
from xpuruntime._frameworks.library import Layout, Library, Span, spans_of
from xpuruntime._frameworks.registry import library_of, loaded
from xpuruntime._numpy import np
from xpuruntime._state.observer import Observer
from xpuruntime._state.values import PLAIN, is_value
from xpuruntime.errors import CaptureError
from xpuruntime.event import Event, Gate
from xpuruntime.graph import Param
from xpuruntime.stream import Stream

_MOST_SEARCHED = 10_000  # objects; through a logger, say, one can reach all of the program


class Output:
    """An array of the result. It lies in a block of the graph's, in an array that is `given` to
    each call, or in both."""

    def __init__(self, array: Any, library: Library, register: int) -> None:
        self.library, self.register, self.layout = library, register, library.layout(array)
        self.span, self.address = library.span(array), library.address(array)
        self.cuts: Cuts | None = None  # how its axes follow the lengths
        self.block: Block | None = None
        self.offset = 0
        self.given: int | None = None
        self.given_offset = 0
        self.is_given = False  # it is that very array
        self.is_state = False  # which is the program's, and not an argument

    def cut_for(self, lengths: Lengths | None) -> Cut | None:
        """Returns its real items in a padded call, unless that is all of them."""
        cut = None if self.cuts is None or lengths is None else self.cuts.at(lengths)
        return None if cut is None or cut.shape == self.layout.shape else cut

    def copy(self, given: Sequence[Any], lengths: Lengths | None) -> Any:
        """Copies it from the graph's memory."""
        whole, cut = self.as_captured(given), self.cut_for(lengths)
        return self.library.clone(whole) if cut is None else cut.take(self.library, whole)

    def as_captured(self, given: Sequence[Any]) -> Any:
        """Returns its memory in the graph, padding included."""
        if self.block is not None:
            return self.block.view(self.offset, self.layout)
        assert self.given is not None
        return self.within(given[self.given], None)

    def within(self, array: Any, cut: Cut | None) -> Any:
        """Returns its place in a given array, or None if it reaches into the padding."""
        layout = self.layout if cut is None else self.layout._replace(shape=cut.shape)
        if self.is_given and layout.shape == array.shape:
            return array
        if cut is not None and not cut.is_corner:
            return None
        library = self.library
        address, (start, end) = library.address(array) + self.given_offset, library.span(array)
        first, last = layout.span(address)
        fits = first == last or (start <= first and last <= end)
        return library.window(array, address, layout) if fits else None


class Results:
    """A program that builds a result in a list of registers.

    `given` stands for what the function was handed: its leaves, then its containers. After those,
    a build is given the present objects for `wanted`, which are parts of the program's state.
    """

    def __init__(
        self, result: object, call: Call, given: list[Any], inputs: list[Input], observer: Observer
    ) -> None:
        self.outputs: list[Output] = []
        self.arrays: list[Any] = []  # of the outputs, until the capture has been studied
        self.wanted: list[Any] = []
        self._registers: list[Any] = []
        self._loads: list[tuple[int, int]] = []
        self._copies: list[int] = []
        self._steps: list[tuple[int, tree.Shell, list[int]]] = []
        builder = _Builder(self, call, given, inputs, observer)
        if call.bucket and call.options.expects_padding:
            self._result = builder.add_batched(result, call.options.batch_outputs)
        else:
            self._result = builder.add(result, None)
        self.blocks = builder.find_blocks()
        own = [output for output in self.outputs if output.given is None]
        self._groups = overlapping(own)
        self._given = [output for output in self.outputs if output.given is not None]

    def values(self) -> list[object]:
        """Returns the parts of the result that are the same in each call."""
        return [*self._registers, *(shell.keys for _, shell, _ in self._steps)]

    def digest(self) -> list[object]:
        return [tree.bits(each) for each in self._registers if is_value(each)]

    def outline(self, given: Sequence[Any]) -> Any:
        """Returns the result with each Output in the place of its array."""
        registers = self._registers.copy()
        for output in self.outputs:
            registers[output.register] = output
        return self._assemble(registers, given)

    def build(
        self,
        given: Sequence[Any],
        lengths: Lengths | None,
        copied: bool,
        complete: Callable[[list[Any]], None] | None,
    ) -> Any:
        """Returns a call's result, once its work is queued. Only a padded one gives `lengths`.

        `complete` may replace the arrays.
        """
        registers = self._registers.copy()
        for group in self._groups:
            if len(group) == 1 or not copied or not _stay_together(group, lengths):
                for output in group:
                    registers[output.register] = _from_graph(output, given, lengths, copied)
            else:
                _copy_together(group, lengths, registers)
        for output in self._given:
            assert output.given is not None
            array = output.within(given[output.given], output.cut_for(lengths))
            if array is None:
                array = _from_graph(output, given, lengths, copied)
            elif output.is_state and copied:
                array = output.library.clone(array)
            registers[output.register] = array
        if complete is not None:
            complete(registers)
        return self._assemble(registers, given)

    def _assemble(self, registers: list[Any], given: Sequence[Any]) -> Any:
        for register, index in self._loads:
            registers[register] = given[index]
        for register in self._copies:
            registers[register] = copy.copy(registers[register])
        for register, shell, parts in self._steps:
            registers[register] = shell.build([registers[part] for part in parts])
        return registers[self._result]


def _from_graph(output: Output, given: Sequence[Any], lengths: Lengths | None, copied: bool) -> Any:
    if copied or output.block is None or not _stay_together([output], lengths):
        return output.copy(given, lengths)
    return output.block.new_view(output.offset, _first_rows(output, lengths))


def _stay_together(group: list[Output], lengths: Lengths | None) -> bool:
    """Says whether cutting leaves no gaps, so that views of the graph's arrays will do."""
    cuts = (output.cut_for(lengths) for output in group)
    return all(cut is None or cut.is_first_rows for cut in cuts)


def _first_rows(output: Output, lengths: Lengths | None) -> Layout:
    cut = output.cut_for(lengths)
    return output.layout if cut is None else output.layout._replace(shape=cut.shape)


def _copy_together(group: list[Output], lengths: Lengths | None, registers: list[Any]) -> None:
    """Makes new arrays that overlap as these do."""
    first, library = group[0], group[0].library
    assert first.block is not None
    origin = first.offset + first.span[0] - first.address
    size, skew = max(output.span[1] for output in group) - first.span[0], first.span[0] % ALIGNMENT
    source = first.block.view(origin, size)
    made = library.allocate(skew + size, source)  # so that each stays as aligned as it was
    start = library.address(made) + skew
    library.copy(library.window(made, start, size), source)
    for output in group:
        address = start + output.address - first.span[0]
        registers[output.register] = library.window(made, address, _first_rows(output, lengths))


class _Builder:
    def __init__(
        self,
        results: Results,
        call: Call,
        given: list[Any],
        inputs: list[Input],
        observer: Observer,
    ) -> None:
        self._results, self._call, self._given, self._observer = results, call, given, observer
        self._inputs = {copy.leaf: copy for copy in inputs}
        self._indices = {id(each): index for index, each in reversed(list(enumerate(given)))}
        self._known: dict[tuple[int, Rule | None], int | None] = {}
        self._arrays: list[tuple[Output, Any]] = []
        self._state: list[tuple[Span, Library, Any]] | None = None

    def add_batched(self, result: Any, places: Mapping[Place, Follows | None] | None) -> int:
        opened = None if library_of(result) or places is None else tree.take_apart(result)
        if opened is None:
            return self.add(result, ALIKE if places is None else rules_for([(0,)], places)[0])
        cuts = rules_for(opened[0].names(), places or {})
        parts = [self.add(part, cut) for part, cut in zip(opened[1], cuts, strict=True)]
        self._results._steps.append((register := self._register(None), opened[0], parts))
        return register

    def add(self, value: Any, cut: Rule | None) -> int:
        if type(value) in PLAIN:
            return self._register(value)
        if (key := (id(value), cut)) in self._known:
            if (register := self._known[key]) is None:
                raise _cannot_rebuild(value, "refers to itself")
            return register
        self._known[key] = None
        register = self._known[key] = self._add_new(value, cut)
        return register

    def _register(self, value: Any) -> int:
        self._results._registers.append(value)
        return len(self._results._registers) - 1

    def _add_new(self, value: Any, cut: Rule | None) -> int:
        results, node = self._results, self._observer.lasting(value)
        if (library := library_of(value)) is not None:
            return self._add_array(value, library, cut)
        index = self._indices.get(id(value))
        if index is None and node is not None and not node.constant:
            index = self._want(value)
        if index is not None and not (cut and tree.is_container(type(value))):
            results._loads.append((register := self._register(None), index))
            return register
        if (node is not None and node.constant) or is_value(value):
            return self._register(value)
        if (opened := tree.take_apart(value)) is not None:
            for key in opened[0].keys:
                self._require_no_new_arrays(key)
            parts = [self.add(part, cut) for part in opened[1]]
            results._steps.append((register := self._register(None), opened[0], parts))
            return register
        events = (kind for each in loaded() for kind in each.event_types)
        if isinstance(value, (Event, Gate, Stream, Param, Iterator, *events)):
            raise _cannot_rebuild(value, "each call makes anew")
        if isinstance(value, np.ndarray) and value.base is not None:
            others = (*self._given, *self._observer.objects())
            if any(tree.is_host_array(type(a)) and np.may_share_memory(a, value) for a in others):
                raise _cannot_rebuild(value, "is a view of one of the program's")
        self._require_no_new_arrays(value)
        if not isinstance(value, Hashable) or isinstance(value, BaseException):  # it may be changed
            results._copies.append(len(results._registers))
            value = copy.copy(value)  # if that fails, it does so before any replay
        return self._register(value)

    def _require_no_new_arrays(self, value: object) -> None:
        """Checks an object that every call's result will share."""
        lasting = self._observer.lasting
        if lasting(value) is None and any(lasting(a) is None for a in _hidden_arrays(value)):
            raise _cannot_rebuild(value, "holds the call's own arrays")

    def _want(self, value: Any) -> int:
        self._results.wanted.append(value)
        return len(self._given) + len(self._results.wanted) - 1

    def _add_array(self, array: Any, library: Library, cut: Rule | None) -> int:
        library.check(array, self._call.device, is_result=id(array) not in self._indices)
        output = Output(array, library, self._register(None))
        if cut:
            shape = output.layout.shape
            output.cuts = Cuts.declared(shape, declared_axes(shape, self._call, cut))
        self._results.outputs.append(output)
        self._results.arrays.append(array)
        if not self._find_in_arguments(output, array) and not self._find_in_state(output, array):
            self._arrays.append((output, array))
        return output.register

    def _find_in_arguments(self, output: Output, array: Any) -> bool:
        for each in sorted(self._call.arrays, key=lambda a: self._given[a.leaf] is not array):
            seen, copy = self._given[each.leaf], self._inputs.get(each.leaf)
            if each.library is not output.library or not (each.in_place or copy is not None):
                continue
            if seen is array or _contains(each.library.span(seen), output.span):
                if copy is not None:
                    if seen is not array and not copy.exact:
                        raise _cannot_rebuild(array, "is a view of an argument with gaps")
                    output.block, output.offset = copy.block, output.address - copy.block.span[0]
                _make_view_of(output, array, seen, each.leaf)
                return True
        return False

    def _find_in_state(self, output: Output, array: Any) -> bool:
        if self._state is None:
            arrays = self._observer.arrays()
            self._state = [(span, *each) for each in arrays for span in spans_of([each])]
        for span, library, state in self._state:
            found = library is output.library and (state is array or _contains(span, output.span))
            if found and not output.cuts and not self._observer.lasting(state).constant:  # type: ignore[union-attr]
                _make_view_of(output, array, state, self._want(state))
                output.is_state = True
                return True
        return False

    def find_blocks(self) -> list[Block]:
        """Gives a block to the outputs that lie in memory of the graph's own."""
        bounded = [(output.library.bounds(array), output, array) for output, array in self._arrays]
        blocks = []
        for group in overlapping(bounded, lambda each: each[0]):
            ((start, _), first, array), library = group[0], group[0][1].library
            if any(output.library is not library for _, output, _ in group):
                raise _cannot_rebuild(array, "shares its bytes with another library's array")
            size = max(end for (_, end), _, _ in group) - start
            blocks.append(block := Block(library, library.window(array, start, size)))
            for _, output, _ in group:
                output.block, output.offset = block, output.address - block.span[0]
                if first.span[0] == first.span[1]:
                    output.offset = 0
        return blocks


def _make_view_of(output: Output, array: Any, whole: Any, index: int) -> None:
    output.given, output.is_given = index, whole is array
    output.given_offset = output.address - output.library.address(whole)


def _contains(outer: Span, inner: Span) -> bool:
    return outer[0] <= inner[0] < inner[1] <= outer[1]


def _cannot_rebuild(value: object, why: str) -> CaptureError:
    return CaptureError(
        f"graphed call: cannot rebuild the {type(value).__qualname__} in the result, which {why}; "
        "return arrays and plain values, in containers or ordinary objects"
    )


def _hidden_arrays(value: object) -> Iterator[object]:
    """Yields the device arrays that an object refers to in any way."""
    found: list[Any] = [value]
    seen = {id(value)}
    for each in found:
        kind: Any = type(each)  # `isinstance` would run the code of a proxy
        if library_of(each):
            yield each
        elif len(found) < _MOST_SEARCHED and not issubclass(kind, (type, types.ModuleType)):
            if kind is types.FunctionType:
                referents = [each.__closure__, each.__defaults__, each.__kwdefaults__]
            elif issubclass(kind, np.ndarray) and each.dtype.hasobject:
                referents = [each.tolist()]  # which the collector does not see
            else:
                referents = gc.get_referents(each)
            new = {id(r): r for r in referents if id(r) not in seen and type(r) not in PLAIN}
            seen.update(new)
            found += new.values()
