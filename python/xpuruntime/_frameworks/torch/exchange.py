"""Tensors of any layout and dtype, on their way to and from NumPy's arrays and Buffers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xpuruntime._dtypes import item_type
from xpuruntime._frameworks.torch import torch

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from xpuruntime.buffer import Buffer

Tensor = torch.Tensor
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def is_dense(tensor: Any) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


def has_memory(tensor: Any) -> bool:
    return is_dense(tensor) and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__


def _plain(op: str, tensor: Any) -> Any:
    """Returns an ordinary tensor whose memory holds the values."""
    if not has_memory(tensor) or tensor.is_meta:
        raise TypeError(
            f"{op}: a sparse, nested, quantized, meta or wrapper tensor has no array of values to "
            "copy; use a dense one, as from to_dense(), to_padded_tensor() or dequantize()"
        )
    tensor = tensor.detach()
    tensor = tensor if type(tensor) is Tensor else tensor.as_subclass(Tensor)
    return tensor.resolve_conj().resolve_neg()


def _is_unknown_to_numpy(dtype: Any) -> bool:
    narrow = dtype.is_floating_point and dtype.itemsize < 4 and dtype != torch.float16
    return bool(narrow or dtype == torch.complex32)


def _bits(tensor: Any) -> NDArray[Any]:
    if _is_unknown_to_numpy(tensor.dtype):
        tensor = tensor.view(_INTEGERS[tensor.element_size()])
    return tensor.numpy()  # type: ignore[no-any-return]


def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    return item_type(str(dtype).removeprefix("torch.")).dtype


def view_in_numpy(op: str, array: Any) -> NDArray[Any]:
    return _bits(_plain(op, array)).view(_numpy_dtype(array.dtype))


def from_buffer(buffer: Buffer) -> Any:
    return torch.from_dlpack(buffer).clone()


def for_upload(op: str, array: Any) -> tuple[NDArray[Any], Callable[[Buffer], Any]]:
    plain, dtype = _plain(op, array), array.dtype
    kind = Tensor if isinstance(array, torch.nn.Parameter) else type(array)
    attributes = dict(vars(array))
    memory_format = _CHANNELS_LAST.get(plain.ndim, torch.contiguous_format)
    channels_last = not plain.is_contiguous() and plain.is_contiguous(memory_format=memory_format)

    def restore(buffer: Buffer) -> Any:
        made = torch.from_dlpack(buffer).view(dtype)
        made = (made.movedim(-1, 1) if channels_last else made).clone()
        if kind is not Tensor:  # torchvision's transforms, for one, go by the class
            made = made.as_subclass(kind)
            vars(made).update(attributes)
        return made

    return _bits(plain.movedim(1, -1) if channels_last else plain), restore


def packed(op: str, array: Any, for_numpy: bool) -> Any:
    tensor = _plain(op, array)
    if tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    elif for_numpy and _is_unknown_to_numpy(tensor.dtype):
        try:
            _numpy_dtype(tensor.dtype)
        except TypeError:  # ml_dtypes is not installed
            tensor = tensor.float()
    return tensor.contiguous()
