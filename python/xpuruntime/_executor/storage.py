"""The memory that an executor's graphs take their inputs from and leave their outputs in.

A graph is captured on blocks of its own. If all its nodes are ours, it is then pointed at slabs
that the executor's graphs share. Only one runs at a time, so they need no more than the largest.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any

from xpuruntime import _frameworks, _go, _interrupts
from xpuruntime._frameworks.buffers import BUFFERS
from xpuruntime._frameworks.keepalive import Pool
from xpuruntime._frameworks.library import Layout, Library, Spans
from xpuruntime._frameworks.registry import loaded
from xpuruntime.buffer import Buffer
from xpuruntime.device import Device
from xpuruntime.errors import OutOfMemoryError
from xpuruntime.event import Event
from xpuruntime.graph import GraphCapture, GraphPool
from xpuruntime.memory import empty
from xpuruntime.stream import Stream

ALIGNMENT = 512

# A kind of memory, and whether it holds outputs. Those have slabs apart from the inputs, so that
# a result that was not copied can be the next call's argument.
SlabKey = tuple[Any, bool]


class Block:
    """Bytes that a graph uses, wherever they now are."""

    def __init__(self, library: Library, memory: Any) -> None:
        self.library = library
        self.move_to(memory)

    def move_to(self, memory: Any) -> None:
        self.memory, self.span = memory, self.library.span(memory)
        self._views: dict[tuple[int, Layout | int], Any] = {}

    def new_view(self, offset: int, layout: Layout | int) -> Any:
        return self.library.window(self.memory, self.span[0] + offset, layout)

    def view(self, offset: int, layout: Layout | int) -> Any:
        """Returns a view that nothing outside the executor may be given."""
        if (view := self._views.get((offset, layout))) is None:
            view = self._views[offset, layout] = self.new_view(offset, layout)
        return view

    def forget_views(self) -> None:
        self._views = {}


class SlabLayout:
    """The blocks of one graph that may move, each with its place in a slab."""

    def __init__(self, graph: GraphCapture) -> None:
        self._graph = graph
        self._places: list[tuple[Block, SlabKey, int]] = []
        self.needs: dict[SlabKey, int] = {}

    def add(self, block: Block, is_output: bool) -> None:
        key = (block.memory.kind, is_output)
        offset = -(-self.needs.get(key, 0) // ALIGNMENT) * ALIGNMENT
        self._places.append((block, key, offset))
        self.needs[key] = offset + block.memory.nbytes

    def move_into(self, slabs: dict[SlabKey, Buffer]) -> None:
        moves = [
            (block, slabs[key][offset : offset + block.memory.nbytes])
            for block, key, offset in self._places
            if block.span[0] != slabs[key]._span()[0] + offset
        ]
        if moves:
            self._graph.replace({block.memory: window for block, window in moves})
            for block, window in moves:
                block.move_to(window)


class Reservation:
    """Keeps graphs out of a workspace while it lives, as a backward pass needs what is there."""

    def __init__(self, space: Workspace) -> None:
        space.reservation = weakref.ref(self)


class Workspace:
    """What an executor's graphs share on one device, and the order in which streams use it."""

    def __init__(self, stream: Stream, made_room_for: Callable[[BaseException], bool]) -> None:
        self.device: Device = stream.device
        self.made_room_for = made_room_for
        self.busy = False  # a call is capturing or replaying in it
        self.reservation: Callable[[], Reservation | None] = lambda: None
        self.released = Event(device=stream.device)
        self.held = 0  # bytes that its captures took, and that only its end gives back for sure
        self._framework_pool: Pool | None = None
        self._last_user = stream
        self.trim()

    def trim(self) -> None:
        """Gives up what only graphs had a use for. The frameworks' pools will serve the next."""
        self.pool = GraphPool()
        self._slabs: dict[SlabKey, Buffer] = {}
        if self._framework_pool is None or not self._framework_pool.memory:
            self.held = 0

    def framework_pool(self) -> Pool | None:
        """Returns what the graphs share of PyTorch's and CuPy's, where those may have work."""
        if self._framework_pool is None and self.device.kind == "cuda" and _frameworks.imported():
            self._framework_pool = Pool(self.device)
        return self._framework_pool

    @_interrupts.contextmanager
    def capturing(self) -> Generator[None]:
        """Keeps it from being evicted during a capture, and adds what that takes to `held`."""
        before = self._reserved()
        try:
            self.busy = True
            yield
        finally:
            self.busy = False
            self.held = max(self.held + self._reserved() - before, 1)

    def _reserved(self) -> int:
        pool = self.framework_pool()
        return sum(each.reserved(self.device, pool) for each in (BUFFERS, *loaded()))

    def acquire(self, stream: Stream) -> None:
        self.busy = True
        if stream is not self._last_user:
            stream.wait_event(self.released)

    def release(self, stream: Stream) -> None:
        self.busy = False
        stream.record_event(self.released)
        self._last_user = stream

    def postpone_events(self, graph: GraphCapture) -> None:
        """Has a wait for an event that the function records cover the copies of its results."""
        _go.postpone_events(graph._id, self.released._id)

    def arrange(self, layouts: Iterable[SlabLayout], taken: Spans) -> None:
        """Sizes each slab for the graph that needs most of it, and moves them all in.

        A slab with `taken` bytes is left to the program, which has held on to a result in it.
        """
        layouts, needs = list(layouts), dict[SlabKey, int]()
        for layout in layouts:
            for key, size in layout.needs.items():
                needs[key] = max(size, needs.get(key, 0))
        self._slabs = {key: s for key, s in self._slabs.items() if not taken.overlap(s._span())}
        try:
            self._slabs = slabs = {key: self._slab(key, size) for key, size in needs.items()}
        except OutOfMemoryError:
            return  # every graph still works where it is
        for layout in layouts:
            layout.move_into(slabs)

    def _slab(self, key: SlabKey, size: int) -> Buffer:
        slab = self._slabs.get(key)
        return (
            slab if slab is not None and slab.nbytes == size else empty(size, "uint8", kind=key[0])
        )
