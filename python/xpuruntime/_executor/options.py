"""An executor's settings, checked once, and the role that they give each argument."""

from __future__ import annotations

import bisect
import enum
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

MODES = ("direct", "capture_and_replay", "graph_only")
_VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD

# An argument's or a result's position, or its name.
Place = int | str


class Unset(enum.Enum):
    """The default of `pad_value`. Giving any value, even 0, says that `fn` expects padding."""

    UNSET = enum.auto()


class Options:
    def __init__(
        self,
        mode: str,
        static_args: Iterable[Place] | Place,
        buckets: Iterable[int] | None,
        batch_args: Iterable[Place] | Place | None,
        batch_outputs: Iterable[Place] | Place | None,
        pad_value: Any,
        max_graphs: int,
        copy_outputs: bool,
        parallel: bool,
    ) -> None:
        if mode not in MODES:
            raise ValueError(f"GraphExecutor: unknown mode {mode!r}; use one of {MODES}")
        self.mode = mode
        self.static_args = _places("static_args", static_args)
        self.buckets = None if buckets is None else _buckets(buckets)
        self.batch_args = None if batch_args is None else _places("batch_args", batch_args)
        self.batch_outputs = (
            None if batch_outputs is None else _places("batch_outputs", batch_outputs)
        )
        self.pad_value = pad_value
        self.expects_padding = pad_value is not Unset.UNSET or batch_outputs is not None
        given = 0 if pad_value is Unset.UNSET else pad_value
        self.pad_values = _pad_values(given, 1 if self.batch_args is None else len(self.batch_args))
        self.max_graphs = _integer("max_graphs", max_graphs, least=1)
        self.copy_outputs = bool(copy_outputs)
        self.parallel = bool(parallel)
        if self.buckets is None:
            self.batch_args = self.pad_value = self.pad_values = ()
        elif self.batch_args == ():
            raise ValueError("GraphExecutor: buckets need batch_args, the arguments to pad")
        for place in set(self.static_args) & set(self.batch_args or ()):
            raise static_batch_error(place)

    def as_arguments(self) -> dict[str, Any]:
        """Returns the keyword arguments that give a `GraphExecutor` these settings."""
        arguments = dict(vars(self))
        del arguments["pad_values"], arguments["expects_padding"]
        if self.pad_value is Unset.UNSET:
            del arguments["pad_value"]
        return arguments

    def bucket_for(self, rows: int) -> int | None:
        """Returns the smallest bucket that holds the rows, if any does."""
        buckets = self.buckets or ()
        index = bisect.bisect_left(buckets, rows)
        return buckets[index] if index < len(buckets) else None


class Roles:
    """Which arguments of a function are static or batched, however a call spells them."""

    def __init__(self, fn: Callable[..., Any], options: Options) -> None:
        try:
            parameters = list(inspect.signature(fn).parameters.values())
        except (TypeError, ValueError):
            parameters = list(inspect.signature(lambda *args, **kwargs: None).parameters.values())
        self.options, kinds = options, {parameter.kind for parameter in parameters}
        named = [(at, p) for at, p in enumerate(parameters) if p.kind not in _VARIADIC]
        self._order = {p.name: at for at, p in named}
        self._positions = {p.name: at for at, p in named if p.kind is not p.KEYWORD_ONLY}

        def resolve(place: Place) -> Place:
            if isinstance(place, str):
                known = place in self._order or inspect.Parameter.VAR_KEYWORD in kinds
            else:
                known = place < len(self._positions) or inspect.Parameter.VAR_POSITIONAL in kinds
            if not known:
                raise ValueError(
                    f"GraphExecutor: static_args or batch_args lists {place!r}, but the "
                    f"function's arguments are ({', '.join(self._order)})"
                )
            return self._positions.get(place, place) if isinstance(place, str) else place

        self.static = frozenset(map(resolve, options.static_args))
        self.pad_values: dict[Place, Any] | None = None  # None leaves the choice to each call
        if options.batch_args is not None:
            listed = map(resolve, options.batch_args)
            self.pad_values = dict(zip(listed, options.pad_values, strict=True))

    def name(self, place: Place) -> str:
        """Returns what the function calls an argument."""
        names = (name for name, position in self._positions.items() if position == place)
        return place if isinstance(place, str) else next(names, f"argument {place}")

    def arrange(self, keywords: Iterable[str]) -> list[tuple[Place, str]]:
        """Returns keywords in the order of the function's signature, each with its place."""
        names = sorted(keywords, key=lambda name: self._order.get(name, 1 << 30))
        return [(self._positions.get(name, name), name) for name in names]


def static_batch_error(place: Place) -> ValueError:
    return ValueError(
        f"GraphExecutor: argument {place!r} is in both static_args and batch_args, but what is "
        "used in place cannot be padded; list it in only one"
    )


def _integer(what: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"GraphExecutor: {what} takes an integer, not {value!r}")
    if operator.index(value) < least:
        raise ValueError(f"GraphExecutor: {what} must be at least {least}, not {value}")
    return operator.index(value)


def _places(what: str, value: Iterable[Place] | Place) -> tuple[Place, ...]:
    listed = value if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    return tuple(
        place if isinstance(place, str) else _integer(f"a position in {what}", place, least=0)
        for place in listed
    )


def _buckets(value: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(value, Iterable):
        raise TypeError(f"GraphExecutor: buckets is a list of sizes, not {value!r}")
    sizes = sorted({_integer("a bucket", size, least=1) for size in value})
    if not sizes:
        raise ValueError("GraphExecutor: buckets is empty; list some sizes, or pass None")
    return tuple(sizes)


def _pad_values(value: Any, count: int) -> tuple[Any, ...]:
    several = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    values = tuple(value) if several else (value,) * count
    if any(each is None or isinstance(each, (str, Sequence)) for each in values):
        raise TypeError(f"GraphExecutor: pad_value is a number, or one for each, not {value!r}")
    if len(values) != count:
        raise ValueError(
            f"GraphExecutor: pad_value has {len(values)} values for {count} batch_args; "
            "give one value, or one for each"
        )
    return values
