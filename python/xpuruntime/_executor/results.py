"""What a function returned, in a form from which each like call's result can be built."""

from __future__ import annotations

import copy
import math
from collections.abc import Container
from typing import Any

from xpuruntime._executor import guests, tree
from xpuruntime._executor.call import Arguments, Call
from xpuruntime._executor.options import Place
from xpuruntime._executor.storage import ALIGNMENT, Cell, Cells
from xpuruntime._frameworks.libraries import library_of
from xpuruntime._numpy import np
from xpuruntime.buffer import Buffer
from xpuruntime.memory import empty
from xpuruntime.stream import Stream

# Pairs of destination and source.
Copies = list[tuple[Buffer, Buffer]]


class Output:
    """An array among the result's leaves: part of an argument, of a cell, or of both."""

    def __init__(self, buffer: Buffer, cut: bool) -> None:
        self.shape, self.dtype, self.cut = buffer.shape, buffer.dtype, cut
        self.allocation, self.start = buffer._identity()
        self.end = self.start + buffer.nbytes
        self.positions: list[int] = []
        self.argument: int | None = None
        self.argument_offset = 0
        self.cell: Cell | None = None
        self.offset = 0

    def locate(self, buffer: Buffer, call: Call, seen: list[Any]) -> bool:
        """Finds the argument that holds it, and says whether that may not be enough."""
        for array in sorted(call.arrays, key=lambda array: seen[array.leaf] is not buffer):
            allocation, start = seen[array.leaf]._identity()
            end = start + seen[array.leaf].nbytes
            if allocation == self.allocation and start <= self.start and self.end <= end:
                self.argument, self.argument_offset = array.leaf, self.start - start
                return array.pad_value is not None  # it may reach into the padding
        return True

    def within(self, argument: Buffer, shape: tuple[int, ...]) -> Buffer | None:
        """Returns its place in the caller's own array, unless it reaches into the padding."""
        if self.argument_offset + math.prod(shape) * self.dtype.itemsize > argument.nbytes:
            return None
        if shape == argument.shape and self.dtype == argument.dtype:
            return argument
        return argument._window(self.argument_offset, shape, self.dtype)


class Results:
    """The result of a call in which the function saw the leaves `seen`.

    `cells` holds the memory of its arrays; those already there are used again.
    """

    def __init__(
        self,
        result: object,
        call: Call,
        seen: list[Any],
        batch_outputs: tuple[Place, ...] | None,
        cells: Cells,
    ) -> None:
        self._leaves: list[Any] = []
        self._structure = tree.split(result, self._leaves)
        self._params: list[tuple[int, int]] = []
        self._owners: list[int] = []
        self._host_arrays: list[int] = []
        cut = _leaves_to_cut(self._structure, batch_outputs) if call.bucket is not None else ()
        params = {id(seen[leaf]): leaf for leaf in call.params}
        outputs: dict[tuple[int, bool], Output] = {}
        visitors: dict[tuple[int, bool], guests.Output] = {}
        for position, leaf in enumerate(list(self._leaves)):
            if (library := library_of(leaf)) is not None:
                key = id(leaf), position in cut
                if key not in visitors:
                    _check_cut(tuple(leaf.shape), key[1], call)
                    visitors[key] = guests.describe(
                        leaf, library, key[1], call.guests, seen, call.device
                    )
                visitors[key].positions.append(position)
            elif (buffer := tree.as_buffer(leaf)) is not None:
                key = id(buffer), position in cut
                if key not in outputs:
                    outputs[key] = _describe(buffer, position in cut, call, seen, cells)
                outputs[key].positions.append(position)
            elif id(leaf) in params:
                self._params.append((position, params[id(leaf)]))
            elif leaf is not None and leaf is getattr(call.fn, "__self__", None):
                self._owners.append(position)  # kept as a constant, it would never be collected
            else:
                if isinstance(leaf, np.ndarray):
                    self._host_arrays.append(position)
                self._leaves[position] = _constant(leaf, seen)
                continue
            self._leaves[position] = None
        self.outputs = list(outputs.values())
        self.guests = list(visitors.values())

    def require_same_hidden(self, other: Results) -> None:
        """Arrays inside an ordinary object may be returned only if they are no call's own."""
        lasting = {id(array) for leaf in other._leaves for array in tree.hidden_arrays(leaf)}
        for leaf in self._leaves:
            if any(id(array) not in lasting for array in tree.hidden_arrays(leaf)):
                raise _cannot_rebuild(leaf)

    def place(
        self, call: Arguments, stream: Stream, to_copy: Container[Cell], copies: Copies
    ) -> list[Any]:
        """Returns leaves for `assemble`, and adds to `copies` those that fill in new Buffers."""
        leaves = self._leaves.copy()
        pending: dict[Cell, list[tuple[Output, tuple[int, ...]]]] = {}
        placed: list[tuple[Output, Buffer]] = []
        for output in self.outputs:
            shape = (call.rows or 0, *output.shape[1:]) if output.cut else output.shape
            if output.argument is not None:
                view = output.within(call.leaves[output.argument], shape)
                if view is not None:
                    placed.append((output, view))
                    continue
            cell = output.cell
            assert cell is not None
            if cell in to_copy:
                pending.setdefault(cell, []).append((output, shape))
            else:
                placed.append((output, cell.memory._window(output.offset, shape, output.dtype)))
        for cell, parts in pending.items():
            placed += _copy_out(cell.memory, parts, stream, copies)
        for output, array in placed:
            for position in output.positions:
                leaves[position] = array
        for position, leaf in self._params:
            leaves[position] = call.leaves[leaf]
        for position in self._owners:
            leaves[position] = getattr(call.fn, "__self__", None)
        for position in self._host_arrays:
            leaves[position] = copy.copy(leaves[position])
        return leaves

    def assemble(self, leaves: list[Any], call: Arguments, copy_guests: bool) -> Any:
        """Returns a call's result, once its work is queued."""
        for output in self.guests:
            array = output.build(call.leaves, call.rows, copy_guests)
            for position in output.positions:
                leaves[position] = array
        return tree.join(self._structure, iter(leaves))


def _check_cut(shape: tuple[int, ...], cut: bool, call: Call) -> None:
    if cut and shape[:1] != (call.bucket,):
        raise ValueError(
            f"graphed call: an output of shape {shape} cannot be cut back from the "
            f"bucket's {call.bucket} rows; list only the batched outputs in batch_outputs"
        )


def _describe(buffer: Buffer, cut: bool, call: Call, seen: list[Any], cells: Cells) -> Output:
    _check_cut(buffer.shape, cut, call)
    output = Output(buffer, cut)
    if output.locate(buffer, call, seen):
        whole = buffer._whole()
        output.cell = cells.setdefault(whole._identity(), Cell(whole))
        output.offset = output.start - whole._identity()[1]
    return output


def _constant(leaf: object, seen: list[Any]) -> object:
    attributes = getattr(leaf, "__dict__", {}).values()
    has_arrays = any(isinstance(each, Buffer) or library_of(each) for each in attributes)
    if has_arrays and not any(leaf is s for s in seen):
        raise _cannot_rebuild(leaf)
    return leaf


def _cannot_rebuild(leaf: object) -> TypeError:
    return TypeError(
        f"graphed call: cannot rebuild a {type(leaf).__qualname__} around each call's "
        "arrays; return them in a tuple, list, dict or dataclass"
    )


def _copy_out(
    memory: Buffer, parts: list[tuple[Output, tuple[int, ...]]], stream: Stream, copies: Copies
) -> list[tuple[Output, Buffer]]:
    """Makes new arrays for outputs of one allocation, which overlap as those do."""
    if len(parts) == 1:
        output, shape = parts[0]
        made = empty(shape, output.dtype, kind=memory.kind, stream=stream)
        copies.append((made, memory._window(output.offset, shape, output.dtype)))
        return [(output, made)]
    start = min(output.offset for output, _ in parts)
    end = max(output.offset + output.end - output.start for output, _ in parts)
    origin = start - start % ALIGNMENT  # so that each stays as aligned as it was
    made = empty(end - origin, "uint8", kind=memory.kind, stream=stream)
    copies.append((made[start - origin :], memory[start:end]))
    return [(o, made._window(o.offset - origin, shape, o.dtype)) for o, shape in parts]


def _leaves_to_cut(structure: tree.Structure, places: tuple[Place, ...] | None) -> Container[int]:
    """Returns the positions of the leaves under the listed items of a result."""
    if places is None:
        return range(tree.count(structure))
    items = tree.items(structure)
    cut: set[int] = set()
    for place in places:
        found = [leaves for names, leaves in items if place in names]
        if not found:
            raise ValueError(
                f"graphed call: batch_outputs lists {place!r}, but the result's items are "
                f"{[names[-1] for names, _ in items]}"
            )
        cut.update(found[0])
    return cut
