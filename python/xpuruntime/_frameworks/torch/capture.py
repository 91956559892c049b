"""PyTorch's side of one capture.

Only a capture that a `torch.cuda.CUDAGraph` began gets random numbers that a replay can renew. That
also stops other threads from drawing any, so it begins with the first operation that needs it. Go
takes it over and keeps its nodes, and PyTorch ends an empty one. The replay of what is left of
PyTorch's graph does nothing but move the seed on.

A CUDAGraph also sends allocations to a private pool. A graphed function does that by itself where
it can, and so needs none until it draws.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

from xpuruntime import _go, _interrupts
from xpuruntime._frameworks.keepalive import KeepAlive
from xpuruntime._frameworks.library import Span, Spans, handle_of
from xpuruntime._frameworks.session import Addresses, Session
from xpuruntime._frameworks.torch import is_supported, optimizers, patches, torch, wrap_stream
from xpuruntime._frameworks.torch.branches import Branches
from xpuruntime._frameworks.torch.dispatch import Recorder
from xpuruntime._frameworks.torch.operations import span_of, storages_of
from xpuruntime._frameworks.torch.outliner import Outliner
from xpuruntime._frameworks.torch.private_pool import PrivatePool, can_route
from xpuruntime._frameworks.torch.seeds import Seeds
from xpuruntime._frameworks.torch.side_stream import SideStream
from xpuruntime.errors import CaptureError
from xpuruntime.stream import Stream

if TYPE_CHECKING:
    from xpuruntime._frameworks.torch.engine import CapturedPasses

# PyTorch keeps one seed on each GPU for all graphs, so those that write it take turns.
_seed_lock = _interrupts.RLock()
_wrapped = functools.lru_cache(64)(wrap_stream)
_capturing: weakref.WeakSet[TorchPart] = weakref.WeakSet()
_routing: dict[int, TorchPart] = {}  # by thread, the one that takes all its allocations


@functools.cache
def _seed_free(index: int) -> Any:
    return torch.cuda.Event()


def _take_turn_at_seed(handle: int, index: int, work: Callable[[], None]) -> None:
    """Does work on a stream, after the last that used the seed."""
    stream, free = _wrapped(handle, index), _seed_free(index)
    is_current = torch._C._cuda_getDevice() == index
    is_current = is_current and torch._C._cuda_getCurrentRawStream(index) == handle
    with _seed_lock, contextlib.nullcontext() if is_current else torch.cuda.stream(stream):
        free.wait(stream)
        try:
            work()
        finally:
            free.record(stream)


def _advance_seed(graph: Any) -> None:
    """Replays PyTorch's empty graph, which hands ours the next random numbers.

    From 2.16 the subclass notes each stream that it replays on, and waits for them when it is
    destroyed. That would block behind later work, or spoil a capture there. Our graph keeps this
    one until its last replay is over, which is all that the base class asks.
    """
    torch._C._CUDAGraph.replay(graph)


def _with_new_seed(graph: Any, stream: Stream, launch: Callable[[], None]) -> None:
    def work() -> None:
        _advance_seed(graph)
        launch()

    _take_turn_at_seed(handle_of(stream), stream.device.index, work)


_side_stream = functools.cache(SideStream.new)  # which is in no capture, and has nothing queued


class TorchPart:
    def __init__(self, session: Session) -> None:
        self.session: Session = weakref.proxy(session)
        self._on_gpu, self.index = session.index is not None, session.index or 0
        graphed, me = session.graphed, weakref.proxy(self)
        carried = {} if graphed is None else graphed.carried
        inside = carried.setdefault("inside", weakref.WeakValueDictionary())
        self.outliner: Outliner | None = None
        if graphed is not None and graphed.plan is not None:
            homes = carried.setdefault("homes", weakref.WeakKeyDictionary())
            self.outliner = Branches(graphed.plan, lambda n: me.side_stream(n), inside, homes)
        elif graphed is not None and graphed.outline is not None:
            self.outliner = Outliner(graphed.outline)
        self._recorder = Recorder(me, graphed is not None, inside)
        self._passes: CapturedPasses | None = None
        self._steps = optimizers.Steps()
        self.seeds = Seeds(lambda: me.prepare(may_draw=True))
        self._graph: Any = None
        self._crowded = False  # another capture on the GPU has shared its count of random numbers
        self._stack: contextlib.ExitStack | None = None
        self._stream: Any = None  # the one that it made current
        self._callers_stream: Any = None  # the one that was before

    @_interrupts.contextmanager
    def current(self) -> Generator[None]:
        """Sends this thread's work to the capture."""
        if (outer := _routing.get(threading.get_ident(), self)) is not self:
            outer.prepare(may_draw=True)
        with contextlib.ExitStack() as self._stack:
            self._stack.enter_context(self._recorder.installed())
            # A cast cached earlier would not follow the weights, and one cached now never ran.
            torch.clear_autocast_cache()
            self._stack.callback(torch.clear_autocast_cache)
            if is_supported():
                self._stack.enter_context(self._backward_passes().installed())
            if is_supported() and self.session.graphed is None:
                self._stack.enter_context(self._steps.watched())
            if self._on_gpu:
                patches.watch_seeds()
                self._stack.enter_context(self.seeds.watched())
            self._stream = None
            if self._on_gpu and self.session.graphed is not None and is_supported():
                self._pass_for_a_plain_call(self._stack)
            if self._on_gpu and torch.cuda.is_initialized():
                self._use_stream()
            yield

    def _backward_passes(self) -> CapturedPasses:
        from xpuruntime._frameworks.torch.engine import CapturedPasses  # an old release has none

        if self._passes is None:
            inside, outside = self._recorder.inside, self._recorder.outside
            self._passes = CapturedPasses(lambda: [*inside.values(), *outside.values()])
            if self.session.graphed is not None:
                self.session.graphed.passes = self._passes
        return self._passes

    def _pass_for_a_plain_call(self, stack: contextlib.ExitStack) -> None:
        asked = functools.partial(setattr, self._recorder, "was_asked", True)
        stack.enter_context(patches.denying_capture(asked))
        # This lets the recorder see the upload in torch.tensor(..., device="cuda").
        stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(True)

    def _use_stream(self) -> None:
        assert self._stack is not None
        self._callers_stream = torch.cuda.current_stream(self.index)
        self._stream = wrap_stream(self.session.open(), self.index)
        self._stack.enter_context(torch.cuda.stream(self._stream))

    def start(self) -> None:
        graphed = self.session.graphed
        expected = graphed is not None and any(each.name == "torch" for each in graphed.libraries)
        # Compiled code allocates without the recorder's knowledge.
        unseen = "torch._inductor.async_compile" in sys.modules
        if self._stream is not None and (expected or unseen):
            self.prepare()

    def follow_handle(self) -> None:
        """Moves from the origin stream to the capturing one, once its handle is exported."""
        if self._stream is None:
            return
        session = self.session
        if session.handle != session.pool.handle == torch._C._cuda_getCurrentRawStream(self.index):
            torch.cuda.set_stream(wrap_stream(session.handle, self.index))

    def aside(self) -> Any:
        """Has operations run now, in memory that is no graph's."""
        return torch.cuda.stream(_side_stream(self.index).stream)

    def as_caller(self) -> Any:
        """Has operations run now, after the caller's, unless its stream is in the capture."""
        with torch.cuda.stream(self._callers_stream):
            captured = torch._C._cuda_isCurrentStreamCapturing()
        return None if captured else torch.cuda.stream(self._callers_stream)

    def prepare(self, may_draw: bool = False) -> None:
        """Gets ready for an operation on the GPU."""
        if self._stream is None:
            self._use_stream()
        if self._graph is None and (may_draw or _routing.get(threading.get_ident()) is not self):
            graphed = self.session.graphed
            if not may_draw and graphed is not None and graphed.simple and can_route():
                self._private_pool().begin_routing()
                _routing[threading.get_ident()] = self
            else:
                self._end_routing()
                self._begin()
        self.follow_handle()

    def is_prepared(self) -> bool:
        return self._graph is not None or _routing.get(threading.get_ident()) is self

    def _private_pool(self) -> PrivatePool:
        memory: dict[str, PrivatePool] = self.session.pool.memory
        return memory.get("torch") or memory.setdefault("torch", PrivatePool(self.index))

    def side_stream(self, number: int) -> SideStream:
        return self._private_pool().side_stream(number)

    def join(self, finished: bool) -> None:
        if self.outliner is not None and finished and self.session.handle:
            self.outliner.finish(self.session.size(), self._recorder.outside.values())
        elif self.outliner is not None:
            self.outliner.join()

    def _end_routing(self) -> None:
        if _routing.get(threading.get_ident()) is self:
            del _routing[threading.get_ident()]
            self._private_pool().end_routing()

    def _begin(self) -> None:
        session, pool = self.session, self.session.pool
        origin = wrap_stream(pool.handle, self.index)
        current = torch.cuda.current_stream(self.index)
        was_capturing = torch._C._cuda_isCurrentStreamCapturing()
        size = session.read_operations()
        if self.outliner is not None:
            self.outliner.before(None, size)  # no stream stays in the driver's capture
        _go.pause_foreign(session.graph_id)
        try:
            # The seed's tensors are made here, and must stay writable outside inference mode.
            with _seed_lock, torch.cuda.stream(origin), torch.inference_mode(False):
                _seed_free(self.index).wait(origin)
                graph = torch.cuda.CUDAGraph()
                private = self._private_pool()
                with torch.utils._python_dispatch._disable_current_modes():
                    graph.capture_begin(private.id, capture_error_mode="relaxed")
                self._graph = graph
                for other in _capturing:
                    if other.index == self.index:
                        self._crowded = other._crowded = True
                _capturing.add(self)
        finally:
            _go.record_foreign(session.graph_id, pool.origin_stream._id)
        if was_capturing and not torch._C._cuda_isCurrentStreamCapturing():
            current.wait_stream(origin)  # it had forked from the capture that this one replaces

    def temporaries(self) -> list[Any]:
        return list(self._recorder.inside.values())

    def end_body(self) -> None:
        torch.clear_autocast_cache()  # of casts that may not have run

    def explain(self, addresses: Addresses, keepalive: KeepAlive) -> None:
        recorder = self._recorder
        self.seeds.require_own()
        keepalive.checks += recorder.host_values.checks() + self._steps.checks
        keepalive.made = Spans(map(span_of, recorder.inside.values()))
        if self._stream is None:
            return
        keepalive.frameworks.add(self.session.framework("torch"))
        keepalive.written |= recorder.written
        keepalive.changed |= recorder.changed
        keepalive.read.update(span_of(recorder.outside[each]) for each in recorder.read)
        keepalive.digest += recorder.digest
        _keep(keepalive, {span_of(each): each for each in recorder.outside.values()})
        if recorder.conditions is not None and recorder.conditions.tests:
            keepalive.conditions += recorder.conditions.tests
            keepalive.kept += recorder.uploaded
        if recorder.multiplied and PrivatePool.any_released:
            keepalive.checks.append(patches.workspaces_check())
        if recorder.transformed:
            keepalive.checks.append(patches.fft_plans_check(self.index))
            keepalive.check()
        if addresses:
            glimpsed = {span_of(each): each for each in recorder.glimpsed.values()}
            _keep(keepalive, addresses.take(glimpsed))
            addresses.discard(Spans(keepalive.memory))
        if addresses:
            addresses.discard(Spans(self._blocks(lambda segment, _: self._is_private(segment))))

    def search(self, addresses: Addresses, keepalive: KeepAlive) -> None:
        if self._stream is None:
            return
        kinds = torch.Tensor, torch.nn.Parameter
        tensors = (each for each in gc.get_objects() if type(each) in kinds)
        alive: dict[Span, Any] = {}
        for tensor in tensors:
            with contextlib.suppress(RuntimeError):  # not all have memory
                alive.update((span_of(each), each) for each in storages_of([tensor]))
        _keep(keepalive, addresses.take(alive))
        free = Spans(self._blocks(lambda _, block: block["state"] != "active_allocated"))
        addresses.refuse_any_in(free, "a tensor")

    def _is_private(self, segment: dict[str, Any]) -> bool:
        owner = self.session.pool.memory.get("torch")
        return owner is not None and tuple(segment["segment_pool_id"]) == tuple(owner.id)

    def _blocks(self, wanted: Callable[[Any, Any], bool]) -> Iterator[Span]:
        try:
            segments = torch.cuda.memory_snapshot()
        except RuntimeError:  # only its own allocator tells
            return
        for segment in segments:
            start = segment["address"]
            for block in segment["blocks"]:
                if wanted(segment, block):
                    yield start, start + block["size"]
                start += block["size"]

    def end(self) -> None:
        """Ends PyTorch's capture, after Go has ended the real one."""
        self._end_routing()
        if not self._on_gpu and (graphed := self.session.graphed) is not None:
            graphed.on_host += map(span_of, self.temporaries())
        if self._graph is None:
            return
        pool = self.session.pool
        with torch.cuda.stream(wrap_stream(pool.handle, self.index)):
            _go.begin_empty_capture(pool.origin_stream._id)
            self._graph.capture_end()
        private = self._private_pool()
        private.graph = private.graph or self._graph

    def finish(self, keepalive: KeepAlive | None) -> None:
        graph, self._graph = self._graph, None
        self._recorder.forget()
        if self._passes is not None and self.session.graphed is None:
            self._passes.forget(undo=keepalive is None)
        self._passes = None
        if graph is not None:
            work = functools.partial(self._keep_seed, graph, keepalive)
            _take_turn_at_seed(self.session.pool.handle, self.index, work)

    def _keep_seed(self, graph: Any, keepalive: KeepAlive | None) -> None:
        _capturing.discard(self)
        if keepalive is None:
            return
        keepalive.kept.insert(0, graph)
        drew = self._recorder.drew
        if self._crowded and drew:
            raise CaptureError(
                "end capture: PyTorch cannot keep a graph's random numbers apart while another "
                "of its captures is open; capture one at a time"
            )
        if not self._crowded and self._draws(graph):
            keepalive.with_new_seed = functools.partial(_with_new_seed, graph)
            self.session.pool.origin_stream.record_event(keepalive.replayed)
        elif drew and self.seeds.were_set:
            raise CaptureError(
                "end capture: it draws random numbers and then takes that back, which a replay "
                "cannot repeat; use fork_rng outside"
            )

    def _draws(self, graph: Any) -> bool:
        generator = torch.cuda.default_generators[self.index]
        before = generator.get_offset()
        with torch.utils._python_dispatch._disable_current_modes():
            _advance_seed(graph)
        if generator.get_offset() == before:
            return False
        generator.set_offset(before)
        return True


def _keep(keepalive: KeepAlive, storages: dict[Span, Any]) -> None:
    keepalive.memory.update(storages)
    # Resizing a storage frees its memory, whoever else holds it.
    keepalive.addresses.update((span, each.data_ptr) for span, each in storages.items())
