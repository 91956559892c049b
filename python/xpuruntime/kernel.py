"""Kernels: CUDA C++ compiled for the current device."""

from __future__ import annotations

import binascii
import itertools
import json
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from xpuruntime import _arguments, _core, _go, _native, _pickling, _sites, _variables
from xpuruntime._dtypes import item_type
from xpuruntime.errors import CompileWarning

if TYPE_CHECKING:
    from xpuruntime.buffer import Buffer
    from xpuruntime.device import DeviceLike

    _Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_thread = threading.local()


def modules_built() -> int:
    """Counts those that this thread has made."""
    return getattr(_thread, "modules_built", 0)


def _text(op: str, name: str, value: object, limit: int) -> str:
    """Returns no more of a str than the runtime needs to see that it is too long."""
    return _arguments.require(op, name, value, str)[: limit + 1]


def _strings(op: str, name: str, values: object) -> list[str]:
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        raise TypeError(f"{op}: {name} must be a list of str, not {type(values).__name__}")
    some = itertools.islice(values, _core.MAX_KERNELS + 1)
    return [_text(op, f"each of {name}", value, _core.MAX_TEXT_BYTES) for value in some]


def _absolute(path: _Path) -> str:
    """Unlike os.path.abspath, it keeps a "..", which may follow a symbolic link."""
    name = os.fsdecode(path)
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def _working_directory() -> bytes:
    try:
        return os.getcwdb()
    except OSError:  # it has been removed
        return b""


def _base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _several(op: str, name: str, value: object, kinds: tuple[type, ...], each: str) -> list[Any]:
    """Returns an argument that is one of `kinds`, or a list of them, as a list."""
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    for item in values:
        if not isinstance(item, kinds):
            found = type(item).__name__
            raise TypeError(f"{op}: {name} must be {each} or a list of them, not {found}")
    if not values:
        raise ValueError(f"{op}: {name} is an empty list; give at least one")
    return values


def _read(op: str, path: _Path, limit: int) -> bytes:
    with open(os.fspath(path), "rb") as file:
        return _within(op, "the file", file.read(limit + 1), limit)


def _within(op: str, what: str, data: bytes, limit: int) -> bytes:
    if len(data) > limit:  # encoding it would take seconds
        raise ValueError(f"{op}: {what} is longer than the limit of {limit >> 20} MiB; split it")
    return data


def _request(
    op: str, code: str, units: Iterable[tuple[bytes, bytes]], names: object, options: object
) -> _go.CompileRequest:
    return {
        "Code": code[: _core.MAX_SOURCE_BYTES + 1],
        "Names": _strings(op, "names", names),
        "Options": _strings(op, "options", options),
        "Units": [{"Code": _base64(text), "Path": _base64(path)} for text, path in units],
        "Dir": _base64(_working_directory()),
    }


class Module(_core.Handle):
    """Kernels compiled together, which share `__device__` and `__constant__` variables.

    `module[name]` gives a `Kernel`, and iterating gives the names. A build is kept in the kernel
    cache on disk, and gives a `CompileWarning` if the compiler warned.

    Args:
        source: CUDA C++, which may have host code. A list of sources is linked.
        *names: The kernels wanted, in C++, such as `"ns::scale<float>"`. With none, the module has
            every kernel that is not a template.
        options: Compiler options, spelled as for NVRTC, such as `"-DN=4"`.
        device: The device to compile for; by default the current one.
        timeout: The most seconds to wait for the compiler.

    Raises:
        CompileError: The source does not build or load, or there is no compiler.
    """

    __slots__ = ("_log", "_names", "_recipe", "_symbols")

    def __init__(
        self,
        source: str | Sequence[str],
        *names: str,
        options: Iterable[str] = (),
        device: DeviceLike = None,
        timeout: float | None = None,
    ) -> None:
        op = "Module"
        first, *others = _several(op, "source", source, (str,), "a str")
        limit = _core.MAX_SOURCE_BYTES + 1
        units = [(text[:limit].encode(errors="replace"), b"") for text in others]
        self._build(False, _request(op, first, units, names, options), op, device, timeout)

    @staticmethod
    def from_file(
        path: _Path | Sequence[_Path],
        *names: str,
        options: Iterable[str] = (),
        device: DeviceLike = None,
        timeout: float | None = None,
    ) -> Module:
        """Compiles a `.cu` file as it is saved, and leaves its host code out.

        A list of paths is linked. Headers are found beside each file. The other arguments are those
        of `Module`.
        """
        op = "Module.from_file"
        units = (
            (_read(op, each, _core.MAX_SOURCE_BYTES), os.fsencode(_absolute(each)))
            for each in _several(op, "path", path, (str, bytes, os.PathLike), "a path")
        )
        module = Module.__new__(Module)
        module._build(False, _request(op, "", units, names, options), op, device, timeout)
        return module

    def _build(
        self,
        binary: bool,
        request: Any,
        op: str,
        device: DeviceLike = None,
        timeout: float | None = None,
    ) -> None:
        home = _core.resolve_device(device)
        build = _go.load if binary else _go.compile
        self._adopt(build(home._id, request, op=op, timeout=timeout), home)
        built = _go.describe_module(self._id)
        self._names, self._log = tuple(built["Names"] or ()), built["Log"]
        self._recipe = binary, request
        _thread.modules_built = modules_built() + 1
        self._symbols: set[str] = set()  # the variables that the host may have set
        if built["Warns"]:
            _sites.warn(f"{op}: the compiler warns:\n{self._log}", CompileWarning)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles its source or binary, and its variables once its queued kernels have run."""
        for name in self._names[:1]:
            self[name]  # a closed module raises
        binary, request = self._recipe
        variables, pointers = _variables.save(self)
        fields = binary, json.dumps(request), self._names, variables
        return _pickling.reduce("module", *fields, *([pointers] if pointers else []))

    __copy__ = __deepcopy__ = _pickling.copy_on_own_device

    @staticmethod
    def _from_recipe(
        binary: bool,
        request: str,
        names: tuple[str, ...],
        variables: dict[str, Any],
        pointers: _variables.Pointers | None = None,
    ) -> Module:
        module = Module.__new__(Module)
        module._build(binary, json.loads(request), "unpickle Module")
        if variables:
            _variables.restore(module, variables, pointers or {})
        return module

    device = _native.device_property(
        "The device that it was compiled for. It loads itself on others when launched there."
    )

    def __getitem__(self, name: str) -> Kernel:
        """Returns one of its kernels, by a name that iterating over the module gives."""
        kernel = Kernel.__new__(Kernel)
        kernel._find(self, name)
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    @property
    def ptx(self) -> str | None:
        """The PTX that the compiler made. It is None on the CPU device."""
        return _go.module_ptx(self._id) or None

    @property
    def cubin(self) -> bytes | None:
        """The machine code that the compiler made. It is None on the CPU device."""
        return binascii.a2b_base64(_go.module_cubin(self._id)) or None

    @property
    def log(self) -> str:
        """What the compiler said, also when the build came from the cache."""
        return self._log

    def symbol(self, name: str, *, device: DeviceLike = None) -> Buffer:
        """Returns a uint8 Buffer over a `__device__` or `__constant__` variable.

        Each device has its own copy. The default is the module's own device.
        """
        _arguments.require("Module.symbol", "name", name, str)
        home = self._device if device is None else _core.resolve_device(device)
        uint8 = item_type("uint8")
        found = _core.adopt_buffer(_go.find_symbol(self._id, name, home._id), home, uint8)
        self._symbols.add(name)
        return found

    def close(self) -> None:
        """Gives up the module and its kernels. Queued work and graphs keep what they need."""
        self._close()

    @_native.safe_repr
    def __repr__(self) -> str:
        return f"of {', '.join(self._names) or 'no kernels'} on {self._device}"


class Kernel(_core.Handle):
    """One `__global__` function, compiled from CUDA C++, for `Stream.launch`.

    It is `Module(source, name, ...)[name]`. The name is C++, such as `"ns::scale<float>"`, and the
    kernel needs no `extern "C"`.

    The compiler reports the type of each parameter, so a launch takes plain Python values:

    | Parameter | Takes |
    |---|---|
    | `T*` | A Buffer or another library's array of `T`, or None |
    | `void*` | The same, of any dtype |
    | `char*` | The same, of `int8` or `uint8` |
    | `T**` | The same, of `int64` or `uint64` |
    | `float4*` and other vectors | The same, of the element type |
    | `float2*`, `double2*` | Also complex items |
    | A pointer to a struct | Bytes, plain numbers, or structured or complex items of its size |
    | An integer, `bool` | A whole number that fits, such as `2`, `2.0` or `True` |
    | `float`, `double`, `__half`, `__nv_bfloat16` | A real number, which is rounded to nearest |
    | A vector | A tuple of its length |
    | A struct | A NumPy structured scalar, a `ctypes` structure, union or array, or `bytes` |
    | `float2`, `double2`, `cuComplex`, `cuda::std::complex` | Also a complex number |
    | `const __grid_constant__ CUtensorMap` | A `TensorMap` |

    NumPy scalars count as numbers, and a `Param` may stand for one. On the CPU device a pointer
    also takes a NumPy array. A struct's value must have its size and padding, and a plain struct of
    two `float` or two `double` takes a complex number too.

    A number that does not fit, or would become infinite, is an `OverflowError`. A buffer that is
    misaligned or on another device is a `ValueError`. Any other mismatch is a `TypeError`.
    """

    __slots__ = ("_module", "_name")

    def __init__(
        self,
        source: str,
        name: str,
        *,
        options: Iterable[str] = (),
        device: DeviceLike = None,
        timeout: float | None = None,
    ) -> None:
        _arguments.require("Kernel", "source", source, str)
        _arguments.require("Kernel", "name", name, str)
        options = _strings("Kernel", "options", options)
        self._find(Module(source, name, options=options, device=device, timeout=timeout), name)

    def _find(self, module: Module, name: str) -> None:
        _arguments.require("Module[name]", "name", name, str)
        self._adopt(_go.find_kernel(module._id, name), module._device)
        self._module, self._name = module, name

    @staticmethod
    def load(
        path: str | os.PathLike[str] | bytes | bytearray | memoryview,
        name: str,
        signature: str,
        *,
        device: DeviceLike = None,
        timeout: float | None = None,
    ) -> Kernel:
        """Loads a kernel for a GPU from PTX or a cubin.

        Args:
            path: The file's path, or its contents as bytes.
            name: The kernel's name in that code.
            signature: Its C parameter list, such as `"const float* x, float* y, int n"`.
            device: By default the current one.
            timeout: The most seconds to wait for the driver.

        Raises:
            CompileError: The code does not load, or the device is the CPU device.
        """
        op = "Kernel.load"
        image: _go.LoadRequest = {
            "Binary": "",
            "Name": _text(op, "name", name, _core.MAX_TEXT_BYTES),
            "Signature": _text(op, "signature", signature, _core.MAX_TEXT_BYTES),
        }
        if isinstance(path, (bytes, bytearray, memoryview)):
            binary = _within(op, "the PTX or cubin", bytes(path), _core.MAX_BINARY_BYTES)
        else:
            binary = _read(op, path, _core.MAX_BINARY_BYTES)
        image["Binary"] = _base64(binary)
        module = Module.__new__(Module)
        module._build(True, image, op, device, timeout)
        return module[name]

    @property
    def name(self) -> str:
        """The name that it was asked for by."""
        return self._name

    @property
    def signature(self) -> str:
        """Its parameter types, as the compiler saw them."""
        return _go.kernel_signature(self._id)

    @property
    def module(self) -> Module:
        """The module that holds it, and its variables."""
        return self._module

    @property
    def attributes(self) -> Mapping[str, int]:
        """What it needs of its module's device, under CuPy's keys.

        Those are `num_regs` and `local_size_bytes` for each thread, the static `shared_size_bytes`,
        `const_size_bytes` and `max_threads_per_block`.
        """
        found = _go.kernel_attributes(self._id)
        return {
            "num_regs": found["Registers"],
            "shared_size_bytes": found["SharedBytes"],
            "local_size_bytes": found["LocalBytes"],
            "const_size_bytes": found["ConstBytes"],
            "max_threads_per_block": found["MaxThreads"],
        }

    def occupancy(self, block: int | Sequence[int], shared_mem: int = 0) -> int:
        """Returns how many such blocks one multiprocessor holds at once, or 0 if none fits."""
        op = "Kernel.occupancy"
        sizes = block if isinstance(block, (tuple, list)) else [block]
        if not 1 <= len(sizes) <= 3:
            raise ValueError(f"{op}: block must have one to three sizes, not {len(sizes)}")
        x, y, z, *_ = *(_arguments.clamp(op, "block", size) for size in sizes), 1, 1
        shared = _arguments.clamp(op, "shared_mem", shared_mem)
        return _go.kernel_occupancy(self._id, x, y, z, shared)

    def suggest_block(self, shared_mem: int = 0) -> int:
        """Returns the largest block size that puts the most threads on a multiprocessor."""
        shared = _arguments.clamp("Kernel.suggest_block", "shared_mem", shared_mem)
        return _go.suggest_block(self._id, shared)

    @property
    def handle(self) -> int:
        """The CUfunction, which is valid while the module is. It is 0 on the CPU device."""
        return _go.kernel_handle(self._id)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles its module, which is built again for the loader's current device."""
        return _pickling.reduce("kernel", self._module, self._name)

    __copy__ = __deepcopy__ = _pickling.copy_on_own_device

    @_native.safe_repr
    def __repr__(self) -> str:
        return f"{self._name}{self.signature} on {self._device}"
