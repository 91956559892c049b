"""CuPy's side of one capture. Its pool knows nothing of graphs, so it gets a private one."""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from collections.abc import Generator
from typing import Any

from xpuruntime import _interrupts
from xpuruntime._frameworks.cupy import cupy, wrap_stream
from xpuruntime._frameworks.keepalive import KeepAlive
from xpuruntime._frameworks.library import Span, Spans
from xpuruntime._frameworks.session import Addresses, Session
from xpuruntime.errors import CaptureError

cuda = cupy.cuda
_EMPTY = cupy.empty.__code__, cupy.empty_like.__code__


class _Lease:
    """A block of the pool, in a form that takes weak references."""

    def __init__(self, block: Any) -> None:
        self.block = block


class _Frees(cuda.MemoryHook):  # type: ignore[name-defined, misc]
    """Notes the memory that this thread gives back to CuPy's pools."""

    def __init__(self) -> None:
        self.name = f"xpuruntime {id(self)}"
        self.spans: list[Span] = []

    def free_preprocess(self, *, mem_ptr: int, mem_size: int, **_: object) -> None:
        self.spans.append((mem_ptr, mem_ptr + mem_size))


class _Plans:
    """Finds the FFT plans that a capture may have used. Their tables are the graph's inputs."""

    def __init__(self) -> None:
        self.used: list[Any] = []
        self.found: list[Any] = []  # among all objects
        self._cache: Any = None
        self._cached: set[int] = set()
        self._statistics = ""

    @staticmethod
    def types() -> tuple[type, ...]:
        cufft = sys.modules.get("cupy.cuda.cufft")
        return () if cufft is None else (cufft.Plan1d, cufft.PlanNd)

    def start(self) -> None:
        """Keeps the cache from evicting any until the end."""
        if self.types():
            self._cache = cache = cupy.fft.config.get_plan_cache()
            self._limits = cache.get_size(), cache.get_memsize()
            cache.set_size(-1)
            cache.set_memsize(-1)
            self._statistics = repr(cache)

    def end(self) -> None:
        if self.types():
            cache = cupy.fft.config.get_plan_cache() if self._cache is None else self._cache
            plans = [node.plan for _, node in cache]
            self._cached = set(map(id, plans))
            self.used = plans if repr(cache) != self._statistics else []
        if self._cache is not None:
            self._cache.set_size(self._limits[0])
            self._cache.set_memsize(self._limits[1])

    def uncached(self) -> list[Any]:
        """Lists the program's own plans, of which nothing says whether they were used."""
        return [plan for plan in self.found if id(plan) not in self._cached]


class CuPyPart:
    def __init__(self, session: Session, index: int) -> None:
        self._session: Session = weakref.proxy(session)
        self._index, self._graphed = index, session.graphed is not None
        self._leases: weakref.WeakSet[_Lease] = weakref.WeakSet()
        self._leased: set[Span] = set()
        self._apart: list[Any] = []  # memory that is in no pool of temporaries
        self._earlier: dict[Span, Any] | None = None  # the memory of all arrays, once it is needed
        self._plans = _Plans()
        self._frees = _Frees()
        self._stream: Any = None  # the one that it made current

    @_interrupts.contextmanager
    def current(self) -> Generator[None]:
        """Sends this thread's work to the capture."""
        self._usual = cuda.get_allocator()
        with cuda.Device(self._index), cuda.using_allocator(self._allocate), self._frees:
            self._enter(self._session.open())
            try:
                yield
            finally:
                self._stream.__exit__(None, None, None)

    def _enter(self, handle: int) -> None:
        self._stream = wrap_stream(handle, self._index)
        self._stream.__enter__()

    def start(self) -> None:
        self._plans.start()

    def follow_handle(self) -> None:
        """Moves from the origin stream to the capturing one, once its handle is exported."""
        handle = self._session.handle
        if self._stream.ptr != handle and cuda.get_current_stream(self._index) is self._stream:
            self._stream.__exit__(None, None, None)
            self._enter(handle)

    def _allocate(self, size: int) -> Any:
        session = self._session
        if not session.watching():
            return self._usual(size)
        session.refuse_other_tasks("CuPy")
        if (refusal := _refusal(sys._getframe(1))) is not None:
            session.refusal = CaptureError(refusal)  # the program may catch it
            raise CaptureError(refusal)
        if not self._graphed:
            self._keep_earlier()  # as `x = x + 1` drops one that the graph reads
        # The program may fill an `empty` array between replays, so no temporary may have its bytes.
        apart = not self._graphed and _asks_for_empty(sys._getframe(1))
        if "cupy" not in session.pool.memory:
            session.pool.memory["cupy"] = cuda.MemoryPool()
        block = (
            cuda.MemoryPool().malloc(size) if apart else session.pool.memory["cupy"].malloc(size)
        )
        self._leased.add((block.ptr, block.ptr + size))
        if apart:
            self._apart.append(block)
        if size == 0 or apart:
            return block
        self._leases.add(lease := _Lease(block))
        return cuda.MemoryPointer(cuda.UnownedMemory(block.ptr, size, lease, self._index), 0)

    def _keep_earlier(self) -> dict[Span, Any]:
        if self._earlier is None:
            self._earlier, own = {}, Spans(self._leased)
            plans = _Plans.types()
            for each in gc.get_objects():
                if issubclass(type(each), cupy.ndarray):
                    with contextlib.suppress(AttributeError):  # it is being made
                        if (memory := each.data.mem).ptr not in own:
                            size = memory.size or each.data.ptr - memory.ptr + each.nbytes
                            self._earlier[memory.ptr, memory.ptr + size] = memory
                elif type(each) in plans:
                    self._plans.found.append(each)
        return self._earlier

    def end_body(self) -> None:
        pass

    def join(self, finished: bool) -> None:
        pass

    def temporaries(self) -> list[Any]:
        return list(self._leases)

    def end(self) -> None:
        self._plans.end()

    def explain(self, addresses: Addresses, keepalive: KeepAlive) -> None:
        keepalive.frameworks.add(self._session.framework("cupy"))
        keepalive.kept += [*self._apart, *self._plans.used]
        addresses.discard(Spans(self._leased))

    def search(self, addresses: Addresses, keepalive: KeepAlive) -> None:
        keepalive.memory.update(addresses.take(self._keep_earlier()))
        keepalive.kept += self._plans.uncached()
        addresses.refuse_any_in(Spans(self._frees.spans), "a CuPy array")

    def finish(self, keepalive: KeepAlive | None) -> None:
        self._earlier, self._apart, self._plans = None, [], _Plans()


def _is_cupys(frame: Any) -> bool:
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("cupy")


def _asks_for_empty(frame: Any) -> bool:
    return frame.f_code in _EMPTY and not _is_cupys(frame.f_back)


def _refusal(frame: Any) -> str | None:
    """A RandomState's seed is on the host, and it has no other hook than its allocations."""
    while _is_cupys(frame):
        if frame.f_globals["__name__"] == "cupy.random._generator":
            return (
                "capture: cupy.random's functions and RandomState would give every replay the same "
                "numbers; draw from a cupy.random.default_rng() that was made before the capture"
            )
        frame = frame.f_back
    if not cuda.get_current_stream().is_capturing():
        return (
            "capture: CuPy is on a stream outside the capture, so its work would run now and "
            "never in a replay; have that stream wait for the capturing one first"
        )
    return None
