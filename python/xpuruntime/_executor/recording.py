"""One captured graph of a function, and the copies that make its replay stand for a call."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xpuruntime import _go
from xpuruntime._executor import tree
from xpuruntime._executor.call import Call, Handed, changes_argument
from xpuruntime._executor.capture import Capture
from xpuruntime._executor.inputs import Input, loader, stage
from xpuruntime._executor.reach import Use
from xpuruntime._executor.results import Results
from xpuruntime._executor.storage import Block, SlabLayout, Workspace
from xpuruntime._frameworks.buffers import BUFFERS
from xpuruntime._frameworks.library import Framework, Span, Spans, spans_of
from xpuruntime._frameworks.outline import Outline
from xpuruntime._frameworks.streams import Bridge
from xpuruntime._state.observer import Observer
from xpuruntime.errors import CaptureError
from xpuruntime.graph import GraphCapture, Param
from xpuruntime.kernel import modules_built
from xpuruntime.stream import Stream

if TYPE_CHECKING:
    from xpuruntime._executor.training.attempt import Autograd, Training

# What `replay` returns, having done nothing, if the graph is not the one for the call's values.
UNFIT: Any = object()


class Recording:
    """Captures a call without running it. Given an earlier one's `outlines`, it has branches."""

    def __init__(
        self,
        call: Call,
        space: Workspace,
        observer: Observer,
        autograd: Autograd | None,
        plans: Sequence[Outline],
    ) -> None:
        self.space, self._plans = space, iter(plans)
        self.outlines: list[Outline] = []
        self._carried: dict[str, Any] = {}
        self.inputs: list[Input] = []
        self._params = [(leaf, Param(call.leaves[leaf]._value)) for leaf in call.params()]
        self.training: Training | None = None
        self.graphs: list[GraphCapture] = []  # its own, and then those of its backward passes
        self._captures: list[Capture] = []  # of those, until they have been studied
        try:
            self._capture(call, observer, autograd)
            self._study(call, observer, autograd.gradients if autograd else [])
        except BaseException:
            for graph in self.graphs:
                graph.close()
            raise
        self.guards = observer.guards(self.results.wanted)
        self.results.wanted, self._carried, self._captures = [], {}, []
        if self.training is not None and self.training.plan is not None:
            self.training.plan.guards = self.guards
        self._idle_bridge: Bridge | None = None

    def _new_capture(self, call: Call, observer: Observer) -> Capture:
        copies = [(each.library, each.block.memory) for each in self.inputs]
        plan = next(self._plans, None)
        capture = Capture(call, self.space, observer, copies, self._carried, plan)
        self.graphs.append(capture.graph)
        self._captures.append(capture)
        self.outlines.append(capture.outline)
        return capture

    def _capture(self, call: Call, observer: Observer, autograd: Autograd | None) -> None:
        leaves, stream = call.leaves.copy(), call.stream
        for array in call.arrays:
            array.library.check(array.value, call.device, is_result=False)
        for leaf, param in self._params:
            leaves[leaf] = param
        for group in call.groups:
            if not group[0].in_place:
                self.inputs += stage(group, leaves)
        bridge = Bridge(stream, call.frameworks())
        bridge.hand_over()
        for copy in self.inputs:
            if copy.library is not BUFFERS:  # a test of a tensor's values is made for real
                copy.load(call.leaves[copy.leaf])
        bridge.take_back()
        frozen = _freeze_host_arrays(leaves)
        if autograd is not None:
            autograd.prepare(leaves)
        args, kwargs, containers = call.arguments(leaves)
        handed, param_changes, built = Handed(args, kwargs), Param._changes(), modules_built()
        capture = self._new_capture(call, observer)
        self.graph = graph = capture.graph
        try:
            result = capture.run(call.fn, args, kwargs, any(0 in a.shape for a in call.arrays))
        except (ValueError, BufferError) as error:
            if frozen and re.search("read-?only", str(error)):
                raise changes_argument() from error
            raise
        if handed.changed():
            raise changes_argument()
        copies = [*call.copied_containers(containers), *(leaves[copy.leaf] for copy in self.inputs)]
        if any(map(observer.took_id_of, copies)):
            raise CaptureError(
                "graphed call: it may take the id of a container or an array among its arguments, "
                "which is another in each call; pass what it looks up by that"
            )
        if Param._changes() != param_changes:
            raise CaptureError(
                "graphed call: it changes a Param's value, and a replay has one value for all its "
                "kernels; pass them plain numbers, or set the Param outside the function"
            )
        self.reach = capture.reach
        if self.reach.variables and modules_built() != built:
            raise CaptureError(
                "graphed call: it makes a module, whose variables a replay would not reset; "
                "make that outside the function"
            )
        self._read_params = [(leaf, tree.bits(p._value)) for leaf, p in self._params if p._uses]
        if (keepalive := graph._keepalive) is not None and keepalive.conditions:
            keepalive.kept += [leaves[copy.leaf] for copy in self.inputs]  # which those refer to
        self.results = Results(result, call, given := [*leaves, *containers], self.inputs, observer)
        if autograd is not None:
            another = functools.partial(self._new_capture, call, observer)
            self.training = autograd.study(capture, given, result, self.results, another)
        self.results.arrays = []
        copied, returned = [copy.block for copy in self.inputs], self.results.blocks
        if call.device.kind == "cpu":
            arrays = [*(each.span for each in call.arrays), *(block.span for block in copied)]
            for each in self._captures:  # a backward pass uses what the forward one made
                arrays += each.graphed.on_host
                each.reach.refuse_host_arrays(observer, arrays)
        if call.options.copy_outputs or call.bucket or self.training:
            copied += returned
        state = Spans(spans_of(observer.arrays()))
        self.reach.refuse_addresses(copied, returned, self.results.values(), state)

    def _study(self, call: Call, observer: Observer, gradients: list[Span]) -> None:
        """Works out what the graph reads and writes, of its own blocks and of the program's."""
        graph, uses = self.graph, [use for each in self._captures for use in each.reach.uses]
        self.slab_layout = SlabLayout(graph)
        self.keepalive = keepalive = graph._keepalive
        self.frameworks = call.frameworks() | {
            each.library for each in self.results.outputs if isinstance(each.library, Framework)
        }
        state, opaque = spans_of(observer.arrays()) + gradients, bool(graph._foreign_operations())
        self._state = frozenset(span for span in state if span[0] != span[1])
        self.state_bytes = sum(end - start for start, end in self._state)
        self.transparent, self._changed, self._earlier = False, Spans(), Spans(state)
        self._state_uses = [use for use in uses if self._earlier.overlap(use.span)]
        if keepalive is not None:
            self.frameworks |= keepalive.frameworks
            only_foreign = all(node.kind == "foreign" for node in graph.nodes)
            self.transparent = keepalive.transparent and only_foreign
            opaque = not keepalive.transparent
            if keepalive.conditions and not self.transparent:
                raise CaptureError(
                    "capture: a tensor's value is tested on the host, beside work that may write "
                    "it unseen; keep the test on the GPU"
                )
            uses += [Use(s, opaque or s in keepalive.written, False) for s in keepalive.memory]
            self._changed = Spans(keepalive.changed)
            self._earlier = Spans([*state, *keepalive.memory])
        for each in filter(None, (each._keepalive for each in self.graphs)):
            if each is not keepalive:
                self.transparent &= each.transparent
                uses += [Use(span, span in each.written, False) for span in each.memory]
            # The guards find these before each replay, so the graph need not keep them from going.
            each.leave_to_caller(Spans(state))
            each.replayed = self.space.released  # which follows every replay anyway
        # An address in an integer, or in a kernel that is not PyTorch's, may be any array's.
        exposed = [each for each in observer.arrays() if each[0] is not BUFFERS]
        if not self.transparent:
            uses += [Use(span, True, False) for span in (state if opaque else spans_of(exposed))]

        self._pointed_at: set[int] = set()
        self._in_reach: set[int] = set()  # of a table of pointers, once their address is read
        self.returned = {out.block for out in self.results.outputs if out.block is not None}
        self._given_back = {out.given for out in self.results.outputs}
        blocks = dict.fromkeys([*(copy.block for copy in self.inputs), *self.results.blocks])
        for block in blocks:
            block.forget_views()
        self.inputs = [copy for copy in self.inputs if self._study_input(copy, uses)]
        self._load_inputs = loader(self.inputs)
        self.written = {copy.leaf: copy for copy in self.inputs if copy.written}
        claimed = [block for block in blocks if self._claim(block, uses)]
        own = Spans(block.span for block in claimed)
        if call.options.copy_outputs:
            for block in set(claimed).intersection(self.results.blocks):
                block.move_to(block.library.borrow(block.memory, keepalive))
        outside = [use for use in uses if not own.overlap(use.span)]
        outside += [
            Use(block.span, False, False) for block in blocks if not own.overlap(block.span)
        ]
        self.returns_state = any(
            out.is_state or (out.given is None and not own.overlap(out.span))
            for out in self.results.outputs
        )
        self.touches = Spans(use.span for use in outside)
        self.writes = Spans(use.span for use in outside if use.write)

    def _study_input(self, copy: Input, uses: list[Use]) -> bool:
        """Works out which of an input's bytes the graph writes, and says whether it is needed."""
        start, end = span = copy.span()
        copy.changed = self._changed.overlap(span)
        _, exposed = copy.library.sharing(copy.block.memory)
        if exposed and not self.transparent:
            return True  # its address was taken, so a kernel may do anything with it
        touching = [use for use in uses if Spans([use.span]).overlap(span)]
        if not exposed and any(use.hidden for use in touching):
            self._pointed_at.add(copy.leaf)  # by an address from before the call: the original's
        if self.reach.later_tables and touching and not exposed:  # so it is a Buffer
            self._in_reach.add(copy.leaf)
        writes = [use.span for use in touching if use.write]
        copy.written = range(
            max(min((first for first, _ in writes), default=end), start) - start,
            min(max((last for _, last in writes), default=start), end) - start,
        )
        tested = self.keepalive is not None and bool(self.keepalive.conditions)
        return bool(touching) or tested or copy.block in self.returned

    def _claim(self, block: Block, uses: list[Use]) -> bool:
        """Says whether a block is the graph's alone, and lets it move if it can."""
        others, exposed = block.library.sharing(block.memory)
        others |= block in self.results.blocks and self._earlier.overlap(block.span)
        if not (others or exposed or self.graph._foreign_operations() or self.training):
            touching = [use for use in uses if Spans([use.span]).overlap(block.span)]
            if touching and not any(use.hidden for use in touching):
                self.slab_layout.add(block, is_output=block in self.returned)
        return not others

    def digest(self) -> list[object]:
        """Returns what is the same for two captures that did the same."""
        return [*(each._digest() for each in self.graphs), self._state_uses, self.results.digest()]

    def disentangle(self, call: Call) -> bool:
        """Has a call use in place the arguments that a copy cannot stand for, as the function
        reaches them too. It says whether there were any."""
        if call.containers and call.keep_containers(self.guards.among(call.containers)):
            return True
        entangled = [
            array
            for array in call.arrays
            if not array.in_place
            and (
                (self.touches if array.leaf in self.written else self.writes).overlap(array.span)
                or array.leaf in self._pointed_at
                or (array.leaf in self._in_reach and _go.buffer_addressed(array.value._id))
                or array.span in self._state  # which `is` could tell from a copy
            )
        ]
        if entangled:
            call.use_in_place(entangled)
        return bool(entangled)

    def bridge(self, stream: Stream) -> Bridge:
        if (bridge := self._idle_bridge) is None or not bridge.still_idle(stream):
            bridge = Bridge(stream, self.frameworks)
            self._idle_bridge = bridge if bridge.idle else None
        return bridge

    def load(self, leaves: list[Any], bridge: Bridge) -> bool:
        """Copies a call's arguments in, and says whether the graph is the one for their values."""
        for leaf, value in self._read_params:  # by Python, which built it into the graph
            if tree.bits(leaves[leaf]._value) != value:
                return False
        for leaf, param in self._params:
            param.value = leaves[leaf]._value
        bridge.hand_over()
        self._load_inputs(leaves)
        return self.fits_values()

    def fits_values(self) -> bool:
        return self.keepalive is None or all(test() for test in self.keepalive.conditions)

    def launch(self, stream: Stream, bridge: Bridge) -> None:
        bridge.take_back()
        if self.keepalive is None:
            self.graph._launch_timed(stream)
        else:
            self.keepalive.launch(self.graph._launch_timed, stream)
        bridge.hand_over()

    def replay(self, call: Call, wanted: Sequence[Any]) -> Any:
        """Queues the call's effect on a stream that is not capturing, and returns its result."""
        leaves, stream, copied = call.leaves, call.stream, call.options.copy_outputs
        bridge, complete, launched = self.bridge(stream), None, False
        copied = copied or (self.training is not None and self.training.plan is not None)
        try:
            self.space.acquire(stream)
            if not copied:
                leaves = self._without_earlier_results(call, bridge)
            if not self.load(leaves, bridge):
                return UNFIT
            given = [*leaves, *call.containers, *wanted]
            if self.training is not None and not (complete := self.training.begin(call, given)):
                return UNFIT
            self.launch(stream, bridge)
            launched = True
            for leaf, copy in self.written.items():
                copy.store(leaves[leaf])
            lengths = call.lengths if call.padded else None
            try:
                return self.results.build(given, lengths, copied, complete)
            except Exception as error:
                if not self.space.made_room_for(error):
                    raise
            return self.results.build(given, lengths, copied, complete)
        finally:
            bridge.take_back()
            self.space.release(stream)
            if launched and self.reach.events:
                self.space.postpone_events(self.graph)

    def _without_earlier_results(self, call: Call, bridge: Bridge) -> list[Any]:
        """Copies arguments that are earlier results, if this replay would mix them with its own."""
        leaves = call.leaves.copy()
        for array in call.arrays:
            needed = array.leaf in self.written or array.leaf in self._given_back
            returned = (block.span for block in self.returned)  # which move as slabs grow
            if needed and not array.in_place and Spans(returned).overlap(array.span):
                bridge.hand_over()
                leaves[array.leaf] = array.library.clone(array.value)
        return leaves


def _freeze_host_arrays(leaves: list[Any]) -> bool:
    """Puts read-only copies in place of NumPy arguments, which are keyed by value like numbers."""
    found = [leaf for leaf, value in enumerate(leaves) if tree.is_host_array(type(value))]
    for leaf in found:
        leaves[leaf] = leaves[leaf].copy("K")
        leaves[leaf].flags.writeable = False
    return bool(found)
