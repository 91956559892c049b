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
    """Maps batches from the host through stages on a device, with the transfers overlapped.

    A stage takes a batch, queues work on the current stream, and returns what the next stage takes:
    Buffers or another library's device arrays, in any containers. It is called as:

    - `stage(*batch)`, for a tuple or a list with as many items as the stage has required
      parameters, if that is more than one;
    - `stage(**batch)`, for a mapping, if the stage has several parameters and the keys name the
      required ones, or if it takes only keywords;
    - `stage(batch)` otherwise.

    A model's parameters are those of its `forward`, also through `graphed`, `torch.compile` and
    other wrappers that only pass their arguments on.

    A stage may return another library's array and write it again for the next batch. That batch
    then waits for the later stages, and the download reads a copy that is made on the device.

    Args:
        *stages: Plain functions, models or graphed models.
        depth: The most batches in flight, and so in memory. Upload, stages and download all overlap
            once it is two more than the number of the stages' streams.
        device: By default the current one.
        progress: Shows a bar. It needs the extra `progress`.
        arrays: What the stages get. With `"buffer"` they get Buffers, and each has its own stream.
            With `"torch"` or `"cupy"` they get arrays in that library's own memory, which they may
            keep, and share one stream, which is current in the library too. CuPy needs a GPU.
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
        """Yields each batch's result, lazily and in order.

        A batch is an array, or any nest of dicts, tuples, lists, named tuples, dataclasses and
        other objects that holds some, and each batch may have its own shapes. The first stage gets
        new containers of the same types. Other objects that hold arrays are rebuilt from their
        attributes, without `__init__`. In them:

        - a NumPy array or scalar, or what NumPy can view as one, becomes a device array in C order;
        - so does a CPU tensor with any strides, detached. With `arrays="torch"`, channels-last and
          a subclass of `Tensor` are kept;
        - an array of objects is copied on the host, as is one of strings or times if the stages
          take a framework's arrays;
        - anything else, such as a string, a number or a path, passes through. But a batch that is
          only a number, or a list of numbers, is uploaded as one array.

        The last stage's output comes back in the same way, with a NumPy array in C order for each
        device array. bfloat16 and float8 tensors keep their dtype if the extra `ml-dtypes` is
        installed, and otherwise come as float32, which holds their values exactly. The arrays are
        yours to keep, and a fork copies them. They lie in cached pinned memory until you hold
        `depth + 1` results of one run, or 2 GiB or 1,024 of all runs. Further ones are copied out.

        An exception comes after the results of all earlier batches. It keeps its type, and its
        message or a note names the batch and the stage, counted from 0.

        Closing the iterator waits for the queued work and frees everything. Dropping it does so
        too, but waits a second at most, because Ctrl-C or `sys.exit` in your loop also drops it.
        Ctrl-C in one of its own waits, and the interpreter's exit, wait for nothing.

        Args:
            batches: The source, which may be endless. It must not wait for a result, because the
                pipeline is filled before it yields. An iterator is not advanced until its last
                batch has been read, so it may refill one array. A list, tuple or array is read
                ahead. No array is being read while your loop has a result.
            progress: Shows a bar for this run.
            timeout: The most seconds of each wait. A `TimeoutError` ends the run.

        Raises:
            TypeError: A batch holds no array, an array on a GPU, or a sparse, nested or quantized
                tensor. Or a stage returned no device array. Or, with `arrays="buffer"`, a tensor is
                bfloat16 or float8 and `ml-dtypes` is not installed.
            ValueError: An array has masked items. Or, with `arrays="buffer"`, a tensor has
                PyTorch's negative or conjugate bit.
            CaptureError: The current stream is capturing.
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
        """Like `map`, under asyncio.

        It also takes an asynchronous source, and keeps yielding while that is idle. To stop it
        early, wrap it in `contextlib.aclosing`. Cancelling it waits for nothing.
        """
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
