"""Runs code inside a capture that stands in for a call's stream."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from xpuruntime._executor.call import Call
from xpuruntime._executor.reach import Reach
from xpuruntime._executor.storage import Workspace
from xpuruntime._frameworks import waits
from xpuruntime._frameworks.library import Library
from xpuruntime._frameworks.outline import Outline
from xpuruntime._frameworks.registry import loaded
from xpuruntime._frameworks.session import Graphed
from xpuruntime._state.observer import Observer
from xpuruntime.errors import CaptureError
from xpuruntime.graph import GraphCapture
from xpuruntime.memory import zeros
from xpuruntime.stream import Stream

_WAITS = ("wait", "wait_event", "wait_stream", "streamWaitEvent")


class Capture:
    """`copies` are the blocks that the graph takes the call's arguments from. `carried` is shared
    with the captures of the call's other passes. With a `plan`, the graph has branches."""

    def __init__(
        self,
        call: Call,
        space: Workspace,
        observer: Observer,
        copies: list[tuple[Library, Any]],
        carried: dict[str, Any],
        plan: Outline | None,
    ) -> None:
        self.call, self._pool, self._observer = call, space.framework_pool(), observer
        self.space = space
        self.graph = GraphCapture(
            None if self._pool is None else self._pool.origin_stream,
            parallel=bool(call.options.parallel) or plan is not None,
            pool=space.pool,
            device=call.device,
        )
        lesson = observer.lesson()
        self.outline = Outline()
        self.graphed = Graphed(
            observer.frameworks(),
            lambda: [*observer.arrays(), *copies],
            not (lesson.calls_unknown_code or lesson.forks),
            carried,
            None if call.options.parallel is False else self.outline,
            plan if plan is not None and plan.depth < plan.size else None,
            [],
        )

    @functools.cached_property
    def reach(self) -> Reach:
        """Of the graph, once it has been captured."""
        return Reach(self.graph)

    def run(self, fn: Callable[..., Any], args: Any, kwargs: Any, may_be_empty: bool) -> Any:
        call, graph, observer = self.call, self.graph, self._observer
        by_handle = _reaches_by_handle(observer, call.stream)
        with contextlib.ExitStack() as capturing:
            if call.device.kind == "cuda" and loaded():
                capturing.enter_context(waits.blocked())
            graph._begin(self._pool, self.graphed)
            capturing.push(graph)
            session = graph._session
            graph._stand_in_for(call.stream, by_handle)
            if session is not None:
                capturing.callback(session.join, finished=False)
            try:
                result = observer.run(fn, args, kwargs, capturing=True)
            except RuntimeError as error:
                if session and session.refusal and not isinstance(error, CaptureError):
                    raise session.refusal from error  # TorchScript keeps nothing of it
                raise
            if refusal := observer.refusal or (session and session.refusal):
                raise refusal  # the function caught it, and so went another way than a plain call
            if session is not None:
                session.join(finished=True)
            if self.outline.joins and any(map(observer.names, _WAITS)):  # which leave no node
                self.outline.depth = self.outline.size
            if may_be_empty and not graph._foreign_operations():
                zeros(1)  # a graph cannot be
        if _reaches_by_handle(observer, call.stream) != by_handle:
            raise CaptureError(
                "graphed call: it has begun to give addresses to C code; call .reset() after that"
            )
        return result


def _reaches_by_handle(observer: Observer, stream: Stream) -> bool:
    """Says whether another library may queue work on the caller's stream, by a handle it kept."""
    lesson = observer.lesson()
    if stream.device.kind != "cuda" or not lesson.gives_out_addresses:
        return False
    if stream is stream.device.default_stream and not lesson.gives_out_stream:
        raise CaptureError(
            "graphed call: C code is given addresses but no stream, and its work on the default "
            "stream cannot be captured; give it xr.current_stream().handle inside the function"
        )
    return stream is not stream.device.default_stream
