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
    """Has a library take its GPU memory from each device's MemoryManager, from now on.

    What one library frees then serves the others, under one limit and one set of statistics.
    Call it before PyTorch allocates on a GPU, or Numba uses one. A second call changes nothing.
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
