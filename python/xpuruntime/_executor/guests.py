"""The frameworks' arrays as a graphed function's arguments and results.

They stay the framework's own throughout, so any dtype and layout will do, and a call pays for no
exchange.
"""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from xpuruntime._frameworks.belongings import Belongings
from xpuruntime._frameworks.libraries import Library, Span
from xpuruntime.device import Device

if TYPE_CHECKING:
    from xpuruntime._executor.call import Array


class Guest:
    """A framework's array among a call's leaves."""

    __slots__ = ("array", "in_place", "leaf", "library", "pad_value", "shape", "static", "twin")

    def __init__(
        self, leaf: int, array: Any, library: Library, static: bool, pad_value: Any
    ) -> None:
        self.leaf, self.array, self.library = leaf, array, library
        self.in_place = self.static = static
        self.pad_value = pad_value  # None unless it is batched
        self.shape = tuple(array.shape)  # as the function sees it
        self.twin: int | None = None  # the leaf of an earlier guest that is the very same view

    def span(self) -> Span:
        return self.library.span(self.array)

    def view(self) -> Hashable:
        array = self.array
        return self.span(), tuple(array.shape), self.library.strides(array), str(array.dtype)


def settle(guests: list[Guest], arrays: list[Array]) -> list[Hashable]:
    """Decides which guests a copy can stand for, and returns their part of the call's key."""
    if len(guests) + len(arrays) > 1:
        for cluster in _clusters(guests, arrays):
            _settle_overlap(cluster)
    return [
        (guest.leaf, guest.view() if guest.in_place else guest.twin)
        for guest in guests
        if guest.in_place or guest.twin is not None
    ]


def _clusters(guests: list[Guest], arrays: list[Array]) -> list[list[Guest | Array]]:
    """Groups the arguments that may share bytes with another."""
    spans: list[tuple[Span, Guest | Array]] = [(guest.span(), guest) for guest in guests]
    for array in arrays:
        start = array.buffer.ptr
        spans.append(((start, start + array.buffer.nbytes), array))
    clusters: list[list[Guest | Array]] = []
    reach = 0
    for (start, end), each in sorted(spans, key=lambda pair: pair[0]):
        if start < end:
            if start >= reach:
                clusters.append([])
            clusters[-1].append(each)
            reach = max(reach, end)
    return [cluster for cluster in clusters if len(cluster) > 1]


def _settle_overlap(cluster: list[Guest | Array]) -> None:
    guests = [each for each in cluster if isinstance(each, Guest)]
    if not guests:
        return
    first = guests[0]
    twins = len(guests) == len(cluster) and all(
        not guest.in_place
        and (guest.library, guest.pad_value) == (first.library, first.pad_value)
        and guest.view() == first.view()
        for guest in guests
    )
    for guest in guests[1:]:
        guest.twin = first.leaf if twins else None
    if not twins:
        for each in cluster:
            each.in_place = True


class Copy:
    """An array that a graph uses in place of the same leaf of every like call."""

    def __init__(self, guest: Guest) -> None:
        self.leaf, self.library, self._pad_value = guest.leaf, guest.library, guest.pad_value
        self.array = guest.library.empty_like(guest.array, guest.shape)
        self._rows = guest.shape[0] if guest.pad_value is not None else None
        self.written, self.changed = True, False

    def load(self, source: Any) -> None:
        if self._rows is None or (rows := source.shape[0]) == self._rows:
            self.library.copy(self.array, source)
        else:
            self.library.copy(self.array[:rows], source)
            self.library.fill(self.array[rows:], self._pad_value)

    def store(self, target: Any) -> None:
        strides = self.library.strides(target)
        if any(step == 0 and n > 1 for step, n in zip(strides, target.shape, strict=True)):
            return  # nothing can write to a broadcast array
        source = self.array if self._rows is None else self.array[: target.shape[0]]
        self.library.write_back(target, source, self.changed)


def stage(guests: Iterable[Guest], leaves: list[Any]) -> list[Copy]:
    """Makes room for the guests, and puts it among the leaves."""
    guests = list(guests)
    copies = [Copy(guest) for guest in guests if guest.twin is None]
    for copy in copies:
        leaves[copy.leaf] = copy.array
    for guest in guests:
        if guest.twin is not None:
            leaves[guest.leaf] = leaves[guest.twin]
    return copies


class Output:
    """A framework's array among a result's leaves."""

    def __init__(self, array: Any, library: Library, cut: bool, argument: int | None) -> None:
        self.library, self.cut, self.argument = library, cut, argument
        self.array = array if argument is None else None
        self.positions: list[int] = []

    def build(self, leaves: list[Any], rows: int | None, copy: bool) -> Any:
        if self.array is None:
            assert self.argument is not None
            return leaves[self.argument]
        array = self.array[:rows] if self.cut and rows != self.array.shape[0] else self.array
        return self.library.clone(array) if copy else array


class Lodging:
    """What one graph of a function does about the frameworks on each call."""

    def __init__(
        self,
        guests: list[Guest],
        copies: list[Copy],
        outputs: Sequence[Output],
        belongings: Belongings,
        transparent: bool,
    ) -> None:
        self.copies, self.belongings = copies, belongings
        self.libraries = belongings.libraries | {guest.library for guest in guests}
        self.libraries |= {output.library for output in outputs}
        # The key holds the addresses of those in place, so nothing else may come to have them.
        belongings.kept += [guest.array for guest in guests if guest.in_place]
        belongings.kept += [copy.array for copy in copies] + [out.array for out in outputs]
        own = []
        for copy in copies:
            own.append(span := copy.library.span(copy.array))
            copy.changed = _touches(belongings.changed, span)
            copy.written = not transparent or _touches(belongings.written, span)
        self._written = {copy.leaf: copy for copy in copies if copy.written}
        self._reached = [span for span in belongings.reached if not _touches(own, span)]
        self._given_back = {output.argument for output in outputs}
        self._returned = sorted(
            out.library.span(out.array) for out in outputs if out.array is not None
        )

    def reaches(self, leaf: int, span: Span) -> bool:
        """Says whether a copy cannot stand for an argument, as the function reaches it too."""
        found = _overlapping(self._reached, span)
        return found is not None and (leaf in self._written or found in self.belongings.written)

    def may_reach(self, leaf: int) -> bool:
        if leaf in self._written:
            return bool(self._reached)
        return not self.belongings.written.isdisjoint(self._reached)

    def load(self, leaves: list[Any], results_are_copies: bool) -> None:
        for copy in self.copies:
            source, library = leaves[copy.leaf], copy.library
            copy.load(source)
            # An earlier result that was not copied lies where this replay puts its own.
            if (
                not results_are_copies
                and (copy.written or copy.leaf in self._given_back)
                and _touches(self._returned, library.span(source))
            ):
                leaves[copy.leaf] = library.clone(source)

    def store(self, leaves: list[Any]) -> None:
        for leaf, copy in self._written.items():
            copy.store(leaves[leaf])


def _touches(spans: Iterable[Span], span: Span) -> bool:
    return any(max(start, span[0]) < min(end, span[1]) for start, end in spans)


def _overlapping(spans: list[Span], span: Span) -> Span | None:
    """Finds among sorted, disjoint spans one that shares a byte with the given one."""
    start, end = span
    before = bisect.bisect_left(spans, (end, 0)) - 1
    return spans[before] if before >= 0 and start < min(spans[before][1], end) else None


def describe(
    array: Any, library: Library, cut: bool, guests: list[Guest], seen: list[Any], device: Device
) -> Output:
    """Describes a result, or refuses one that a replay could not give."""
    library.traits(array, device)
    for guest in guests:
        if seen[guest.leaf] is array and cut == (guest.pad_value is not None):
            return Output(array, library, cut, guest.leaf)
    return Output(array, library, cut, None)
