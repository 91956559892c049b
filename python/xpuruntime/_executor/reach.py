"""The memory that a graph touches, and the uses of it that no replay can stand for."""

from __future__ import annotations

from array import array as typed_array
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from xpuruntime import _core, _go
from xpuruntime._executor.storage import Block
from xpuruntime._frameworks.buffers import BUFFERS
from xpuruntime._frameworks.library import Layout, Span, Spans, spans_of
from xpuruntime._numpy import np
from xpuruntime._state.observer import Observer
from xpuruntime._state.values import has_bytes
from xpuruntime.errors import CaptureError
from xpuruntime.graph import GraphCapture


class Use(NamedTuple):
    """Bytes that a graph touches. Hidden ones cannot move."""

    span: Span
    write: bool
    hidden: bool


class Reach:
    """What a graph's own nodes touch. Other libraries' work is not in it."""

    def __init__(self, graph: GraphCapture) -> None:
        facts = _go.graph_reach(graph._id)
        listed = facts["Uses"] or ()
        found = [((at, at + u["End"] - u["Start"]), u) for u in listed if (at := u["Address"])]
        uses = (Use(span, each["Write"], each["Hidden"]) for span, each in found)
        self.uses = list(dict.fromkeys(uses))
        self._imported = [span for span, each in found if each["Imported"]]
        self._stores_addresses = any(each["StoresAddresses"] for _, each in found)
        self._stores_pointers = [span for span, each in found if each["StoresPointers"]]
        self.events = facts["Events"]
        self.variables = any(each["Write"] and not each["Address"] for each in listed)  # a module's
        self.tables = facts["Tables"]  # whatever a table of pointers leads to
        self.later_tables = facts["MayBeTables"]  # the same, once an address is read and stored

    def refuse_host_arrays(self, observer: Observer, known: list[Span]) -> None:
        """The CPU device's kernels take NumPy arrays, which Python may use between two launches.
        Its use of a host view or a tensor is seen, and refused at once."""
        followed = Spans([*known, *spans_of(observer.arrays())])
        kinds = np.ndarray, bytearray, memoryview, typed_array
        plain = (
            np.asarray(each)
            for each in observer.objects()
            if issubclass(type(each), kinds) and not issubclass(type(each), _core.HostArrayBase)
        )
        unseen = Spans(
            Layout(a.shape, a.strides, a.itemsize, None).span(a.__array_interface__["data"][0])
            for a in plain
            if a.flags.writeable
        )
        shared = any(unseen.overlap(use.span) for use in self.uses)
        if shared or not all(map(followed.overlap, self._imported)):
            raise CaptureError(
                "graphed call: its work shares an array with the host, whose use of that a replay "
                "would leave out; use a Buffer, or make the array read-only"
            )

    def refuse_addresses(
        self, copies: list[Block], returned: list[Block], values: list[object], state: Spans
    ) -> None:
        """`copies` are the blocks that a call's own arrays are copied to or from, so their
        addresses must not outlast it: in the result's other `values`, or in a table."""
        spans = Spans((start, end + 1) for start, end in (each.span for each in copies))
        results = Spans(each.span for each in returned)
        stores = self._stores_addresses or any(map(results.overlap, self._stores_pointers))
        buffers = (each.memory for each in copies if each.library is BUFFERS)
        stored = stores and any(_go.buffer_addressed(each._id) for each in buffers)
        if stored or any(word in spans and word not in state for word in _words_in(values)):
            raise CaptureError(
                "graphed call: it returns or stores the address of an argument or a result, which "
                "a replay has a copy of; take it outside, or use it in a table of the call's own"
            )


def _words_in(values: Iterable[Any]) -> Iterator[int]:
    for value in values:
        if issubclass(kind := type(value), int):
            yield value
        elif issubclass(kind, (tuple, frozenset)):
            yield from _words_in(value)
        elif has_bytes(value):
            data = value.tobytes() if issubclass(kind, np.ndarray) else bytes(memoryview(value))
            yield from np.frombuffer(data, np.uint64, len(data) // 8).tolist()
