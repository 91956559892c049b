"""An executor's settings, checked once, and the role that they give each argument."""

from __future__ import annotations

import bisect
import enum
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

MODES = ("direct", "capture_and_replay", "graph_only")
_MOST_AXES = 64
_VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD

# An argument's or a result's position, or its name.
Place = int | str
Buckets = Iterable[int] | Mapping[int, Iterable[int]]
# For each axis of a result, the padded axis that it follows, if any.
Follows = tuple[int | None, ...]
BatchOutputs = Iterable[Place] | Place | Mapping[Place, Iterable[int | None]]
# One number for each padded axis, in the order of `Options.axes`.
Lengths = tuple[int, ...]


class Unset(enum.Enum):
    """The default of `pad_value`. Giving any value, even 0, declares padding."""

    UNSET = enum.auto()


class Options:
    """Padding is `declared` if the user vouches for it. A function that `expects_padding` is never
    called without it, so the axes of its results cannot be learned from a plain call."""

    def __init__(
        self,
        mode: str,
        static_args: Iterable[Place] | Place,
        buckets: Buckets | None,
        batch_args: Iterable[Place] | Place | None,
        batch_outputs: BatchOutputs | None,
        pad_value: Any,
        max_graphs: int,
        copy_outputs: bool,
        parallel: bool | None,
    ) -> None:
        if mode not in MODES:
            raise ValueError(f"GraphExecutor: unknown mode {mode!r}; use one of {MODES}")
        self.mode = mode
        self.static_args = _places("static_args", static_args)
        self.buckets = {} if buckets is None else _buckets(buckets)
        self.axes = tuple(self.buckets)
        self.batch_args = None if batch_args is None else _places("batch_args", batch_args)
        self.batch_outputs = None if batch_outputs is None else _outputs(batch_outputs, self.axes)
        self.pad_value = dict(pad_value) if isinstance(pad_value, Mapping) else pad_value
        self.declared = pad_value is not Unset.UNSET or batch_outputs is not None
        self.expects_padding = batch_outputs is not None or (self.declared and self.axes == (0,))
        self.pad_values, self.default_pad_value = _pad_values(pad_value, self.batch_args)
        # With nothing else to go by, no test would find an array that is as long by chance.
        self.pads_only_first = self.declared and self.axes == (0,) and not self.pad_values
        self.max_graphs = _integer("max_graphs", max_graphs, least=1)
        self.copy_outputs = bool(copy_outputs)
        self.parallel = None if parallel is None else bool(parallel)
        if not self.buckets:
            self.batch_args, self.pad_value, self.pad_values = (), (), {}
        elif self.batch_args == ():
            raise ValueError("GraphExecutor: buckets need batch_args, the arguments to pad")
        for place in set(self.static_args) & {*(self.batch_args or ()), *self.pad_values}:
            raise static_batch_error(place)

    def as_arguments(self) -> dict[str, Any]:
        """Returns the keyword arguments that give a `GraphExecutor` these settings."""
        names = inspect.signature(Options).parameters
        arguments = {name: getattr(self, name) for name in names}
        arguments["buckets"] = self.buckets or None
        if self.pad_value is Unset.UNSET:
            del arguments["pad_value"]
        return arguments

    def bucket_for(self, lengths: Lengths) -> Lengths | None:
        """Returns the smallest bucket that holds the lengths, if any does."""
        pairs = zip(self.buckets.values(), lengths, strict=True)
        try:
            return tuple([sizes[bisect.bisect_left(sizes, length)] for sizes, length in pairs])
        except IndexError:
            return None


class Roles:
    """Which arguments of a function are static or batched, however a call spells them."""

    def __init__(self, fn: Callable[..., Any], options: Options) -> None:
        parameters = _parameters_of(fn)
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
                    f"GraphExecutor: static_args, batch_args or pad_value lists {place!r}, but the "
                    f"function's arguments are ({', '.join(self._order)})"
                )
            return self._positions.get(place, place) if isinstance(place, str) else place

        self.static = frozenset(map(resolve, options.static_args))
        listed = options.batch_args  # None leaves the choice to each call
        self.batch = None if listed is None else tuple(map(resolve, listed))
        self.pad_values = {resolve(place): value for place, value in options.pad_values.items()}
        for place in options.pad_values:
            if self.batch is not None and resolve(place) not in self.batch:
                raise ValueError(
                    f"GraphExecutor: pad_value has a value for {place!r}, which is not padded; "
                    "list it in batch_args too"
                )

    def name(self, place: Place) -> str:
        """Returns what the function calls an argument."""
        names = (name for name, position in self._positions.items() if position == place)
        return place if isinstance(place, str) else next(names, f"argument {place}")

    def arrange(self, keywords: Iterable[str]) -> list[tuple[Place, str]]:
        """Returns keywords in the order of the function's signature, each with its place."""
        names = sorted(keywords, key=lambda name: self._order.get(name, 1 << 30))
        return [(self._positions.get(name, name), name) for name in names]


def _parameters_of(fn: Any) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        return _parameters_of(lambda *args, **kwargs: None)
    # A module's `__call__` takes anything, and hands it to `forward`, or to what was compiled.
    is_module = isinstance(fn, getattr(sys.modules.get("torch.nn"), "Module", ()))
    if is_module and all(parameter.kind in _VARIADIC for parameter in parameters):
        return _parameters_of(getattr(fn, "_orig_mod", fn.forward))
    return parameters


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


def _buckets(value: Buckets) -> dict[int, tuple[int, ...]]:
    """Returns the sizes of each axis. Those that count from the end come last."""
    given = value if isinstance(value, Mapping) else {0: value}
    sizes = {_integer("an axis of buckets", axis, -_MOST_AXES): given[axis] for axis in given}
    if not sizes:
        raise ValueError("GraphExecutor: buckets is empty; list some sizes, or pass None")
    return {axis: _sizes(sizes[axis]) for axis in sorted(sizes, key=lambda a: (a < 0, a))}


def _sizes(value: object) -> tuple[int, ...]:
    if not isinstance(value, Iterable):
        raise TypeError(
            f"GraphExecutor: buckets is a list of sizes, or a dict with such a list for each axis, "
            f"not {value!r}"
        )
    sizes = sorted({_integer("a bucket", size, least=1) for size in value})
    if not sizes:
        raise ValueError("GraphExecutor: buckets is empty; list some sizes, or pass None")
    return tuple(sizes)


def _outputs(value: BatchOutputs, axes: tuple[int, ...]) -> dict[Place, Follows | None]:
    """Returns what each result follows. None is the same axes as the arguments'."""
    places = _places("batch_outputs", value)
    if not isinstance(value, Mapping):
        return dict.fromkeys(places)
    for follows in value.values():
        known = isinstance(follows, Sequence) and all(a is None or a in axes for a in follows)
        if follows is not None and not known:
            raise ValueError(
                f"GraphExecutor: batch_outputs has {follows!r} for a result's axes; for each of "
                f"them, list the one of {axes} that it follows, or None"
            )
    listed = zip(places, value.values(), strict=True)
    return {place: None if follows is None else tuple(follows) for place, follows in listed}


def _pad_values(value: Any, batch_args: tuple[Place, ...] | None) -> tuple[dict[Place, Any], Any]:
    """Returns the values of particular arguments, and that of the others."""
    own: dict[Place, Any] = {}
    default = 0 if value is Unset.UNSET else value
    if isinstance(value, Mapping):
        own, default = dict(zip(_places("pad_value", value), value.values(), strict=True)), 0
    elif _is_several(value) and not isinstance(value, str):
        count = 1 if batch_args is None else len(batch_args)
        if len(value) != count:
            raise ValueError(
                f"GraphExecutor: pad_value has {len(value)} values for {count} batch_args; "
                "give one value, one for each, or a dict of them by argument"
            )
        own = dict(zip(batch_args or (), value, strict=False))
        default = value[0] if batch_args is None else 0
    if any(each is None or _is_several(each) for each in (default, *own.values())):
        raise TypeError(f"GraphExecutor: pad_value is a number, or one for each, not {value!r}")
    return own, default


def _is_several(value: object) -> bool:
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
