"""PyTorch's allocator. Its hooks are in the C module."""

from __future__ import annotations

import functools
from typing import Any

from xpuruntime import _core
from xpuruntime._frameworks.torch import check_version, processes
from xpuruntime._frameworks.torch.allocator_classes import Classes
from xpuruntime._frameworks.torch.allocator_queries import Queries
from xpuruntime.errors import XpuRuntimeError

_HOOKS = {
    "set_record_stream_fn": "record_stream",
    "set_reset_fn": "empty_cache",
    "set_begin_allocate_to_pool": "begin_pool",
    "set_end_allocate_to_pool_fn": "end_pool",
    "set_release_pool": "release_pool",
}


def change_allocator(torch: Any, classes: Classes) -> None:
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        _core.__file__, "xpuruntime_torch_allocate", "xpuruntime_torch_free"
    )
    for setter, hook in _HOOKS.items():
        getattr(allocator.allocator(), setter)(classes.hook(hook))
    with classes.changing_allocator():
        torch.cuda.memory.change_current_allocator(allocator)


def _is_too_late(cuda: Any) -> bool:
    if cuda.get_allocator_backend() == "pluggable":
        return True
    cuda.empty_cache()
    return any(cuda.memory_reserved(index) for index in range(cuda.device_count()))


@functools.cache
def install(torch: Any) -> None:
    if torch.version.cuda is None:
        raise XpuRuntimeError(
            "use_allocator: this PyTorch is not built for CUDA; install one that is"
        )
    # Earlier builds have another std::string, so the hooks could not throw OutOfMemoryError.
    check_version("use_allocator", "2.7")
    classes = Classes(several_gpus=torch.cuda.device_count() > 1)
    torch.cuda.init()  # its own allocator then knows the caps that were set, by any means
    if _is_too_late(torch.cuda):
        raise XpuRuntimeError(
            "use_allocator: too late, because PyTorch has memory or an allocator of its own; "
            'call use_allocator("torch") before it puts anything on a GPU'
        )
    queries = Queries(torch, classes)
    change_allocator(torch, classes)
    queries.install()
    processes.install()


def is_ours() -> bool:
    return install.cache_info().currsize > 0
