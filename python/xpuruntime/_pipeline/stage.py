"""How a function or a model is called with a batch."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from xpuruntime import _arguments

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _is_model(fn: object) -> bool:
    return isinstance(fn, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _unwrapped(fn: Any) -> Any:
    try:
        return inspect.unwrap(fn, stop=_is_model)
    except ValueError:  # it answers for any attribute
        return fn


def _parameters(fn: Any) -> list[Parameter]:
    """Looks through a model to its `forward`, and through what only passes its arguments on."""
    inner = _unwrapped(fn)
    try:
        parameters = inspect.signature(inner.forward if _is_model(inner) else fn).parameters
    except (TypeError, ValueError):
        return []
    if _is_model(inner) and tuple(p.kind for p in parameters.values()) == _VARIADIC:
        wrapped = [inner.__wrapped__] if hasattr(inner, "__wrapped__") else list(inner.children())
        if len(wrapped) == 1:  # as in a compiled model, an adapter or DataParallel
            return _parameters(wrapped[0])
    return list(parameters.values())


class Stage:
    """A function, which gets a batch whole unless its parameters ask for the parts."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        _arguments.require_function("Pipeline", "a stage", fn)
        self.fn = fn
        inner = _unwrapped(fn)
        self._is_model = _is_model(inner)
        self.name: str = getattr(inner, "__name__", type(inner).__name__)

        parameters = _parameters(fn)
        named = [p for p in parameters if p.kind not in _VARIADIC]
        required = [p for p in named if p.default is p.empty]
        self._arity = sum(p.kind < p.VAR_POSITIONAL for p in required)
        self._required = {p.name for p in required}
        self._keywords = {p.name for p in named if p.kind != p.POSITIONAL_ONLY}
        self._takes_any_keyword = any(p.kind == p.VAR_KEYWORD for p in parameters)
        self._has_several = len(parameters) > 1
        # It could not be called with one argument.
        self._needs_parts = len(required) > 1 or (
            bool(parameters) and all(p.kind > p.VAR_POSITIONAL for p in parameters)
        )

    def __call__(self, value: object) -> object:
        if self._takes_items(value):
            return self.fn(*value)  # type: ignore[misc]
        if self._takes_keywords(value):
            return self.fn(**value)  # type: ignore[arg-type]
        return self.fn(value)

    def _takes_items(self, value: object) -> bool:
        return isinstance(value, (tuple, list)) and len(value) == self._arity > 1

    def _takes_keywords(self, value: object) -> bool:
        if not isinstance(value, Mapping):
            return False
        if self._needs_parts:
            return True
        keys = set(value)
        named = keys & self._keywords
        if not (self._has_several and named and self._required <= named):
            return False
        # In `f(x, scale=2)`, x may be the whole batch, one of whose keys happens to be "x".
        return named != self._required or named == keys or self._takes_any_keyword

    def hint(self, value: object) -> str:
        """Says what may have made a call fail, if its caller could not see how it was made."""
        whole = not (self._takes_items(value) or self._takes_keywords(value))
        if not (self._is_model and whole and isinstance(value, (tuple, list, Mapping))):
            return ""
        first = next(iter(value), None) if isinstance(value, Mapping) else 0
        return (
            f"; the model was given the whole {type(value).__name__}, so to give it a part, "
            f"use a stage such as `lambda batch: model(batch[{first!r}])`"
        )
