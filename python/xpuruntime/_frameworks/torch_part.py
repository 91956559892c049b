"""PyTorch's side of one capture. Import this only once PyTorch is imported.

Only a capture that a `torch.cuda.CUDAGraph` began gets a private memory pool and random numbers
that a replay can renew. That also stops other threads from drawing any, so it begins with the first
operation that needs it. Go takes it over and keeps its nodes, and PyTorch ends an empty decoy. What
is left of PyTorch's graph owns the pool, and its replay does nothing but move the seed on.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from xpuruntime import _interrupts, _native
from xpuruntime._frameworks.belongings import Belongings
from xpuruntime._frameworks.libraries import TORCH, handle_of
from xpuruntime._frameworks.torch_guard import Guard, span_of, torch
from xpuruntime.errors import CaptureError
from xpuruntime.stream import Stream

if TYPE_CHECKING:
    from xpuruntime._frameworks.session import Session

# PyTorch keeps one seed on each GPU for all graphs, so those that write it take turns.
_seed_lock = _interrupts.RLock()
_seed_free: dict[int, Any] = {}
_capturing: weakref.WeakSet[TorchPart] = weakref.WeakSet()


@contextlib.contextmanager
def _turn_at_seed(stream: Any, index: int) -> Iterator[None]:
    with _seed_lock, torch.cuda.stream(stream):
        if index not in _seed_free:
            _seed_free[index] = torch.cuda.Event()
        stream.wait_event(_seed_free[index])
        try:
            yield
        finally:
            stream.record_event(_seed_free[index])


def _advance_seed(graph: Any) -> None:
    """Replays PyTorch's empty graph, which hands ours the next random numbers.

    From 2.16 the subclass notes each stream that it replays on, and waits for them when it is
    destroyed. That would block behind later work, or spoil a capture there. Our graph keeps this
    one until its last replay is over, which is all that the base class asks.
    """
    torch._C._CUDAGraph.replay(graph)


def _with_new_seed(graph: Any, stream: Stream, launch: Callable[[], None]) -> None:
    index = stream.device.index
    with _turn_at_seed(TORCH.wrap_stream(handle_of(stream), index), index):
        _advance_seed(graph)
        launch()


class TorchPart:
    def __init__(self, session: Session) -> None:
        self._session: Session = weakref.proxy(session)
        self.index = session.index
        self.loops = 0
        self._guard = Guard(weakref.proxy(self))
        self._graph: Any = None
        self._crowded = False  # another capture on the GPU has shared its count of random numbers
        self._stack: contextlib.ExitStack | None = None
        self._stream: Any = None  # the one that it made current

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Sends this thread's work to the capture."""
        with contextlib.ExitStack() as self._stack:
            self._stack.enter_context(self._guard.installed())
            # A cast cached earlier would not follow the weights, and one cached now never ran.
            self._stack.callback(
                torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled()
            )
            torch.set_autocast_cache_enabled(False)
            torch.clear_autocast_cache()  # an inner autocast may turn the cache on again
            self._stack.callback(torch.clear_autocast_cache)
            self._stream = None
            if self.index is not None and torch.cuda.is_initialized():
                self._use_stream()
            yield

    def _use_stream(self) -> None:
        assert self._stack is not None and self.index is not None
        self._stream = TORCH.wrap_stream(self._session.open(), self.index)
        self._stack.enter_context(torch.cuda.stream(self._stream))

    def start(self, expected: bool) -> None:
        # Compiled code allocates without the guard's knowledge.
        unseen = "torch._inductor.async_compile" in sys.modules
        if self._stream is not None and (expected or unseen):
            self.prepare()

    def follow_handle(self) -> None:
        """Moves from the anchor to the capturing stream itself, once that is lent."""
        if self._stream is None or self.index is None:
            return
        session = self._session
        if session.handle != session.pool.handle == TORCH.current_handle(self.index):
            torch.cuda.set_stream(TORCH.wrap_stream(session.handle, self.index))

    def watching(self) -> bool:
        return self._session.watching()

    def size(self) -> int:
        return self._session.size()

    def fail(self, error: CaptureError) -> CaptureError:
        return self._session.fail(error)

    def prepare(self) -> None:
        """Gets ready for an operation on the GPU."""
        if self._stream is None:
            self._use_stream()
        if self._graph is None:
            self._begin()
        self.follow_handle()

    def _begin(self) -> None:
        assert self.index is not None
        session, pool = self._session, self._session.pool
        anchor = TORCH.wrap_stream(pool.handle, self.index)
        current = torch.cuda.current_stream(self.index)
        was_capturing = torch.cuda.is_current_stream_capturing()
        _native.call("PauseForeign", session.graph_id)
        try:
            # The seed's tensors are made here, and must stay writable outside inference mode.
            with _seed_lock, torch.cuda.stream(anchor), torch.inference_mode(False):
                if self.index in _seed_free:
                    anchor.wait_event(_seed_free[self.index])
                graph = torch.cuda.CUDAGraph()
                shared = None if pool.torch_graph is None else pool.torch_graph.pool()
                with torch.utils._python_dispatch._disable_current_modes():
                    graph.capture_begin(shared, capture_error_mode="relaxed")
                self._graph = graph
                for other in _capturing:
                    if other.index == self.index:
                        self._crowded = other._crowded = True
                _capturing.add(self)
        finally:
            _native.call("RecordForeign", session.graph_id, pool.anchor._id)
        if was_capturing and not torch.cuda.is_current_stream_capturing():
            current.wait_stream(anchor)  # it had forked from the capture that this one replaces

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """What is alive as a loop starts is needed on every turn, so nothing may reuse it."""
        alive = list(self._guard.inside.values())
        self.loops += 1
        try:
            yield
        finally:
            self.loops -= 1
            alive.clear()

    def finish(self, belongings: Belongings | None, size: int) -> None:
        """Ends PyTorch's capture, after Go has ended the real one."""
        guard, graph = self._guard, self._graph
        self._graph = None
        if belongings is not None and self._stream is not None:
            belongings.libraries.add(TORCH)
            belongings.kept += guard.outside.values()
            belongings.reached = sorted(map(span_of, guard.outside.values()))
            belongings.written, belongings.changed = guard.written, guard.changed
            belongings.transparent = guard.recorded == size
        guard.outside = {}
        if graph is None:
            return
        assert self.index is not None
        pool = self._session.pool
        anchor = TORCH.wrap_stream(pool.handle, self.index)
        with torch.cuda.stream(anchor):
            _native.call("BeginDecoy", pool.anchor._id)
            graph.capture_end()
        if pool.torch_graph is None:
            pool.torch_graph = graph
        with _turn_at_seed(anchor, self.index):
            _capturing.discard(self)
            if belongings is None:
                return
            belongings.kept.insert(0, graph)
            if self._crowded and guard.drew:
                raise CaptureError(
                    "end capture: PyTorch cannot keep a graph's random numbers apart while another "
                    "of its captures is open; capture one at a time"
                )
            if not self._crowded and self._draws(graph):
                belongings.with_new_seed = functools.partial(_with_new_seed, graph)
                pool.anchor.record_event(belongings.replayed)

    def _draws(self, graph: Any) -> bool:
        generator = torch.cuda.default_generators[self.index]
        before = generator.get_offset()
        with torch.utils._python_dispatch._disable_current_modes():
            _advance_seed(graph)
        if generator.get_offset() == before:
            return False
        generator.set_offset(before)
        return True
