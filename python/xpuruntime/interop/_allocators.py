"""Having other libraries take their GPU memory from the MemoryManager."""

from __future__ import annotations

import importlib
from typing import Literal

from xpuruntime import _arguments, _interrupts
from xpuruntime.device import cuda_available
from xpuruntime.errors import NoDeviceError

_MODULES = {"torch": "torch", "cupy": "cupy", "numba": "numba.cuda"}

_installing = _interrupts.RLock()


def use_allocator(library: Literal["torch", "cupy", "numba"]) -> None:
    """Has a library take its GPU memory from each device's `MemoryManager`, from now on.

    What one library frees then serves the others, under one `limit` and one set of statistics. A
    second call changes nothing. The three libraries differ:

    | | `"torch"` | `"cupy"` | `"numba"` |
    |---|---|---|---|
    | Running out raises | `torch.OutOfMemoryError` | CuPy's `OutOfMemoryError` | Ours |
    | Call it before | It has GPU memory | It has arrays | It has used a GPU |
    | A late call | Raises | Warns; those stay in its pool | Raises |
    | No longer works | `MemPool`, memory history, IPC | Its pool's figures and limit | IPC |

    A block belongs to the stream that was current at its allocation, and PyTorch's `record_stream`
    adds others. Each thread's default stream in CuPy is its own. Numba names no stream, so once it
    is ten freed blocks ahead of the device, it waits rather than grow the pool. PyTorch's own
    graphs keep their private pools until the last graph goes. CuPy's keep their temporaries until
    `empty_cache()`, or until CuPy runs out.

    Before the pool grows, it asks the driver whether the whole device is idle, if that could free
    a block for another stream. That would end a capture with an error, so it does not ask during
    ours, PyTorch's, or one on a stream that has a block or whose handle was read. During those,
    and while a gate is closed, freed blocks stay with their streams.

    For PyTorch, the call starts its CUDA state. A stream that it allocates on must never be
    destroyed, which holds for its own and for ours. In `torch.cuda` and `torch.accelerator`:

    - `memory_allocated`, `memory_stats`, `memory_summary` and the peaks count its tensors alone.
    - `memory_reserved` is what PyTorch and its graphs hold, plus the shared cache, up to its cap.
    - `set_per_process_memory_fraction`, before or after this call or in `PYTORCH_ALLOC_CONF`, caps
      what PyTorch holds and the cache that it makes the pool keep.
    - `empty_cache` empties the shared cache.
    - `memory_snapshot` lists each of PyTorch's blocks as a segment.

    Raises:
        XpuRuntimeError: The call is too late, or PyTorch is older than 2.7. The CUDA graphs of
            `torch.compile` need 2.9.
        NoDeviceError: There is no GPU.
    """
    if _arguments.require("use_allocator", "library", library, str) not in _MODULES:
        raise ValueError(
            f'use_allocator: unknown library {library!r}; use "torch", "cupy" or "numba"'
        )
    if not cuda_available():
        raise NoDeviceError(
            f"use_allocator: there is no GPU for {library} to take memory of; "
            "call it only if cuda_available()"
        )
    try:
        module = importlib.import_module(_MODULES[library])
    except ImportError as error:
        raise ImportError(f"use_allocator: {error}; install {library} first") from error
    adapter = importlib.import_module(f"xpuruntime._frameworks.{library}.allocator")
    with _installing:
        adapter.install(module)
