"""A stream for branches, with an estimate of the memory that PyTorch sets aside for it."""

from __future__ import annotations

import weakref
from typing import Any

from xpuruntime import _go
from xpuruntime._frameworks.torch import torch, wrap_stream
from xpuruntime.stream import Stream

_MIB = 1 << 20
LARGE = 2 * _MIB  # a size that takes a large segment
_WORKSPACE = 33 * _MIB  # cuBLAS's, at most


def _segment(size: int) -> int:
    """Returns what PyTorch takes from the driver for a tensor that fits in none of its segments."""
    return 2 * _MIB if size <= _MIB else 20 * _MIB if size < 10 * _MIB else size


class SideStream:
    """`stream` is PyTorch's form of ours. It keeps tensors of up to 1 MiB apart from the rest."""

    def __init__(self, stream: Any, ours: Stream | None) -> None:
        self.stream, self.ours = stream, ours
        self.spent = 0
        self._has_workspace = False
        self._free = [0, 0]  # bytes, for small and for large tensors

    @classmethod
    def new(cls, index: int) -> SideStream:
        ours = Stream(non_blocking=True, device=index)
        return cls(wrap_stream(_go.stream_handle(ours._id, False), index), ours)

    def reserved(self) -> int:
        """Returns what PyTorch has set aside on its device, for all streams."""
        stats = torch.cuda.memory_stats_as_nested_dict(self.stream.device)
        return int(stats["reserved_bytes"]["all"]["current"])

    def cost(self, size: int, multiplies: bool) -> int:
        """Returns what an operation adds that allocates `size` bytes, and may use cuBLAS."""
        return self._growth(size) + _WORKSPACE * (multiplies and not self._has_workspace)

    def _growth(self, size: int) -> int:
        return _segment(size) if size > self._free[size > _MIB] else 0

    def provide(self, size: int, multiplies: bool) -> None:
        self.spent += self.cost(size, multiplies)
        self._free[size > _MIB] += self._growth(size)
        self._has_workspace |= multiplies

    def count(self, storage: Any) -> None:
        """Takes a storage that was allocated on it."""
        self.provide(size := storage.nbytes(), False)
        self._add_free(size, -size)
        weakref.finalize(storage, self._add_free, size, size).atexit = False

    def _add_free(self, size: int, change: int) -> None:
        self._free[size > _MIB] += change
