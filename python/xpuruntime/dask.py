"""Devices and pipelines on a Dask cluster. It needs the `dask` extra.

Dask does all the scheduling. Buffers, Kernels and Pipelines travel as pickles, and land on the
receiving worker's device.
"""

from __future__ import annotations

import fcntl
import functools
import hashlib
import itertools
import os
import pickle
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from xpuruntime import _arguments, _core
from xpuruntime.buffer import Buffer
from xpuruntime.device import Device, devices
from xpuruntime.pipeline import Pipeline

try:
    import cloudpickle  # type: ignore[import-untyped]
    import dask.array
    from dask.sizeof import sizeof
    from dask.utils import parse_bytes
    from distributed import Worker, WorkerPlugin
except ImportError as error:
    raise ImportError("xpuruntime.dask needs Dask: pip install 'xpuruntime[dask]'") from error

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

__all__ = ["DevicePlugin", "map_blocks"]

sizeof.register(Buffer, lambda buffer: buffer.nbytes)  # for the cost of moving one


class DevicePlugin(WorkerPlugin):
    """Gives each Dask worker process a default device, and a limit on what it allocates there.

    Register it with `client.register_plugin`. Its `name` there is `"xpuruntime"`.

    Args:
        devices: The workers of one host take these in turn, and one that replaces a dead worker
            takes over its device. By default the host's GPUs, or else its default device.
        memory_limit: Bytes, text such as `"4 GiB"`, or a float up to 1 for a share of the device.
    """

    name = "xpuruntime"

    def __init__(
        self,
        devices: str | Sequence[str] | None = None,
        *,
        memory_limit: int | float | str | None = None,
    ) -> None:
        op = "DevicePlugin"
        specs = [devices] if isinstance(devices, (str, Device)) else devices
        self.devices = None if specs is None else [str(spec) for spec in specs]
        if self.devices == []:
            raise ValueError(f"{op}: devices is empty; name at least one, or pass None")
        if isinstance(memory_limit, str):
            memory_limit = parse_bytes(memory_limit)
        if memory_limit is not None:
            if not isinstance(memory_limit, float):
                memory_limit = _arguments.clamp(op, "memory_limit", memory_limit)
            if not 0 < memory_limit < float("inf"):
                raise ValueError(f"{op}: memory_limit is {memory_limit}; give a positive size")
        self.memory_limit = memory_limit
        self._seat: IO[bytes] | None = None

    def setup(self, worker: Worker) -> None:
        """Chooses the device of a worker that has started, or restarted."""
        specs = self.devices or _default_specs()
        number, seat = _take_seat(worker)
        device = Device(specs[number % len(specs)])
        self._seat, self._device, self._old_limit = seat, device, device.memory.limit
        if (limit := self.memory_limit) is not None:
            is_share = isinstance(limit, float) and limit <= 1
            device.memory.limit = int(limit * device.total_memory if is_share else limit)
        _core.set_default_device(device)

    def teardown(self, worker: Worker) -> None:
        """Undoes `setup`."""
        if self._seat is not None:
            self._seat.close()
            self._seat = None
            _core.set_default_device(None)
            self._device.memory.limit = self._old_limit


def _default_specs() -> list[str]:
    if not os.environ.get("XPURUNTIME_DEVICE"):
        gpus = [str(device) for device in devices() if device.kind == "cuda"]
        if gpus:
            return gpus
    return [str(Device._named())]


def _take_seat(worker: Worker) -> tuple[int, IO[bytes]]:
    """Returns the lowest number that no other worker of this cluster and host has, and its lock.

    The lock goes with the process, so a worker that replaces a dead one gets that one's device.
    """
    cluster = hashlib.sha256(worker.scheduler.address.encode()).hexdigest()[:16]
    folder = os.path.dirname(worker.local_directory)
    for number in itertools.count():
        seat = open(os.path.join(folder, f"xpuruntime-{cluster}-{number}.seat"), "ab")  # noqa: SIM115
        try:
            fcntl.flock(seat, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            seat.close()
    return number, seat


def map_blocks(
    pipeline: Pipeline,
    *arrays: dask.array.Array,
    dtype: DTypeLike | None = None,
    batch_rows: int | None = None,
    **options: Any,
) -> dask.array.Array:
    """Returns the lazy Dask array whose blocks are the pipeline's results for those of `arrays`.

    Args:
        pipeline: It is pickled now, and each worker loads it once, onto its own device. Its last
            stage must return one array.
        *arrays: Dask arrays. With several, each batch is a tuple.
        dtype: The result's dtype, by default the first array's. A block of another raises
            `TypeError`.
        batch_rows: Cuts each block into batches of that many rows, whose transfers then overlap.
            Use it only if the stages treat rows independently.
        **options: Go to `dask.array.map_blocks`, such as `chunks` for a result of another shape.
    """
    op = "xpuruntime.dask.map_blocks"
    _arguments.require(op, "pipeline", pipeline, Pipeline)
    if not arrays:
        raise TypeError(f"{op}: there is no array; give at least one Dask array")
    for array in arrays:
        _arguments.require(op, "each array", array, dask.array.Array)
    if batch_rows is not None and _arguments.clamp(op, "batch_rows", batch_rows) < 1:
        raise ValueError(f"{op}: batch_rows is {batch_rows}; give at least 1, or None")
    result_type = np.dtype(arrays[0].dtype if dtype is None else dtype)
    # As bytes, the pipeline passes the scheduler unopened, and that needs no device.
    task = functools.partial(_run_block, cloudpickle.dumps(pipeline), result_type, batch_rows)
    options.setdefault("meta", np.empty((0,) * arrays[0].ndim, result_type))
    mapped: dask.array.Array = dask.array.map_blocks(task, *arrays, dtype=result_type, **options)
    return mapped


@functools.lru_cache(maxsize=4)
def _loaded(pickled: bytes, device: Device) -> Pipeline:
    """Spares every block but a worker's first the loading of kernels and weights."""
    pipeline: Pipeline = pickle.loads(pickled)
    return pipeline


def _run_block(
    pickled: bytes, dtype: np.dtype[Any], batch_rows: int | None, /, *blocks: NDArray[Any]
) -> NDArray[Any]:
    parts = [blocks]
    if batch_rows is not None and blocks[0].ndim and len(blocks[0]) > batch_rows:
        if any(block.shape[:1] != blocks[0].shape[:1] for block in blocks):
            raise ValueError(
                "xpuruntime.dask.map_blocks: batch_rows needs equally many rows in all"
            )
        starts = range(0, len(blocks[0]), batch_rows)
        parts = [tuple(block[i : i + batch_rows] for block in blocks) for i in starts]
    batches = [part if len(part) > 1 else part[0] for part in parts]
    results = list(_loaded(pickled, _core.current_device()).map(batches))
    if not isinstance(results[0], np.ndarray):
        raise TypeError("xpuruntime.dask.map_blocks: the last stage must return one array")
    if results[0].dtype != dtype:
        raise TypeError(
            f"xpuruntime.dask.map_blocks: the pipeline gave {results[0].dtype}, not {dtype}; "
            f"pass dtype='{results[0].dtype}'"
        )
    result: NDArray[Any] = results[0] if len(results) == 1 else np.concatenate(results)
    return result
