"""Where the real items lie in a result that was computed from padded arguments."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from xpuruntime._executor.call import Call
from xpuruntime._executor.options import Follows, Lengths, Place
from xpuruntime._frameworks.library import Library

Shape = tuple[int, ...]
# An axis of a result as flattened ones, the outermost first. Each has its size in the graph, and
# the index of the length that it follows, if any.
Factors = tuple[tuple[int, int | None], ...]
# The same in one call: each has its size in the graph, and how many of its items are real.
Extents = tuple[tuple[int, int], ...]

# How a result is declared to follow the padded axes. ALIKE is with the same axes as the arguments.
Rule = Follows | Literal["alike"]
ALIKE: Rule = "alike"


class Cut(NamedTuple):
    """Viewed with the shape `whole`, a result has its real items in the corner `part`."""

    whole: Shape
    part: Shape
    shape: Shape  # which those have in the call

    @classmethod
    def of(cls, axes: tuple[Extents, ...]) -> Cut:
        extents = [extent for axis in axes for extent in axis]
        shape = tuple([math.prod([part for _, part in axis]) for axis in axes])
        return cls(tuple([n for n, _ in extents]), tuple([n for _, n in extents]), shape)

    @property
    def is_corner(self) -> bool:
        return len(self.part) == len(self.shape)

    @property
    def is_first_rows(self) -> bool:
        return self.is_corner and self.part[1:] == self.whole[1:]

    def take(self, library: Library, array: Any) -> Any:
        """Copies the real items."""
        if self.is_corner:
            return library.clone(array, self.part)
        return library.clone(array.reshape(self.whole), self.part).reshape(self.shape)


class Cuts(NamedTuple):
    """For each axis of a result, the ways in which it may follow the lengths, for all we know."""

    axes: tuple[tuple[Factors, ...], ...]

    @classmethod
    def declared(cls, shape: Shape, follows: dict[int, int]) -> Cuts:
        return cls(tuple((((n, follows.get(axis)),),) for axis, n in enumerate(shape)))

    @classmethod
    def possible(cls, shape: Shape, bucket: Lengths) -> Cuts:
        return cls(tuple(_factorings(n, bucket) for n in shape))

    @classmethod
    def unflattened(cls, shape: Shape, bucket: Lengths) -> Cuts:
        """Lists only the ways that shapes can tell apart, with no look at values."""
        indices = ([None, *(i for i, size in enumerate(bucket) if size == n)] for n in shape)
        pairs = zip(shape, indices, strict=True)
        return cls(tuple(tuple(((n, index),) for index in each) for n, each in pairs))

    def at(self, lengths: Lengths) -> Cut | None:
        """Returns the cut for a call, unless the ways that are left disagree about it."""
        return _only_cut(self, lengths)

    def narrowed(self, lengths: Lengths, shape: Shape, fits: Callable[[Cut], bool]) -> Cuts | None:
        """Keeps the ways that give a plain call's shape and values, if there are any."""
        choices = [
            {each for factors in ways if _size(each := _extents(factors, lengths)) == size}
            for ways, size in zip(self.axes, shape, strict=True)
        ]
        right = [axes for axes in itertools.product(*choices) if fits(Cut.of(axes))]
        kept = (
            tuple(way for way in ways if any(_extents(way, lengths) == r[axis] for r in right))
            for axis, ways in enumerate(self.axes)
        )
        return Cuts(tuple(kept)) if right else None


@functools.lru_cache(maxsize=4096)
def _only_cut(cuts: Cuts, lengths: Lengths) -> Cut | None:
    axes = [{_extents(factors, lengths) for factors in ways} for ways in cuts.axes]
    return Cut.of(tuple(map(set.pop, axes))) if all(len(each) == 1 for each in axes) else None


def _factorings(size: int, bucket: Lengths) -> tuple[Factors, ...]:
    """Lists the ways to make a size of a constant and up to two of the lengths."""
    ways: list[Factors] = [((size, None),)]
    for count in (1, 2):
        for indices in itertools.product(range(len(bucket)), repeat=count):
            factors = [(bucket[index], index) for index in indices]
            product = math.prod(n for n, _ in factors)
            if product and size % product == 0:
                rest = size // product, None
                ways += ((*factors[:at], rest, *factors[at:]) for at in range(count + 1))
    return tuple(ways)


def _extents(factors: Factors, lengths: Lengths) -> Extents:
    """Merges what it can, so that ways which pick the same items compare equal."""
    merged = [(1, 1)]
    for whole, index in factors:
        part, (outer_whole, outer_part) = whole if index is None else lengths[index], merged[-1]
        if part == whole or outer_part <= 1:
            merged[-1] = outer_whole * whole, outer_part * part
        elif part:
            merged.append((whole, part))
        else:
            return ((math.prod(n for n, _ in factors), 0),)
    return tuple(merged)


def _size(extents: Extents) -> int:
    return math.prod(part for _, part in extents)


def rules_for(
    names: list[tuple[Any, ...]], places: Mapping[Place, Follows | None]
) -> list[Rule | None]:
    """Returns the rule for each of a result's items, if `batch_outputs` lists it."""
    for place in places:
        if not any(place in each for each in names):
            raise ValueError(
                f"graphed call: batch_outputs lists {place!r}, but the result's items are "
                f"{[each[-1] for each in names]}"
            )
    rules = {place: ALIKE if follows is None else follows for place, follows in places.items()}
    return [next((rules[place] for place in rules if place in each), None) for each in names]


def declared_axes(shape: Shape, call: Call, rule: Rule) -> dict[int, int]:
    """Returns the axes of a result to cut back, each with the index of the length it follows."""
    axes, rank = call.options.axes, len(shape)
    if rule == "alike":
        listed = reversed(list(enumerate(axes)))
        follows = {axis % rank: index for index, axis in listed if -rank <= axis < rank}
    else:
        follows = {own: axes.index(axis) for own, axis in enumerate(rule) if axis is not None}
    fits = all(shape[axis : axis + 1] == (call.bucket[i],) for axis, i in follows.items())
    if fits and (follows or rule != "alike"):
        return follows
    bucket, remedy = f"{call.bucket[0]} rows", "list only the batched outputs in batch_outputs"
    if axes != (0,):
        bucket = str(dict(zip(axes, call.bucket, strict=True)))
        remedy += ", or make that a dict of the axes that each follows, such as {'pooled': (0,)}"
    raise ValueError(
        f"graphed call: an output of shape {shape} cannot be cut back from the bucket's {bucket}; "
        + remedy
    )
