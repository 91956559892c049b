"""Lets `torch.multiprocessing` send a tensor that views a Buffer.

PyTorch's own way fails on a GPU, where it takes only `cudaMalloc`'s memory. On the CPU it would
move the tensor to other memory, and so silently part it from the Buffer.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from multiprocessing import reduction
from typing import TYPE_CHECKING, Any

from xpuruntime import _core, _go, _pickling, ipc
from xpuruntime._frameworks.torch import torch
from xpuruntime._frameworks.torch.exchange import has_memory
from xpuruntime.buffer import Buffer
from xpuruntime.errors import ForkError, XpuRuntimeError

if TYPE_CHECKING:
    from xpuruntime.ipc import IPCHandle


@functools.cache
def install() -> None:
    reducers = reduction.ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    for kind in (torch.Tensor, torch.nn.Parameter):
        reduction.register(kind, functools.partial(_reduce, reducers[kind]))


def _is_forked() -> bool:
    try:
        _core.check_fork()
    except ForkError:
        return True
    return False


def _reduce(original: Callable[[Any], Any], tensor: Any) -> Any:
    from xpuruntime._frameworks.torch import allocator

    refused = tensor.requires_grad and not tensor.is_leaf  # PyTorch says why
    if refused or not has_memory(tensor) or tensor.is_meta or _is_forked():
        return original(tensor)
    storage = tensor.untyped_storage()
    if _go.in_buffer(storage.data_ptr(), storage.nbytes()):
        memory = _core.asbuffer(_empty(torch.uint8, tensor.device).set_(storage))
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        flags = tensor.requires_grad, tensor.is_conj(), tensor.is_neg()
        # The sender may drop the tensor before the receiver has it.
        return _rebuild, (memory.ipc_handle(keep=True), type(tensor), tensor.dtype, layout, *flags)
    if tensor.is_cuda and storage.nbytes() and allocator.is_ours():
        raise XpuRuntimeError(
            'torch.multiprocessing: after use_allocator("torch") only a tensor that views a Buffer '
            "can be sent; make a Buffer with xpuruntime.empty, call its ipc_handle(), and copy "
            "the tensor into torch.from_dlpack(buffer)"
        )
    return original(tensor)


def _empty(dtype: Any, device: Any) -> Any:
    return torch.empty(0, dtype=dtype, device=device)


def _rebuild(
    handle: IPCHandle[Buffer],
    kind: type,
    dtype: Any,
    layout: tuple[Any, ...],
    requires_grad: bool,
    conjugate: bool,
    negative: bool,
) -> Any:
    if _is_forked():
        return _pickling.unusable(Buffer)
    storage = torch.from_dlpack(ipc.from_ipc(handle)).untyped_storage()
    tensor = _empty(dtype, storage.device).set_(storage, *layout)
    tensor = tensor.conj() if conjugate else tensor
    tensor = torch._neg_view(tensor) if negative else tensor
    if kind is torch.nn.Parameter:
        return kind(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)
