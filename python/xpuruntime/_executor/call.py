"""One call's arguments, taken apart, and the key under which like calls share a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from xpuruntime._executor import effects, guests, tree
from xpuruntime._executor.guests import Guest
from xpuruntime._executor.options import Options, Place, Roles, static_batch_error
from xpuruntime._frameworks.libraries import library_of
from xpuruntime.buffer import Buffer
from xpuruntime.device import Device
from xpuruntime.graph import Param


class Array:
    """An array among a call's leaves."""

    __slots__ = ("allocation", "buffer", "end", "in_place", "leaf", "pad_value", "shape", "start")

    def __init__(self, leaf: int, buffer: Buffer, in_place: bool, pad_value: Any) -> None:
        self.leaf = leaf
        self.buffer = buffer
        self.allocation, self.start = buffer._identity()
        self.end = self.start + buffer.nbytes
        self.in_place = in_place
        self.pad_value = pad_value  # None unless it is batched
        self.shape = buffer.shape  # as the function sees it


class Arguments:
    """What a replay needs of a call of `fn`. `rows` is the length of the batch, if there is one."""

    __slots__ = ("arrays", "fn", "leaves", "rows")

    def __init__(self, fn: Callable[..., Any], leaves: list[Any], rows: int | None) -> None:
        self.fn, self.leaves, self.rows = fn, leaves, rows
        self.arrays: list[Array] = []


class Call(Arguments):
    """A call with any arguments.

    `groups` holds the arrays that overlap each other, and `bucket` is the length of the batch that
    the function sees, if a bucket is large enough.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: Options,
        roles: Roles,
        device: Device,
    ) -> None:
        super().__init__(fn, [], None)
        self.args, self.kwargs = args, kwargs
        self.guests: list[Guest] = []
        self.params: list[int] = []
        self.device, self._roles = device, roles
        self._parts: list[tuple[Place, tree.Structure, int]] = []
        self._values: list[Hashable] = []
        for position, value in enumerate(args):
            self._add(position, value)
        self._keywords = roles.arrange(kwargs) if kwargs else []
        for place, name in self._keywords:
            self._add(place, kwargs[name])

        self.shaped: list[Array | Guest] = [*self.arrays, *self.guests]
        self.rows = self._count_rows() if options.buckets else None
        self.bucket = None if self.rows is None else options.bucket_for(self.rows)
        self.groups = _overlapping(self.arrays)
        self.key = self._settle()

    @property
    def oversized(self) -> bool:
        return self.rows is not None and self.bucket is None

    @property
    def ordinary(self) -> bool:
        """Whether each framework's array has a copy of its own, unless it is listed as static."""
        return all(guest.twin is None and guest.in_place == guest.static for guest in self.guests)

    def use_in_place(self, arrays: Iterable[Array | Guest]) -> None:
        """Treats more arrays as static, which changes the key."""
        for array in arrays:
            array.in_place = True
        self.key = self._settle()

    def run(self, leaves: list[Any], to_replay: bool) -> Any:
        """Calls the function with other leaves. An argument with none changed goes as it came."""
        args, kwargs = list(self.args), dict(self.kwargs)
        first = 0
        for number, (_, structure, end) in enumerate(self._parts):
            if any(leaves[leaf] is not self.leaves[leaf] for leaf in range(first, end)):
                value = tree.join(structure, iter(leaves[first:end]))
                if number < len(args):
                    args[number] = value
                else:
                    kwargs[self._keywords[number - len(args)][1]] = value
            first = end
        if not to_replay:
            return self.fn(*args, **kwargs)
        with effects.same_containers([args, kwargs]):
            return self.fn(*args, **kwargs)

    def _add(self, place: Place, value: object) -> None:
        static, pad_value = place in self._roles.static, self._roles.pad_values.get(place)
        if static and pad_value is not None:
            raise static_batch_error(place)
        first = len(self.leaves)
        self._parts.append((place, tree.split(value, self.leaves), len(self.leaves)))
        for index, leaf in enumerate(self.leaves[first:], first):
            if not isinstance(leaf, Buffer) and (library := library_of(leaf)) is not None:
                self._values.append((library.traits(leaf, self.device), library.ambience()))
                self.guests.append(guest := Guest(index, leaf, library, static, pad_value))
                guest.in_place |= library.must_stay(leaf, self.device)
            elif (buffer := tree.as_buffer(leaf)) is not None:
                elsewhere = buffer.device != self.device
                self.arrays.append(Array(index, buffer, static or elsewhere, pad_value))
                self._values.append((buffer.dtype, buffer.kind))
            elif isinstance(leaf, Param):
                self.params.append(index)
                self._values.append(Param)
            else:
                self._values.append(_value_key(leaf, static))

    def _count_rows(self) -> int:
        shapes = [array.shape for array in self.shaped if array.pad_value is not None]
        if not shapes:
            raise TypeError(
                f"graphed call: batch_args {tuple(self._roles.pad_values)} hold no array to pad; "
                "list the arguments that do, and pass a NumPy array through to_device"
            )
        if not all(shape and shape[:1] == shapes[0][:1] for shape in shapes):
            raise ValueError(
                f"graphed call: batch_args need a first axis of one length, but their shapes are "
                f"{', '.join(map(str, shapes))}; list only the batched arguments"
            )
        return shapes[0][0]

    def _settle(self) -> Hashable:
        """Decides what is copied and what is padded, and returns the key."""
        layout: list[Hashable] = []
        if self.guests:
            layout = guests.settle(self.guests, self.arrays)
            if self.bucket is not None and any(
                guest.in_place and guest.pad_value is not None for guest in self.guests
            ):
                self.bucket = self.rows
        for group in self.groups:
            first = group[0]
            if len(group) > 1 and any(array.in_place for array in group):
                for array in group:
                    array.in_place = True
            if first.in_place:
                layout.append((first.leaf, first.allocation, first.start))
            for array in group[1:]:
                layout.append((array.leaf, array.start - first.start, first.leaf, "from"))
            if self.bucket is not None and not _can_pad(group):
                self.bucket = self.rows
        if self.bucket is not None:
            for each in self.shaped:
                if each.pad_value is not None:
                    each.shape = (self.bucket, *each.shape[1:])
        shapes = tuple([each.shape for each in self.shaped])
        return self.device, tuple(self._parts), tuple(self._values), shapes, frozenset(layout)


def _value_key(leaf: object, static: bool) -> Hashable:
    try:
        return tree.bits(leaf)
    except TypeError:
        if not static:
            raise
        return tree.Same(leaf)


def _overlapping(arrays: list[Array]) -> list[list[Array]]:
    """Groups the arrays that share bytes, each group in order of address."""
    if len({array.allocation for array in arrays}) == len(arrays):
        return [[array] for array in arrays]
    groups = [[array] for array in arrays if array.start == array.end]
    reach = (-1, 0)
    for array in sorted(arrays, key=lambda array: (array.allocation, array.start)):
        if array.start == array.end:
            continue
        if (array.allocation, array.start) >= reach:
            groups.append([])
        groups[-1].append(array)
        reach = max(reach, (array.allocation, array.end))
    return groups


def _can_pad(group: list[Array]) -> bool:
    """Padding moves a batch, which would part it from anything else that shares its bytes."""
    if all(array.pad_value is None for array in group):
        return True
    first = group[0]
    return not first.in_place and all(
        (array.start, array.end, array.buffer.dtype) == (first.start, first.end, first.buffer.dtype)
        and tree.bits(array.pad_value) == tree.bits(first.pad_value)
        for array in group[1:]
    )
