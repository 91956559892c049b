"""One captured graph of a function, and the copies that make its replay stand for a call."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from xpuruntime._executor import guests
from xpuruntime._executor.call import Arguments, Array, Call
from xpuruntime._executor.effects import same_bindings
from xpuruntime._executor.inputs import Input, stage
from xpuruntime._executor.options import Options
from xpuruntime._executor.results import Copies, Results
from xpuruntime._executor.storage import Cell, Cells, Tenant, Workspace
from xpuruntime._frameworks.belongings import Belongings
from xpuruntime._frameworks.libraries import TORCH, Span
from xpuruntime._frameworks.streams import Bridge
from xpuruntime._numpy import np
from xpuruntime.errors import CaptureError
from xpuruntime.graph import GraphCapture, Param, Use
from xpuruntime.memory import empty_like, zeros
from xpuruntime.stream import Stream


class Recording:
    """Captures a call without running it."""

    def __init__(self, call: Call, options: Options, space: Workspace, stream: Stream) -> None:
        self._framework_pool = space.framework_pool(stream.device)
        self.graph = GraphCapture(
            None if self._framework_pool is None else self._framework_pool.anchor,
            parallel=options.parallel,
            pool=space.pool,
            device=stream.device,
        )
        self._copy_outputs = options.copy_outputs
        self._guests: list[guests.Copy] = []
        self.tenant = Tenant(self.graph)
        self._params = [(leaf, Param(call.leaves[leaf].value)) for leaf in call.params]
        self._inputs: list[Input] = []
        cells: Cells = {}
        try:
            self._results = self._capture(call, options, stream, cells)
        except BaseException:
            self.graph.close()
            raise

        # What the function reaches by itself, by allocation: static arguments, globals and such.
        self.outside: dict[int, list[Use]] = {}
        for use in self.graph._uses():
            self.outside.setdefault(use.allocation, []).append(use)
        self._returned = {out.cell for out in self._results.outputs if out.cell is not None}
        self._to_copy = self._returned if options.copy_outputs else set()
        self._given_back = {output.argument for output in self._results.outputs}
        self._pointed_at: set[int] = set()
        self._inputs = [copy for copy in self._inputs if self._study(copy)]
        self.written = {copy.leaf: copy for copy in self._inputs if copy.written}
        self._movable = not self.graph._foreign_operations()
        for cell in cells.values():
            self._claim(cell)
        self._lodging = self._lodge(call, space)
        self._idle_bridge: Bridge | None = None

    def require_rebuildable(self, first: Results) -> None:
        """Refuses a result that hides arrays which differ from those of the first call's."""
        self._results.require_same_hidden(first)

    def _lodge(self, call: Call, space: Workspace) -> guests.Lodging | None:
        graph, outputs = self.graph, self._results.guests
        if graph._belongings is None and not call.guests and not outputs:
            return None
        belongings = graph._belongings or Belongings(graph.device)
        belongings.replayed = space.released  # which follows every replay anyway
        graph._own(belongings)
        transparent = belongings.transparent and all(n.kind == "foreign" for n in graph.nodes)
        return guests.Lodging(call.guests, self._guests, outputs, belongings, transparent)

    def _capture(self, call: Call, options: Options, stream: Stream, cells: Cells) -> Results:
        leaves = call.leaves.copy()
        for leaf, param in self._params:
            leaves[leaf] = param
        for group in call.groups:
            if not group[0].in_place:
                self._inputs += stage(group, leaves, stream)
        cells.update((copy.cell.memory._identity(), copy.cell) for copy in self._inputs)
        self._guests = guests.stage((each for each in call.guests if not each.in_place), leaves)
        frozen = _freeze_host_arrays(leaves)
        graph = self.graph
        graph._begin(self._framework_pool, any(each.library is TORCH for each in call.guests))
        with contextlib.ExitStack() as capturing:
            capturing.push(graph)
            graph._stand_in_for(stream)
            if any(0 in each.shape for each in call.shaped):
                zeros(1)  # there may rightly be no work, and a graph cannot be empty
            try:
                with same_bindings(call.fn, leaves):
                    result = call.run(leaves, to_replay=True)
            except (ValueError, BufferError) as error:
                if frozen and re.search("read-?only", str(error)):
                    raise CaptureError(
                        "graphed call: the function writes to a NumPy argument, which a replay "
                        "cannot repeat; pass a Buffer, or write to it outside the function"
                    ) from error
                raise
        return Results(result, call, leaves, options.batch_outputs, cells)

    def _study(self, copy: Input) -> bool:
        """Works out which of an input's bytes the graph writes, and says whether it is needed."""
        uses = self.outside.get(copy.cell.allocation, [])
        exposed = copy.cell.memory._sharing().exposed
        if exposed and not uses:
            return True  # only its address was taken, so a kernel may do anything with it
        start, end = copy.offset, copy.offset + copy.size
        touching = [use for use in uses if _overlap(use, start, end)]
        if not exposed and any(use.hidden for use in touching):
            self._pointed_at.add(copy.leaf)  # by an address from before the call: the original's
        writes = [use for use in touching if use.write]
        copy.written = range(
            max(min((use.start for use in writes), default=end), start) - start,
            min(max((use.end for use in writes), default=start), end) - start,
        )
        return bool(touching) or copy.cell in self._returned

    def _claim(self, cell: Cell) -> None:
        """Makes a cell the graph's own unless the function kept it, and movable if it can be."""
        sharing = cell.memory._sharing()
        if sharing.other_buffers:
            self.outside.setdefault(cell.allocation, [])
            return
        uses = self.outside.pop(cell.allocation, [])
        if self._movable and uses and not sharing.exposed and not any(use.hidden for use in uses):
            self.tenant.add(cell, is_output=cell in self._returned)

    def entangled(self, call: Call) -> list[Array | guests.Guest]:
        """Returns the arguments that a copy cannot stand for, as the function reaches them too."""
        visitors = [g for g in call.guests if not g.in_place and self.reaches(g.leaf, g.span())]
        return [*visitors, *self._entangled_buffers(call)] if call.arrays else [*visitors]

    def reaches(self, leaf: int, span: Span) -> bool:
        """Says whether a framework's array that lies there is entangled as that argument."""
        return self._lodging is not None and self._lodging.reaches(leaf, span)

    def may_reach(self, leaf: int) -> bool:
        """Says whether `reaches` is true of any span."""
        return self._lodging is not None and self._lodging.may_reach(leaf)

    def _entangled_buffers(self, call: Call) -> list[Array]:
        return [
            array
            for array in call.arrays
            if array.leaf in self._pointed_at
            or (array.allocation in self.outside and not array.in_place and self._conflicts(array))
        ]

    def _conflicts(self, array: Array) -> bool:
        return any(
            (use.write or array.leaf in self.written) and _overlap(use, array.start, array.end)
            for use in self.outside[array.allocation]
        )

    def replay(self, call: Arguments, stream: Stream) -> Any:
        """Queues the call's effect on a stream that is not capturing, and returns its result."""
        if call.arrays and not self._to_copy:
            self._rescue_arguments(call, stream)
        leaves = call.leaves
        copies: Copies = []
        # Whatever can run out of memory or refuse a value comes before the effect.
        results = self._results
        placed = results.place(call, stream, self._to_copy, copies) if results.outputs else None
        for leaf, param in self._params:
            param.value = leaves[leaf].value
        if (lodging := self._lodging) is not None:
            if (bridge := self._idle_bridge) is not None and bridge.still_idle(stream):
                lodging.load(leaves, self._copy_outputs)
            else:
                bridge = Bridge(stream, lodging.libraries)
                self._idle_bridge = bridge if bridge.idle else None
                bridge.hand_over()
                lodging.load(leaves, self._copy_outputs)
                bridge.take_back()
        for copy in self._inputs:
            copy.load(leaves[copy.leaf], stream)
        if lodging is None:
            self.graph.replay(stream)
        else:
            lodging.belongings.launch(self.graph._launch, stream)
        for leaf, copy in self.written.items():
            copy.store(leaves[leaf], stream)
        for target, source in copies:
            stream.copy(target, source)
        if placed is None:  # the device need not wait for this
            placed = results.place(call, stream, self._to_copy, copies)
        if lodging is None:
            return results.assemble(placed, call, False)
        assert bridge is not None
        bridge.hand_over()
        try:
            lodging.store(leaves)
            return results.assemble(placed, call, self._copy_outputs)
        finally:
            bridge.take_back()

    def _rescue_arguments(self, call: Arguments, stream: Stream) -> None:
        """Copies arguments that are earlier results, if this replay would mix them with its own."""
        for array in call.arrays:
            if (array.leaf in self.written or array.leaf in self._given_back) and any(
                cell.allocation == array.allocation
                for cell, _, _ in self.tenant.places
                if cell in self._returned
            ):
                call.leaves[array.leaf] = empty_like(array.buffer, stream=stream)
                stream.copy(call.leaves[array.leaf], array.buffer)


def _freeze_host_arrays(leaves: list[Any]) -> bool:
    """Puts read-only copies in place of NumPy arguments, which are keyed by value like numbers."""
    found = [leaf for leaf, value in enumerate(leaves) if isinstance(value, np.ndarray)]
    for leaf in found:
        leaves[leaf] = leaves[leaf].copy("K")
        leaves[leaf].flags.writeable = False
    return bool(found)


def _overlap(use: Use, start: int, end: int) -> bool:
    return max(use.start, start) < min(use.end, end)
