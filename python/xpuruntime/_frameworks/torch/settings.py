"""PyTorch's switches, and which of its modules hold the program's state."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable
from types import FrameType
from typing import Any

from xpuruntime._frameworks.torch import torch

# By the name that users know, the function of torch._C that reads each. Old releases lack some.
_SWITCHES = {
    "torch.is_grad_enabled()": "is_grad_enabled",
    "torch.is_inference_mode_enabled()": "is_inference_mode_enabled",
    "torch.get_default_dtype()": "get_default_dtype",
    "torch.are_deterministic_algorithms_enabled()": "_get_deterministic_algorithms",
    "torch.backends.cudnn.enabled": "_get_cudnn_enabled",
    "torch.backends.cudnn.benchmark": "_get_cudnn_benchmark",
    "torch.backends.cudnn.deterministic": "_get_cudnn_deterministic",
    "torch.backends.cuda.flash_sdp_enabled()": "_get_flash_sdp_enabled",
    "torch.backends.cuda.mem_efficient_sdp_enabled()": "_get_mem_efficient_sdp_enabled",
    "torch.backends.cuda.cudnn_sdp_enabled()": "_get_cudnn_sdp_enabled",
    "torch.backends.cuda.math_sdp_enabled()": "_get_math_sdp_enabled",
    "the order of attention kernels": "_get_sdp_priority_order",
    "allow_fp16_bf16_reduction_math_sdp": "_get_math_sdp_allow_fp16_bf16_reduction",
    "allow_fp16_reduced_precision_reduction": "_get_cublas_allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction": "_get_cublas_allow_bf16_reduced_precision_reduction",
    "allow_fp16_accumulation": "_get_cublas_allow_fp16_accumulation",
    "torch.jit.is_tracing()": "_is_tracing",
    "the use of torch.func": "_are_functorch_transforms_active",
    "the number of dispatch modes": "_len_torch_dispatch_stack",
}
_PUBLIC_RUNTIMES = (
    "autograd",
    "cuda",
    "accelerator",
    "library",
    "overrides",
    "compiler",
    "storage",
    "profiler",
)


def _function_modes() -> list[Any]:
    """One of these is the default device."""
    modes = map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack()))
    return [(type(mode), getattr(mode, "device", None)) for mode in modes]


def _allows_tf32(precision: Callable[[str, str], str], op: str) -> bool:
    return precision("cuda", op) == "tf32"


def _tf32_switches() -> dict[str, Callable[[], Any]]:
    native = torch._C
    flags = {
        "torch.backends.cuda.matmul.allow_tf32": native._get_cublas_allow_tf32,
        "torch.backends.cudnn.allow_tf32": native._get_cudnn_allow_tf32,
    }
    # The flags are quicker to read, but raise once `fp32_precision` disagrees, and in 2.9 warn.
    if not torch.__version__.startswith("2.9."):
        with contextlib.suppress(RuntimeError):
            for read in flags.values():
                read()
            return flags
    precision, ops = native._get_fp32_precision_getter, ("matmul", "conv", "rnn")
    return {f"TF32 for {op}": functools.partial(_allows_tf32, precision, op) for op in ops}


def is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch._C._cuda_isCurrentStreamCapturing())


def _has_saved_tensors_hooks() -> bool:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True


def _autograd_switches() -> dict[str, Callable[[], Any]]:
    found: dict[str, Callable[[], Any]] = {}
    if not torch.is_inference_mode_enabled():
        forward_ad = vars(torch.autograd.forward_ad)
        found["forward-mode differentiation"] = functools.partial(forward_ad.get, "_current_level")
    if torch.is_grad_enabled():
        found["torch.autograd.detect_anomaly()"] = torch.is_anomaly_enabled
        found["a checkpoint, or other hooks on saved tensors"] = _has_saved_tensors_hooks
    return found


def transform() -> str | None:
    """Names a mode of autograd that is on, and in which a replay cannot stand for a call."""
    if torch._C._are_functorch_transforms_active():
        return "torch.func"
    modes = ((name, read()) for name, read in _autograd_switches().items())
    return next((name for name, value in modes if value is not False and value != -1), None)


def switches() -> dict[str, Callable[[], Any]]:
    native = torch._C
    found = {name: getattr(native, get) for name, get in _SWITCHES.items() if hasattr(native, get)}
    found["torch.autocast"] = native.is_autocast_enabled
    if native.is_autocast_enabled():
        found["the dtype of torch.autocast"] = functools.partial(torch.get_autocast_dtype, "cuda")
    count = native._len_torch_function_stack
    found["torch.get_default_device()"] = _function_modes if count() else count
    found.update(_tf32_switches() | _autograd_switches())
    if torch.cuda.is_initialized():
        # These give enums of pybind11's, which are slow to compare.
        found["preferred_blas_library()"] = lambda: native._get_blas_preferred_backend().value
        found["preferred_linalg_library()"] = lambda: native._get_linalg_preferred_backend().value
        found["torch.cuda.is_current_stream_capturing()"] = native._cuda_isCurrentStreamCapturing
    return found


def precision() -> list[Any]:
    """Reads the switches that choose among kernels, in a backward pass as in a forward one."""
    readers = (*_tf32_switches().values(), *_kernel_switches())
    return [read() for read in readers]


@functools.cache
def _kernel_switches() -> list[Callable[[], Any]]:
    names = (get for get in _SWITCHES.values() if re.search("cudnn_[ebd]|cublas|determ", get))
    return [getattr(torch._C, name) for name in names if hasattr(torch._C, name)]


def is_runtime(module: str) -> bool:
    package, *rest = module.split(".")
    if package != "torch":
        return package in ("triton", "torchgen", "sympy")
    if module == "torch.utils.hooks":  # it only numbers them
        return True
    private = any(part.startswith("_") for part in rest) and rest[0] not in ("nn", "optim", "ao")
    return private or (bool(rest) and rest[0] in _PUBLIC_RUNTIMES)


def runs_compiled(frame: FrameType) -> bool:
    dynamo = frame.f_globals.get("__name__") == "torch._dynamo.eval_frame"
    return dynamo and "callback" in frame.f_code.co_freevars


def script_state(module: Any) -> Any:
    """TorchScript keeps a module's attributes in C++."""
    tensors = (*module.parameters(), *module.buffers())
    return [each.training for each in module.modules()], [each.data_ptr() for each in tensors]
