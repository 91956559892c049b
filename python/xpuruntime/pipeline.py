"""Batches through stages on a device, with uploads, stages and downloads overlapping."""

from __future__ import annotations

import contextlib
import importlib
import sys
import weakref
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Sized,
)
from typing import TYPE_CHECKING, Any, Literal

from xpuruntime import _arguments, _core, _frameworks, _go, _native, _pickling
from xpuruntime._numpy import np
from xpuruntime._pipeline.run import END, FEED, STAGES, Run
from xpuruntime._pipeline.stage import Stage
from xpuruntime.errors import XpuRuntimeError

if TYPE_CHECKING:
    from xpuruntime.device import Device, DeviceLike

# Work that nobody wants any more has no outcome to report.
_UNWANTED = (XpuRuntimeError, TimeoutError)

# The most seconds that dropping an iterator waits. It cannot tell a `break` from Ctrl-C or an exit.
_DROP_PATIENCE = 1.0


def _check_arrays(arrays: object, device: Device) -> None:
    """Also imports the framework, which then works on the stages' stream."""
    if not isinstance(arrays, str) or arrays not in ("buffer", *_frameworks.NAMES):
        error = ValueError if isinstance(arrays, str) else TypeError
        raise error(f'Pipeline: arrays is {arrays!r}; give "buffer", "torch" or "cupy"')
    if arrays == "cupy" and device.kind != "cuda":
        raise ValueError(
            f'Pipeline: CuPy has no arrays on {device}; use a GPU, or arrays="buffer" or "torch"'
        )
    if arrays != "buffer":
        try:
            importlib.import_module(arrays)
        except ImportError as error:
            raise ImportError(f'Pipeline: arrays="{arrays}" needs {arrays}; install it') from error


@contextlib.contextmanager
def _progress_bar(shown: bool, batches: object) -> Iterator[Callable[[], object]]:
    if not shown:
        yield lambda: None
        return
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError("progress=True needs tqdm: pip install 'xpuruntime[progress]'") from None
    with tqdm(total=len(batches) if isinstance(batches, Sized) else None, unit="batch") as bar:
        yield bar.update


class Pipeline:
    """Maps batches from the host through `stages`, with at most `depth` batches in flight.

    A batch is an array, or any nest of dicts, tuples, lists and dataclasses that holds some. What
    is no array passes through. A stage takes the batch, queues work on the current stream, and
    returns what the next stage takes. One with several parameters gets a tuple or a list spread
    over them, and a dict by keyword. A model's parameters are those of its `forward`.

    Args:
        stages: Functions, models or graphed models.
        depth: Everything overlaps once it is two more than the number of the stages' streams.
        device: By default the current one.
        progress: Shows a bar.
        arrays: What the stages get. With "buffer" each has a stream of its own. With "torch" or
            "cupy" they share one, which is that library's current stream too.
    """

    __slots__ = ("_arrays", "_depth", "_device", "_progress", "_stages")

    def __init__(
        self,
        *stages: Callable[..., Any],
        depth: int = 3,
        device: DeviceLike = None,
        progress: bool = False,
        arrays: Literal["buffer", "torch", "cupy"] = "buffer",
    ) -> None:
        self._stages = [Stage(fn) for fn in stages]
        self._depth = _arguments.clamp("Pipeline", "depth", depth)
        _go.check_pipeline(len(stages), self._depth)
        self._device = _core.resolve_device(device)
        self._progress = progress
        _check_arrays(arrays, self._device)
        self._arrays = arrays

    @property
    def device(self) -> Device:
        """The device that runs the stages."""
        return self._device

    @property
    def depth(self) -> int:
        """The most batches in flight."""
        return self._depth

    @property
    def arrays(self) -> str:
        """Whose arrays the stages get: "buffer", "torch" or "cupy"."""
        return self._arrays

    def map(
        self, batches: Iterable[Any], *, progress: bool = False, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        """Yields each batch's result, lazily and in order, with NumPy arrays for you to keep.

        A batch holds NumPy arrays or CPU tensors, of any size and layout, as a `DataLoader`'s does.
        An iterator may refill one array: it is not advanced until the last batch has been read. An
        exception comes after the results of all earlier batches, and names the batch and the
        stage. `timeout` bounds each wait.
        """
        start = self._starter("Pipeline.map", batches, timeout)
        bar = _progress_bar(progress or self._progress, batches)
        results = self._map(start, iter(batches), bar, dropped=lambda: alive() is None)
        alive = weakref.ref(results)
        return results

    def amap(
        self,
        batches: Iterable[Any] | AsyncIterable[Any],
        *,
        progress: bool = False,
        timeout: float | None = None,
    ) -> AsyncGenerator[Any, None]:
        """Like `map`, under asyncio. Results keep coming while an asynchronous source is idle."""
        start = self._starter("Pipeline.amap", batches, timeout)
        bar = _progress_bar(progress or self._progress, batches)
        return self._amap(start, _AsyncSource(batches), bar, timeout)

    def _starter(self, op: str, batches: object, timeout: float | None) -> Callable[[], Run]:
        from xpuruntime._pipeline.arrays import Arrays  # which is slow to import

        _core.check_timeout(op, timeout)
        after = _core.current_stream(self._device)
        # Taking an item of these runs no code that could change the one before.
        read_ahead = type(batches) in (list, tuple, np.ndarray, np.memmap)
        arrays = Arrays(op, self._arrays)
        return lambda: Run(op, self._stages, arrays, self._depth, after, read_ahead, timeout)

    @staticmethod
    def _map(
        start: Callable[[], Run],
        source: Iterator[Any],
        bar: contextlib.AbstractContextManager[Callable[[], object]],
        dropped: Callable[[], bool],
    ) -> Generator[Any, None, None]:
        with bar as advance, contextlib.closing(start()) as run:
            try:
                while run.next() != END:
                    if result := run.perform(source.__next__):
                        advance()
                        yield result.pop()  # a name would keep its memory while the caller runs
                run.raise_failure()
            except (Exception, GeneratorExit):  # but Ctrl-C waits for nothing
                with contextlib.suppress(*_UNWANTED):
                    run.stop()
                    if not sys.is_finalizing():
                        run.settle(_DROP_PATIENCE if dropped() else None)
                raise

    @staticmethod
    async def _amap(
        start: Callable[[], Run],
        source: _AsyncSource,
        bar: contextlib.AbstractContextManager[Callable[[], object]],
        timeout: float | None,
    ) -> AsyncGenerator[Any, None]:
        from xpuruntime._completion import ready_within

        op = "Pipeline.amap"
        with bar as advance, contextlib.closing(start()) as run, contextlib.closing(source):
            try:
                while (step := run.next()) != END:
                    if step == FEED and not await source.has_batch():
                        step = run.next(can_feed=False)
                    try:
                        if step == FEED:
                            await source.wait()
                        elif step == STAGES:
                            await ready_within(run, op, timeout)
                        elif not await source.race(ready_within(run, op, timeout)):
                            continue
                    except Exception as error:
                        run.fail(error)
                        continue
                    if result := run.perform(source.take):
                        advance()
                        yield result.pop()
                run.raise_failure()
            except (Exception, GeneratorExit):  # but cancelling waits for nothing
                with contextlib.suppress(*_UNWANTED):
                    run.stop()
                    await ready_within(run, op, timeout)
                raise

    def __reduce__(self) -> tuple[Any, ...]:
        stages = tuple(stage.fn for stage in self._stages)
        return _pickling.reduce("pipeline", stages, self._depth, self._progress, self._arrays)

    __copy__ = __deepcopy__ = _pickling.copy_on_own_device

    @_native.safe_repr
    def __repr__(self) -> str:
        return f"of {len(self._stages)} stages on {self._device}, depth {self._depth}"


class _AsyncSource:
    """Batches of either kind of iterable, which can be asked whether one is there yet."""

    def __init__(self, batches: Iterable[Any] | AsyncIterable[Any]) -> None:
        self._plain: Any = None if isinstance(batches, AsyncIterable) else iter(batches)
        self._source: Any = aiter(batches) if isinstance(batches, AsyncIterable) else None
        self._next: Any = None  # the task that fetches a batch

    async def has_batch(self) -> bool:
        import asyncio

        if self._source is None:
            return True
        if self._next is None:
            self._next = asyncio.ensure_future(anext(self._source))
            await asyncio.sleep(0)
        return bool(self._next.done())

    async def wait(self) -> None:
        import asyncio

        if not await self.has_batch():
            await asyncio.wait([self._next])

    async def race(self, wait: Coroutine[Any, Any, None]) -> bool:
        """Returns True once `wait` ends, or False if a batch that is being fetched comes first."""
        import asyncio

        if self._next is None:
            await wait
            return True
        waiting = asyncio.ensure_future(wait)
        try:
            await asyncio.wait([waiting, self._next], return_when=asyncio.FIRST_COMPLETED)
        finally:
            outrun = waiting.cancel()
        return not outrun and waiting.result() is None

    def take(self) -> Any:
        if self._source is None:
            return next(self._plain)
        fetched, self._next = self._next, None
        return fetched.result()

    def close(self) -> None:
        if self._next is not None and not self._next.cancel() and not self._next.cancelled():
            self._next.exception()  # nobody is left to hear of it
