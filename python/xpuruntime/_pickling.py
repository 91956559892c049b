"""The pickled form of Buffers, Modules, Kernels, Pipelines and GraphExecutors.

It names no device: what is loaded lands on the loader's current one. Every record starts with the
format's version, which rises whenever a record's fields change. Pickles name `load`, so it stays.
"""

from __future__ import annotations

import sys
from typing import Any

VERSION = 1


def reduce(record: str, *fields: object) -> tuple[Any, ...]:
    """Returns what `__reduce__` is to."""
    return load, (VERSION, record, *fields)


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


def load(version: int, record: str, *fields: Any) -> object:
    """Rebuilds an object from its record."""
    import pickle

    import xpuruntime as xr

    if version != VERSION:
        raise pickle.UnpicklingError(
            f"this {record} was pickled in format {version}, and xpuruntime {xr.__version__} reads "
            f"format {VERSION}; install the same xpuruntime on both sides"
        )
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
        stages, depth, progress = fields
        return xr.Pipeline(*stages, depth=depth, progress=progress)
    if record == "executor":
        fn, options = fields
        return xr.GraphExecutor(fn, **options)
    if record == "method":
        owner, name, instance = fields
        return vars(owner)[name].__get__(instance)
    raise pickle.UnpicklingError(
        f"format {VERSION} has no record {record!r}; the pickle is damaged"
    )
