"""A Module that stands for another."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from xpuruntime._frameworks.torch import torch


def _forwarded(name: str) -> Any:
    return property(lambda self: getattr(self._fn, name))


class ModuleProxy(torch.nn.Module):  # type: ignore[misc]
    """All its attributes but `_own_attributes` are those of `_fn`, so it has the same parameters,
    keys and hooks, and adds no level to a parent's. So is `__class__`, by which libraries sort
    modules, and which a parametrization replaces."""

    _own_attributes: tuple[str, ...] = ()
    _fn: Any
    __class__ = _forwarded("__class__")

    def _is_own(self, name: str) -> bool:
        return name in self._own_attributes or (name.startswith("__") and name != "__class__")

    def __getattr__(self, name: str) -> Any:
        if self._is_own(name):
            raise AttributeError(name)
        return getattr(self._fn, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_own(name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._fn, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._fn, name)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self._fn), *dir(type(self))})

    def __bool__(self) -> bool:
        return bool(self._fn)

    def __len__(self) -> int:
        return len(self._fn)

    def __iter__(self) -> Any:
        return iter(self._fn)

    def __getitem__(self, index: Any) -> Any:
        return self._fn[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._fn[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._fn[index]


def _chained(name: str) -> Callable[..., Any]:
    def method(self: ModuleProxy, /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._fn, name)(*args, **kwargs)
        return self if result is self._fn else result

    return method


# The original may override any of what Module defines, which `__getattr__` is not asked for.
for _name, _member in vars(torch.nn.Module).items():
    if not _name.startswith("__"):
        _is_method = inspect.isfunction(_member) and _name != "forward"
        setattr(ModuleProxy, _name, _chained(_name) if _is_method else _forwarded(_name))
