"""Kernels: CUDA C++ compiled for the current device."""

from __future__ import annotations

import binascii
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from xpuruntime import _arguments, _core, _go, _native, _pickling
from xpuruntime._dtypes import item_type

if TYPE_CHECKING:
    from xpuruntime.buffer import Buffer
    from xpuruntime.device import DeviceLike


def _text(op: str, name: str, value: object, limit: int) -> str:
    """Returns no more of a str than the runtime needs to see that it is too long."""
    return _arguments.require(op, name, value, str)[: limit + 1]


def _strings(op: str, name: str, values: object) -> list[str]:
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        raise TypeError(f"{op}: {name} must be a list of str, not {type(values).__name__}")
    some = itertools.islice(values, _core.MAX_KERNELS + 1)
    return [_text(op, f"each of {name}", value, _core.MAX_TEXT_BYTES) for value in some]


class Module(_core.Handle):
    """Kernels compiled together, which share `__device__` and `__constant__` variables.

    `names` lists the kernels, such as "axpy" or "scale<float>", and `module[name]` gives one.
    """

    __slots__ = ("_names", "_recipe", "_symbols")

    def __init__(
        self,
        source: str,
        *names: str,
        options: Iterable[str] = (),
        device: DeviceLike = None,
        timeout: float | None = None,
    ) -> None:
        op = "Module"
        request: _go.Source = {
            "Code": _text(op, "source", source, _core.MAX_SOURCE_BYTES),
            "Names": _strings(op, "names", names),
            "Options": _strings(op, "options", options),
        }
        self._build(False, request, names, op, device, timeout)

    def _build(
        self,
        binary: bool,
        request: Any,
        names: tuple[str, ...],
        op: str,
        device: DeviceLike = None,
        timeout: float | None = None,
    ) -> None:
        home = _core.resolve_device(device)
        build = _go.load if binary else _go.compile
        self._adopt(build(home._id, request, op=op, timeout=timeout), home)
        self._names, self._recipe = names, (binary, request)
        self._symbols: set[str] = set()  # the variables that the host may have set

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles its source or binary, and the variables that `symbol` has been asked for."""
        for name in self._names[:1]:
            self[name]  # a closed module raises
        variables = {name: self.symbol(name).numpy() for name in sorted(self._symbols)}
        binary, request = self._recipe
        return _pickling.reduce("module", binary, json.dumps(request), self._names, variables)

    __copy__ = __deepcopy__ = _pickling.copy_on_own_device

    @staticmethod
    def _from_recipe(
        binary: bool, request: str, names: tuple[str, ...], variables: dict[str, Any]
    ) -> Module:
        module = Module.__new__(Module)
        module._build(binary, json.loads(request), names, "unpickle Module")
        if variables:
            stream = _core.current_stream()
            for name, contents in variables.items():
                stream.copy(module.symbol(name), contents)
            stream._wait_for_work()  # its kernels may be launched on any stream
        return module

    device = _native.device_property(
        "The device that it was compiled for. It loads itself on others when launched there."
    )

    def __getitem__(self, name: str) -> Kernel:
        kernel = Kernel.__new__(Kernel)
        kernel._find(self, name)
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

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

    `name` may be a template's instance, such as "scale<float>", and needs no `extern "C"`.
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
        path: str | os.PathLike[str],
        name: str,
        signature: str,
        *,
        device: DeviceLike = None,
        timeout: float | None = None,
    ) -> Kernel:
        """Loads a kernel from a PTX or cubin file, which the CPU device cannot run.

        `signature` is its C parameter list, such as "const float* x, float* y, int n".
        """
        op = "Kernel.load"
        image: _go.LoadRequest = {
            "Binary": "",
            "Name": _text(op, "name", name, _core.MAX_TEXT_BYTES),
            "Signature": _text(op, "signature", signature, _core.MAX_TEXT_BYTES),
        }
        with open(os.fspath(path), "rb") as file:
            binary = file.read(_core.MAX_BINARY_BYTES + 1)
        if len(binary) > _core.MAX_BINARY_BYTES:  # encoding it would take seconds
            limit = _core.MAX_BINARY_BYTES >> 20
            raise ValueError(f"{op}: the file is longer than the limit of {limit} MiB; split it")
        image["Binary"] = binascii.b2a_base64(binary, newline=False).decode()
        module = Module.__new__(Module)
        module._build(True, image, (name,), op, device, timeout)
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

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles its module, which is built again for the loader's current device."""
        return _pickling.reduce("kernel", self._module, self._name)

    __copy__ = __deepcopy__ = _pickling.copy_on_own_device

    @_native.safe_repr
    def __repr__(self) -> str:
        return f"{self._name}{self.signature} on {self._device}"
