"""An executor's graphs, and the choice between capturing, replaying and calling."""

from __future__ import annotations

import contextlib
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from xpuruntime import _interrupts
from xpuruntime._executor import guests
from xpuruntime._executor.call import Arguments, Call
from xpuruntime._executor.inputs import stage
from xpuruntime._executor.options import Options, Roles
from xpuruntime._executor.recording import Recording
from xpuruntime._executor.results import Copies, Results
from xpuruntime._executor.shortcut import Shortcut, outline
from xpuruntime._executor.storage import Cell, Cells, Workspace
from xpuruntime._frameworks.libraries import HostWork
from xpuruntime._frameworks.streams import Bridge
from xpuruntime.device import Device, current_stream
from xpuruntime.errors import CaptureError
from xpuruntime.stream import Stream

# Many outlines may lead to one graph, as arrays of any strides do.
_MAX_SHORTCUTS = 1024


class Cache:
    """It holds no reference to the function, which may be a method of the cache's owner."""

    def __init__(self, options: Options, roles: Roles) -> None:
        self._options, self._roles = options, roles
        self._lock = _interrupts.RLock()  # guards everything below, and the workspaces' memory
        self._in_function = False
        self._on_host: set[Device] = set()  # where the function turned out to need the host
        self._workspaces: dict[Device, Workspace] = {}
        self.recordings: OrderedDict[Hashable, tuple[Recording, Workspace]] = OrderedDict()
        self._shortcuts: dict[Hashable, Shortcut] = {}  # only to what `recordings` holds
        self.capture_count = 0
        self.replay_count = 0

    def reset(self) -> None:
        with self._lock:
            self._shortcuts.clear()
            self.recordings.clear()
            self._workspaces.clear()
            self._on_host.clear()
            self.capture_count = self.replay_count = 0

    def call(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], asked: bool
    ) -> Any:
        """Has the effect of calling `fn` once. `asked` says that the call came from `.capture`."""
        stream, leaves, keywords = current_stream(), [*args], None
        if kwargs:
            keywords = tuple(self._roles.arrange(kwargs))
            leaves += [kwargs[name] for _, name in keywords]
        looks = outline(leaves, keywords, stream._device)
        if looks is not None and not stream.is_capturing:
            with self._lock:
                way = self._shortcuts.get(looks)
                if way is not None and not self._in_function and way.fits(leaves):
                    flat = Arguments(fn, leaves, way.rows)
                    result = self._replay(flat, stream, way.recording, way.space)
                    with contextlib.suppress(KeyError):  # a destructor may have called `reset`
                        self.recordings.move_to_end(way.key)
                    return result

        call = Call(fn, args, kwargs, self._options, self._roles, stream.device)
        graph_only = self._options.mode == "graph_only"
        if call.oversized:
            if graph_only:
                raise CaptureError(
                    f"graphed call: no bucket holds {call.rows} rows, and the mode is "
                    '"graph_only"; add a larger bucket, or split the batch'
                )
            return self._run(call, stream, record=False) if call.guests else fn(*args, **kwargs)

        capturing = stream.is_capturing
        if capturing and asked:
            raise CaptureError(
                "GraphExecutor.capture: the current stream is capturing, so the function cannot "
                "run first; call .capture before the capture begins"
            )
        with self._lock:
            found = self._find(call)
            if found is None and graph_only and not asked and not self._in_function:
                raise CaptureError(
                    'graphed call: the mode is "graph_only" and no graph fits these arguments; '
                    "call .capture first with ones of the same shapes, dtypes, overlap and values"
                )
            if self._in_function:  # the function called itself
                return self._run(call, stream, record=False)
            if not capturing:
                if found is None:
                    return self._first(call, stream)
                if looks is not None and call.ordinary:
                    if len(self._shortcuts) >= _MAX_SHORTCUTS:
                        self._shortcuts.clear()
                    self._shortcuts[looks] = Shortcut(call, *found)
                return self._replay(call, stream, *found)
        # The outer graph must own its memory and Params, so the function is recorded into it.
        return self._run(call, stream, record=False)

    def _find(self, call: Call) -> tuple[Recording, Workspace] | None:
        while (found := self.recordings.get(call.key)) is not None:
            self.recordings.move_to_end(call.key)
            entangled = found[0].entangled(call)
            if not entangled:
                break
            call.use_in_place(entangled)
        return found

    def _replay(
        self, call: Arguments, stream: Stream, recording: Recording, space: Workspace
    ) -> Any:
        space.acquire(stream)
        try:
            result = recording.replay(call, stream)
        finally:
            space.release(stream)
        self.replay_count += 1
        return result

    def _first(self, call: Call, stream: Stream) -> Any:
        self._in_function = True
        try:
            return self._run(call, stream, record=stream.device not in self._on_host)
        finally:
            self._in_function = False

    def _run(self, call: Call, stream: Stream, record: bool) -> Any:
        """Calls the function on the caller's own arrays, but for padded copies of the batch."""
        leaves = call.leaves.copy()
        padded = [
            copy
            for group in call.groups
            if group[0].shape != group[0].buffer.shape
            for copy in stage(group, leaves, stream)
        ]
        for copy in padded:
            copy.load(call.leaves[copy.leaf], stream)
        bridge = None
        if call.guests and not stream.is_capturing:
            bridge = Bridge(stream, {guest.library for guest in call.guests})
            bridge.hand_over()
        visitors = guests.stage((g for g in call.guests if g.shape != tuple(g.array.shape)), leaves)
        for visitor in visitors:
            visitor.load(call.leaves[visitor.leaf])
        cells: Cells = {}
        to_copy: list[Cell] = []
        try:
            with contextlib.nullcontext() if bridge is None else bridge.shared():
                result = call.run(leaves, to_replay=record)
            results = Results(result, call, leaves, self._options.batch_outputs, cells)
            recording = self._try_to_record(call, stream, results) if record else None
            if recording is not None:
                padded = [copy for copy in padded if copy.leaf in recording.written]
                if self._options.copy_outputs:
                    to_copy = [c for c in cells.values() if c.allocation in recording.outside]
        finally:
            for copy in padded:
                copy.store(call.leaves[copy.leaf], stream)
            for visitor in visitors:
                visitor.store(call.leaves[visitor.leaf])
        # A framework's result may be the function's own state, or made on a stream not its own.
        copy_guests = bool(results.guests) and (
            (recording is not None and self._options.copy_outputs)
            or (bridge is not None and bool(bridge.apart))
        )
        if call.bucket is not None or to_copy or copy_guests:
            copies: Copies = []
            placed = results.place(call, stream, to_copy, copies)
            for target, source in copies:
                stream.copy(target, source)
            result = results.assemble(placed, call, copy_guests)
        if bridge is not None:
            bridge.take_back()
        return result

    def _try_to_record(self, call: Call, stream: Stream, first: Results) -> Recording | None:
        """On the CPU device, where PyTorch can only work at once, calls go on without a graph."""
        try:
            return self._record(call, stream, first)
        except HostWork as refusal:
            if stream.device.kind != "cpu" or self._options.mode == "graph_only":
                raise
            self._on_host.add(stream.device)
            warnings.warn(
                f"graphed call: every call will run the function itself, after this: {refusal}",
                RuntimeWarning,
                stacklevel=6,
            )
            return None

    def _record(self, call: Call, stream: Stream, first: Results) -> Recording:
        space = self._workspaces.get(stream.device) or Workspace(stream)
        recording = Recording(call, self._options, space, stream)
        recording.require_rebuildable(first)
        self._shortcuts.clear()
        self._workspaces[stream.device] = space
        self.recordings[call.key] = recording, space
        self.capture_count += 1
        while len(self.recordings) > self._options.max_graphs:
            self.recordings.popitem(last=False)
        # The function may hold on to a result that was not copied, and with it to a slab.
        space.abandon(recording.outside)
        tenants = [each.tenant for each, owner in self.recordings.values() if owner is space]
        try:
            space.house(tenants, stream)
        except BaseException:
            self.recordings.clear()  # an interrupt may have caught a graph halfway through its move
            raise
        if self._find(call) is None:
            self._record(call, stream, first)  # again, with the entangled arguments in place
        return recording
