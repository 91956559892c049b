"""One call's arguments, taken apart, and the key under which like calls share a graph."""

from __future__ import annotations

import operator
import reprlib
import types
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from xpuruntime._core import is_unordered
from xpuruntime._executor import tree
from xpuruntime._executor.options import Lengths, Place, Roles, static_batch_error
from xpuruntime._frameworks.library import Framework, Library, Span, spans_of
from xpuruntime._frameworks.registry import ARRAY_TYPES, library_of
from xpuruntime._numpy import np
from xpuruntime._state.observer import Root
from xpuruntime._state.values import PLAIN
from xpuruntime.errors import CaptureError
from xpuruntime.graph import Param
from xpuruntime.stream import Stream

_T = TypeVar("_T")
_UNORDERED = "unordered"  # in a key: the graph's nodes get no waits, wherever it is replayed
_NO_AXES: Mapping[int, int] = types.MappingProxyType({})
_SPAN = operator.attrgetter("span")


class Array:
    """An array among a call's leaves.

    `follows` has each of its axes that the buckets apply to, with its index among `Lengths`.
    `padded` lists those of them on which calls may differ from the graph.
    """

    __slots__ = (
        "follows",
        "in_place",
        "leaf",
        "library",
        "pad_value",
        "padded",
        "shape",
        "span",
        "value",
    )

    def __init__(self, leaf: int, value: Any, library: Library, in_place: bool) -> None:
        self.leaf, self.value, self.library, self.in_place = leaf, value, library, in_place
        self.span = library.span(value)
        self.shape = value.shape  # as the graph has it
        self.pad_value: Any = None  # None unless it is batched
        self.follows: Mapping[int, int] = _NO_AXES
        self.padded: tuple[int, ...] = ()


class Call:
    """`groups` holds the arrays that overlap each other. `lengths` has the batch's on each
    padded axis, and `bucket` the graph's, if a bucket is large enough. They are the same on the
    `exact` axes.

    `leaves` goes on with the function and any container that is used in place, so that it is all
    that a graph's guards are handed.
    """

    lengths: Lengths = ()
    bucket: Lengths = ()
    exact: frozenset[int] = frozenset()
    _kept: tuple[int, ...] = ()  # the containers that are used in place
    asked = False  # it came from `.capture`
    unmovable = False  # its batch cannot be padded, for the way in which it shares bytes

    def __init__(
        self, fn: Callable[..., Any], args: Any, kwargs: Any, roles: Roles, stream: Stream
    ) -> None:
        self.fn, self.args, self.kwargs = fn, args, kwargs
        self._roles, self.options = roles, roles.options
        self.stream, self.device = stream, stream._device
        self.leaves: list[Any] = []
        self.containers: list[Any] = []
        self.arrays: list[Array] = []
        self._parts: list[tuple[Place, tree.Structure, int]] = []
        self._values: list[Hashable] = []
        for position, value in enumerate(args):
            self._add(position, value)
        self._keywords = roles.arrange(kwargs) if kwargs else []
        for place, name in self._keywords:
            self._add(place, kwargs[name])
        # A bound method is new each time, which would keep the guards from their quick way.
        self.leaves += (fn.__self__, fn.__func__) if type(fn) is types.MethodType else (fn,)

        self.groups = overlapping(self.arrays)
        if self.options.buckets:
            self.lengths = self._choose_batch()
            self.bucket = self.options.bucket_for(self.lengths) or ()
        self.unordered = is_unordered()
        self.key = self._settle()

    @property
    def padded(self) -> bool:
        return self.bucket != self.lengths and bool(self.bucket)

    def padded_axes(self) -> set[int]:
        """Returns the indices among `Lengths` at which it is shorter than its bucket."""
        return {index for index, size in enumerate(self.bucket) if size != self.lengths[index]}

    def key_in_any_bucket(self) -> Hashable:
        """Returns what calls share whose keys differ only in their buckets."""
        return self._key_without(operator.attrgetter("padded"))

    def key_at_any_length(self) -> Hashable:
        """Leaves out the lengths of the exact axes too."""
        return self._key_without(operator.attrgetter("follows"))

    def _key_without(self, axes_of: Callable[[Array], Container[int]]) -> Hashable:
        shapes = [
            tuple([None if axis in axes else n for axis, n in enumerate(array.shape)])
            for array, axes in zip(self.arrays, map(axes_of, self.arrays), strict=True)
        ]
        return *self.key[:3], tuple(shapes), self.key[4]

    def frameworks(self) -> set[Framework]:
        return {array.library for array in self.arrays if isinstance(array.library, Framework)}

    def family(self) -> Hashable:
        """Returns what calls share that differ only in numbers, shapes, addresses and in how
        many items their containers have."""
        kinds, first = [], 0
        for place, structure, end in self._parts:
            leaves = frozenset(map(type, self.leaves[first:end]))
            kinds.append((place, structure and structure[0].kind, leaves))
            first = end
        overlap = [[array.leaf for array in group] for group in self.groups if len(group) > 1]
        bucket = [size for index, size in enumerate(self.bucket) if index not in self.exact]
        return self.device, tuple(kinds), str(overlap), tuple(bucket)

    def use_in_place(self, arrays: Iterable[Array]) -> None:
        """Treats more arrays as static, which changes the key."""
        for array in arrays:
            array.in_place = True
        self.key = self._settle()

    def keep_containers(self, indices: Iterable[int]) -> bool:
        """Has a capture given these very containers, and says whether that changes the key."""
        if not (new := [index for index in indices if index not in self._kept]):
            return False
        inside: list[Any] = []
        for index in new:
            tree.split(self.containers[index], inside, inside)
        held = set(map(id, inside))
        new = [
            i for i, each in enumerate(self.containers) if id(each) in held and i not in self._kept
        ]
        self._kept += tuple(new)
        self.leaves += (self.containers[index] for index in new)
        self.use_in_place(array for array in self.arrays if id(array.value) in held)
        return True

    def copied_containers(self, given: list[Any]) -> list[Any]:
        """Picks those of a capture's containers that `is` could tell from the caller's."""
        pairs = zip(given, self.containers, strict=True)
        return [new for new, own in pairs if new is not own and not isinstance(new, tuple)]

    def use_exact_shapes(self, axes: Iterable[int] | None = None) -> None:
        """Stops padding some axes, or all, which changes the key."""
        self.exact = self.exact.union(range(len(self.lengths)) if axes is None else axes)
        self.bucket = self.options.bucket_for(self.lengths) or ()
        self.key = self._settle()

    def use_larger_bucket(self, bucket: Lengths) -> None:
        self.bucket = bucket
        self._pad_shapes()
        self.key = *self.key[:3], tuple([array.shape for array in self.arrays]), self.key[4]

    def accept_ordered_graph(self) -> None:
        """Lets a graph from outside `unordered()` serve a call inside, which changes the key."""
        self.unordered = False
        self.key = self._settle()

    def name(self, leaf: int) -> str:
        """Returns what the function calls the argument that a leaf is, or is in."""
        for place, structure, end in self._parts:
            if leaf < end:
                return self._roles.name(place) + ("" if structure is None else "[...]")
        if leaf >= len(self.leaves) - len(self._kept):
            return type(self.leaves[leaf]).__name__
        return "self" if not isinstance(self.leaves[leaf], types.FunctionType) else ""

    def roots(self) -> list[Root]:
        """Lists the leaves that the key says too little about."""
        apart = {array.leaf for array in self.arrays if not array.in_place} | {*self.params()}
        return [
            (index, leaf, (None, True, self.name(index)))
            for index, leaf in enumerate(self.leaves)
            if index >= len(self._values) or not (index in apart or _is_keyed(leaf))
        ]

    def params(self) -> list[int]:
        return [index for index, leaf in enumerate(self.leaves) if isinstance(leaf, Param)]

    def arguments(self, leaves: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any], list[Any]]:
        """Returns the arguments with other leaves, and their containers."""
        values, containers, first = [], list[Any](), 0
        made: dict[int, Any] = {id(self.containers[i]): self.containers[i] for i in self._kept}

        def choose(new: Any) -> Any:
            return made.setdefault(id(self.containers[len(containers)]), new)

        for _, structure, end in self._parts:
            values.append(tree.join(structure, iter(leaves[first:end]), containers, choose))
            first = end
        count = len(self.args)
        named = {
            name: value for (_, name), value in zip(self._keywords, values[count:], strict=True)
        }
        return tuple(values[:count]), {name: named[name] for name in self.kwargs}, containers

    def describe(self) -> str:
        shapes = {array.leaf: tuple(array.shape) for array in self.arrays}
        listed = []
        for index, leaf in enumerate(self.leaves[: len(self._values)]):
            text = reprlib.repr(leaf) if type(leaf) in PLAIN else type(leaf).__name__
            listed.append(f"{self.name(index)}={text}{shapes.get(index, '')}")
        return ", ".join(listed)

    def difference(self, key: Any) -> str | None:
        """Says how an earlier call's key differs from this one's."""
        device, parts, values, shapes, layout = key
        if device is not self.device:
            return f"the device is {self.device}"
        if (_UNORDERED in layout) != self.unordered:
            return f"the call is {'inside' if self.unordered else 'outside'} `unordered()`"
        if parts != tuple(self._parts):
            return "other arguments are given"
        for index, (then, now) in enumerate(zip(values, self._values, strict=True)):
            if then != now:
                leaf = self.leaves[index]
                what = reprlib.repr(leaf) if type(leaf) in PLAIN else "of another type or value"
                return f"`{self.name(index)}` is {what}"
        for array, shape in zip(self.arrays, shapes, strict=True):
            if array.shape != shape:
                return f"`{self.name(array.leaf)}` has the shape {tuple(array.shape)}"
        return None if key == self.key else "an argument lies elsewhere, or shares with another"

    def _add(self, place: Place, value: object) -> None:
        leaves, first = self.leaves, len(self.leaves)
        self._parts.append((place, tree.split(value, leaves, self.containers), len(leaves)))
        for index in range(first, len(leaves)):
            leaf = leaves[index]
            kind = type(leaf)
            if kind in PLAIN:
                self._values.append(tree.bits(leaf))
            elif (library := ARRAY_TYPES.get(kind) or library_of(leaf)) is not None:
                stays, traits = library.traits(leaf, self.device)
                self.arrays.append(
                    Array(index, leaf, library, stays or place in self._roles.static)
                )
                self._values.append(traits)
            else:
                self._values.append(tree.bits(leaf) if _is_keyed(leaf) else _checked_kind(kind))

    def _choose_batch(self) -> Lengths:
        """Marks the arrays to pad, and returns their lengths."""
        options, roles = self.options, self._roles
        for place in roles.static.intersection([*(roles.batch or ()), *roles.pad_values]):
            raise static_batch_error(place)
        places = {array: self._place(array) for array in self.arrays}
        if roles.batch is not None:
            batch = [array for array in self.arrays if places[array] in roles.batch]
        else:
            batch = [a for a in self.arrays if a.shape and places[a] not in roles.static]
            if options.pads_only_first:
                batch = [array for array in batch if places[array] == places[batch[0]]]
        lengths = tuple([self._mark(batch, index) for index in range(len(options.axes))])
        for array in batch:
            if array.follows:
                array.pad_value = roles.pad_values.get(places[array], options.default_pad_value)
            elif roles.batch is not None:
                raise _unlike_lengths(batch, options.axes[0])
        return lengths

    def _mark(self, batch: list[Array], index: int) -> int:
        """Marks the arrays that are as long as the first on one axis, and returns that length."""
        axis, listed = self.options.axes[index], self._roles.batch
        able = [(a, axis % len(a.shape)) for a in batch if -len(a.shape) <= axis < len(a.shape)]
        able = [(array, own) for array, own in able if own not in array.follows]
        if not able and listed is not None and batch:
            raise _unlike_lengths(batch, axis)
        if not able:
            raise TypeError(
                f"graphed call: {'the arguments' if listed is None else f'batch_args {listed}'} "
                f"hold no array to pad on axis {axis}; list the arguments that do in batch_args, "
                "and pass a NumPy array through to_device"
            )
        length = int(able[0][0].shape[able[0][1]])
        for array, own in able:
            if array.shape[own] == length:
                array.follows = {**array.follows, own: index}
            elif listed is not None and array.shape[own] != 1:  # which may be broadcast
                raise _unlike_lengths(batch, axis)
        return length

    def _place(self, array: Array) -> Place:
        return next(place for place, _, end in self._parts if array.leaf < end)

    def _settle(self) -> tuple[Hashable, ...]:
        """Decides what is copied and what is padded, and returns the key."""
        layout: list[Hashable] = [_UNORDERED] if self.unordered else []
        for group in self.groups:
            first = group[0]
            if len(group) > 1:
                layout += _settle_overlap(group)
            if first.in_place:
                layout.append((first.leaf, first.span))
            if self.bucket and not _can_pad(group):
                self.exact, self.unmovable = frozenset(range(len(self.bucket))), True
        if self.bucket:
            layout += self._pad_shapes()
        if self.containers:
            layout += self._sharing_of_containers()
        shapes = tuple([array.shape for array in self.arrays])
        return self.device, tuple(self._parts), tuple(self._values), shapes, frozenset(layout)

    def _pad_shapes(self) -> list[Hashable]:
        """Gives the arrays their shapes in the graph, and returns which axes follow which."""
        if exact := self.exact:
            sizes = enumerate(self.bucket)
            self.bucket = tuple([self.lengths[i] if i in exact else size for i, size in sizes])
        marks: list[Hashable] = []
        for array in self.arrays:
            if follows := array.follows:
                shape = list(array.shape)
                for axis, index in follows.items():
                    shape[axis] = self.bucket[index]
                array.shape = tuple(shape)
                array.padded = tuple([axis for axis in follows if follows[axis] not in exact])
                marks.append((array.leaf, array.padded, *follows.items()))
        return marks

    def _sharing_of_containers(self) -> list[Hashable]:
        firsts: dict[int, int] = {}
        shared: list[Hashable] = [("kept", self._kept)] if self._kept else []
        for index, each in enumerate(self.containers):
            if (first := firsts.setdefault(id(each), index)) != index:
                shared.append(("same", index, first))
        return shared


class Handed:
    """Tells whether a function has changed its arguments, other than the items of device arrays."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._arguments = [*args, *kwargs.values()]
        self._before = self._describe()

    def changed(self) -> bool:
        return self._describe()[:-1] != self._before[:-1]

    def _describe(self) -> tuple[Any, ...]:
        leaves: list[Any] = []
        structure = tree.split(self._arguments, leaves, [])
        return structure, list(map(_outline, leaves)), leaves  # which keep their ids unique


def _outline(leaf: Any) -> Hashable:
    if (library := library_of(leaf)) is not None:
        spans = tuple(spans_of([(library, leaf)]))
        return id(leaf), spans, tuple(leaf.shape), library.marks(leaf)
    if isinstance(leaf, Param):
        return id(leaf), tree.bits(leaf._value)
    return tree.bits(leaf) if _is_keyed(leaf) else id(leaf)


def changes_argument() -> CaptureError:
    return CaptureError(
        "graphed call: it changes a list, dict, dataclass or NumPy array among its arguments, "
        "which a replay cannot repeat; return the new value, or write into a device array in place"
    )


def _unlike_lengths(batch: list[Array], axis: int) -> ValueError:
    which = f"an axis {axis}" if axis else "a first axis"
    shapes = ", ".join(str(tuple(array.shape)) for array in batch)
    return ValueError(
        f"graphed call: batch_args need {which} of one length, but their shapes are {shapes}; "
        "list only the batched arguments"
    )


def _is_keyed(leaf: Any) -> bool:
    kind = type(leaf)
    if kind is np.ndarray and leaf.dtype.hasobject:
        return False
    return kind in PLAIN or tree.is_keyed_by_value(kind)


def _checked_kind(kind: type) -> type:
    is_array = hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__")
    if is_array:
        raise CaptureError(
            f"graphed call: cannot capture work on a {kind.__module__}.{kind.__qualname__}; "
            "pass a Buffer, a PyTorch tensor or a CuPy array"
        )
    return kind


def overlapping(items: list[_T], span_of: Callable[[_T], Span] = _SPAN) -> list[list[_T]]:
    """Groups what may share bytes, each group in order of address."""
    if len(items) < 2:
        return [items] if items else []
    groups: list[list[_T]] = []
    empty, reach = [], 0
    for item in sorted(items, key=span_of):
        start, end = span_of(item)
        if start == end:
            empty.append([item])
            continue
        if start >= reach:
            groups.append([])
        groups[-1].append(item)
        reach = max(reach, end)
    return groups + empty


def _settle_overlap(group: list[Array]) -> list[Hashable]:
    """Copies stand for arrays that overlap if they can be made to overlap in the same way."""
    first = group[0]
    if any(array.in_place or array.library is not first.library for array in group):
        for array in group:
            array.in_place = True
    if all(array.value is first.value for array in group) and not first.in_place:
        return [(array.leaf, first.leaf) for array in group]
    return [
        (
            array.leaf,
            next(other.leaf for other in group if other.value is array.value),
            first.leaf,
            array.span[0] - first.span[0],
            array.library.layout(array.value).strides,
        )
        for array in group
    ]


def _can_pad(group: list[Array]) -> bool:
    """Padding moves a batch, which would part it from anything else that shares its bytes."""
    first = group[0]
    if all(array.pad_value is None for array in group):
        return True
    layout = first.library.layout(first.value)
    broadcast = any(layout.strides[axis] == 0 and layout.shape[axis] > 1 for axis in first.follows)
    if first.in_place or (broadcast and 0 not in layout.shape):
        return False
    return all(
        (array.span, array.library.layout(array.value)) == (first.span, layout)
        and array.follows == first.follows
        and tree.bits(array.pad_value) == tree.bits(first.pad_value)
        for array in group[1:]
    )
