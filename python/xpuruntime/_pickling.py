"""The pickled form of Buffers, Modules, Kernels, Pipelines, GraphExecutors, Devices and IPCHandles.

All but the last two land on the loader's current device. Every record starts with the format's
version, which rises whenever a record's fields change, unless by one more at the end, with a
default. Pickles name `load`, so it stays.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from xpuruntime import _core
from xpuruntime.errors import ForkError

VERSION = 1


def reduce(record: str, *fields: object) -> tuple[Any, ...]:
    """Returns what `__reduce__` is to."""
    return load, (VERSION, record, *fields)


def copy_on_own_device(original: Any, memo: dict[int, Any] | None = None) -> Any:
    """Serves as `__copy__` and `__deepcopy__`, which would otherwise load on the current device."""
    import copy

    rebuild, fields = original.__reduce__()
    if memo is not None:
        fields = copy.deepcopy(fields, memo)
    with original._device:
        return rebuild(*fields)


def imported_as(module: str, qualified_name: str) -> object:
    """Returns what another process would find by that name, or None."""
    cloudpickle = sys.modules.get("cloudpickle")
    absent = {"__main__", *getattr(cloudpickle, "list_registry_pickle_by_value", tuple)()}
    if any(f"{module}.".startswith(f"{package}.") for package in absent):
        return None
    found: object = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


@functools.cache
def _refusing_subclass(kind: type) -> type:
    def refuse(self: object, name: str) -> object:
        if name != "__class__":
            _core.check_fork()
        return type(self)

    return type(kind.__name__, (kind,), {"__slots__": (), "__getattribute__": refuse})


def unusable(kind: type) -> object:
    """Returns an instance that raises ForkError at any use, as an inherited one would.

    A pool's worker dies of an error in unpickling its task, and the pool then waits for ever.
    """
    base: Any = _core.Handle if issubclass(kind, _core.Handle) else object
    return base.__new__(_refusing_subclass(kind))


def load(version: int, record: str, *fields: Any) -> object:
    """Rebuilds an object from its record."""
    import pickle

    import xpuruntime as xr

    if version != VERSION:
        raise pickle.UnpicklingError(
            f"this {record} was pickled in format {version}, and xpuruntime {xr.__version__} reads "
            f"format {VERSION}; install the same xpuruntime on both sides"
        )
    kinds: dict[str, type] = {
        kind.__name__.lower(): kind
        for kind in (xr.Buffer, xr.Module, xr.Kernel, xr.Pipeline, xr.Device)
    }
    if record in kinds:
        try:
            _core.check_fork()
        except ForkError:
            return unusable(kinds[record])
    if record == "handle":
        return xr.IPCHandle._of(*fields)
    if record == "device":
        return xr.Device(*fields)
    if record == "buffer":
        contents, kind = fields
        if kind == "device":
            return xr.to_device(contents)
        buffer = xr.empty(contents.shape, contents.dtype, kind=kind)
        buffer.host_view()[...] = contents
        return buffer
    if record == "module":
        return xr.Module._from_recipe(*fields)
    if record == "kernel":
        module, name = fields
        return module[name]
    if record == "pipeline":
        stages, *settings = fields
        names = ("depth", "progress", "arrays")
        return xr.Pipeline(*stages, **dict(zip(names, settings, strict=False)))
    if record == "executor":
        fn, options = fields
        return xr.GraphExecutor(fn, **options)
    if record == "method":
        owner, name, instance = fields
        return vars(owner)[name].__get__(instance)
    raise pickle.UnpicklingError(
        f"format {VERSION} has no record {record!r}; the pickle is damaged"
    )
