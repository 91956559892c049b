"""The memory and the streams that PyTorch sets aside for the graphs of one `Pool`."""

from __future__ import annotations

import collections
import contextlib
from typing import Any

from xpuruntime._frameworks.torch import allocator, is_before, torch
from xpuruntime._frameworks.torch.side_stream import SideStream

# cuBLAS ties a workspace to a stream for good, so these are used again, the same ones first.
_idle: dict[int, list[SideStream]] = collections.defaultdict(list)


def can_route() -> bool:
    """Says whether a capture can have a pool without a CUDAGraph, and has a use for that.

    Up to 2.11, while a CUDAGraph captures, no other thread can draw random numbers.
    """
    if is_before("2.8") or not is_before("2.12"):
        return False
    return allocator.is_ours() or bool(torch.cuda.get_allocator_backend() == "native")


class PrivatePool:
    """PyTorch counts each capture as a user of a pool, and frees that when none is left."""

    any_released = False

    def __init__(self, index: int) -> None:
        self.id, self._index = torch.cuda.graph_pool_handle(), index
        self.graph: Any = None  # the first CUDAGraph, which also holds a pool of pinned memory
        self._users = 0
        self._streams: list[SideStream] = []
        self._idle = _idle[index]
        self._release = torch._C._cuda_releasePool  # at exit, the module may be gone

    def side_stream(self, number: int) -> SideStream:
        while len(self._streams) <= number:
            self._streams.append(self._idle.pop() if self._idle else SideStream.new(self._index))
        return self._streams[number]

    def begin_routing(self) -> None:
        """Takes this thread's allocations. Each block stays tied to the stream that it was for."""
        if allocator.is_ours():  # which asks the driver what is being captured
            torch._C._cuda_beginAllocateToPool(self._index, self.id)
        else:
            torch._C._cuda_beginAllocateCurrentThreadToPool(self._index, self.id)
        self._users += 1

    def end_routing(self) -> None:
        torch._C._cuda_endAllocateToPool(self._index, self.id)

    def __del__(self) -> None:
        with contextlib.suppress(RuntimeError, AttributeError):
            type(self).any_released = True
            self._idle += (SideStream(each.stream, each.ours) for each in reversed(self._streams))
            for _ in range(self._users):
                self._release(self._index, self.id)
