"""Copies of a call's arrays, which a graph uses in their place."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from xpuruntime._executor.call import Array
from xpuruntime._executor.storage import ALIGNMENT, Block
from xpuruntime._frameworks.library import Layout, Span, corner

EVERY_BYTE = range(1 << 62)


class Input:
    """The place of one array's copy. It serves the same leaf of every like call."""

    def __init__(self, array: Array, block: Block, offset: int, layout: Layout) -> None:
        self.leaf, self.library, self.pad_value = array.leaf, array.library, array.pad_value
        self.block, self.offset, self.layout = block, offset, layout
        # Whether every like call's array has these very strides, so that views of it do too.
        order = array.library.layout(array.value).order()
        self.exact = all(factor < 2 for _, factor in order)
        self.padded = array.padded
        outer = [axis for axis, _ in layout.order()[-1:]]
        self.exact &= all(axis in outer or layout.shape[axis] == 1 for axis in self.padded)
        # Of a broadcast array, one item on each such axis is all that can be written.
        repeats = [axis for axis, factor in order if factor == 0 and 0 not in layout.shape]
        shape = tuple(1 if axis in repeats else n for axis, n in enumerate(layout.shape))
        self._distinct = layout._replace(shape=shape)
        self._index = repeats and tuple(
            slice(1 if a in repeats else None) for a in range(len(shape))
        )
        self.is_broadcast = bool(repeats)
        start, end = self.span()
        self.written = range(end - start)  # the bytes to copy back, as a range of the array's own
        self.changed = False  # it is surely written

    def span(self) -> Span:
        return self.layout.span(self.block.span[0] + self.offset)

    def whole(self) -> Any:
        """Returns the copy, padding included."""
        return self.block.view(self.offset, self._distinct)

    def distinct(self, array: Any) -> Any:
        """Returns a call's array without the items that broadcasting repeats."""
        return array[self._index] if self._index else array

    def load(self, source: Any) -> None:
        library, whole, source = self.library, self.whole(), self.distinct(source)
        if not self.padded or (shape := source.shape) == self._distinct.shape:
            library.copy(whole, source)
        elif shape[1:] == self._distinct.shape[1:]:
            library.copy(whole[: shape[0]], source)
            library.fill(whole[shape[0] :], self.pad_value)
        else:
            library.fill(whole, self.pad_value)
            library.copy_into(whole, corner(shape), source)

    def store(self, target: Any) -> None:
        library, part, target = self.library, self.whole(), self.distinct(target)
        written = self.written
        if self.padded and (shape := target.shape) != self._distinct.shape:
            if shape[1:] == self._distinct.shape[1:]:
                part = part[: shape[0]]
            else:
                part, written = library.clone(part, tuple(shape)), EVERY_BYTE
        library.write_back(target, part, written, self.changed)


def loader(inputs: list[Input]) -> Callable[[list[Any]], None]:
    """Returns what copies a call's leaves in. The device waits for it, so it joins what it can."""
    groups: dict[Hashable, list[Input]] = {}
    for each in inputs:
        apart = each.padded or each.is_broadcast
        groups.setdefault(each if apart else (each.library, each.layout.traits), []).append(each)

    def load(leaves: list[Any]) -> None:
        for group in groups.values():
            if len(group) == 1:
                group[0].load(leaves[group[0].leaf])
            else:
                targets = [each.whole() for each in group]
                group[0].library.copy_all(targets, [leaves[each.leaf] for each in group])

    return load


def stage(group: list[Array], leaves: list[Any]) -> list[Input]:
    """Makes room for arrays that overlap as these do, and puts views of it among the leaves."""
    first, library = group[0], group[0].library
    layouts = [library.layout(array.value) for array in group]
    offsets = [library.address(array.value) - first.span[0] for array in group]
    alike = all(
        (a.span, each) == (first.span, layouts[0]) for a, each in zip(group, layouts, strict=True)
    )
    if alike:
        layouts = [layouts[0].repacked(tuple(first.shape))] * len(group)
        offsets = [-layouts[0].span(0)[0]] * len(group)
    else:
        offsets = [offset + first.span[0] % ALIGNMENT for offset in offsets]  # as aligned as before
    size = max(layout.span(offset)[1] for layout, offset in zip(layouts, offsets, strict=True))
    block = Block(library, library.allocate(size, first.value))
    views: dict[int, Any] = {}
    inputs = []
    for array, layout, offset in zip(group, layouts, offsets, strict=True):
        if id(array.value) not in views:
            views[id(array.value)] = block.new_view(offset, layout)
            inputs.append(Input(array, block, offset, layout))
            inputs[-1].exact |= not alike
        leaves[array.leaf] = views[id(array.value)]
    return inputs
