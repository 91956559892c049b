"""One pass of a Pipeline. Go says which step is next, and this makes the Python calls."""

from __future__ import annotations

import array
import collections
import contextlib
import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xpuruntime import _core, _go
from xpuruntime._dtypes import ItemType, array_type_id
from xpuruntime._frameworks.tasks import Caller, Usage
from xpuruntime.errors import ForkError
from xpuruntime.stream import Stream

if TYPE_CHECKING:
    from xpuruntime._pipeline.arrays import Arrays, Upload
    from xpuruntime._pipeline.nest import Nest
    from xpuruntime._pipeline.stage import Stage
    from xpuruntime.buffer import Buffer

FEED, STAGES, RESULT, END = range(4)


class _Form(NamedTuple):
    """All of a batch but the contents of its arrays."""

    nest: Nest[Any]
    item_types: list[ItemType]


def _form(nest: Nest[Any], arrays: Sequence[Any]) -> _Form:
    return _Form(nest, [_core.resolve_item_type(each.dtype) for each in arrays])


def _locate(error: BaseException, place: str) -> None:
    """Makes an exception say where it arose, and leaves its type as it is."""
    if len(error.args) == 1 and isinstance(error.args[0], str) and str(error) == error.args[0]:
        error.args = (f"{error} ({place})",)
    if place not in str(error):
        error.__dict__.setdefault("__notes__", []).append(place)


class Run(_core.Handle):
    """The batches in flight. A failure is kept until the results before it have been taken."""

    def __init__(
        self,
        op: str,
        stages: Sequence[Stage],
        arrays: Arrays,
        depth: int,
        after: Stream,
        read_ahead: bool,
        timeout: float | None,
    ) -> None:
        self._op, self._stages, self._arrays, self._timeout = op, stages, arrays, timeout
        self._uploading: collections.deque[tuple[_Form, list[Upload]]] = collections.deque()
        self._staged: collections.deque[_Form] = collections.deque()
        self._failure: Exception | None = None
        self._shares = arrays.framework is not None  # the stages use arrays that the caller has
        # A framework does not say what its work touches, so only one stream keeps that in order.
        stream_count = 1 if arrays.framework else len(stages)
        run = _go.start_pipeline(after._id, stream_count, depth, read_ahead)
        self._adopt(run, after.device)
        ids = _go.pipeline_streams(run) or ()
        self._streams = [Stream._from_id(stream_id, after.device) for stream_id in ids]

    def next(self, can_feed: bool = True) -> int:
        """Returns the next step."""
        self._batch, self._step = divmod(_go.next_pipeline_step(self._id, can_feed), 4)
        self._place = "the input" if self._step == FEED else "the upload"
        self._hint = ""
        return self._step

    def perform(self, take: Callable[[], object]) -> list[Any]:
        """Takes that step, and returns its result if it has one. `take` gives the next batch."""
        try:
            if self._step == RESULT:
                return [self._result()]
            if self._step == STAGES:
                self._run_stages()
            else:
                self._feed(take)
        except Exception as error:
            self.fail(error)
        return []

    def fail(self, error: Exception) -> None:
        place = f"in {self._place} of a Pipeline, at batch {self._batch}{self._hint}"
        waiting = f"waiting for batch {self._batch} of a Pipeline"
        _locate(error, waiting if self._step == RESULT else place)
        self._failure = error
        _go.fail_pipeline_step(self._id)

    def _feed(self, take: Callable[[], object]) -> None:
        try:
            self._upload(take())
        except (StopIteration, StopAsyncIteration):
            _go.end_pipeline_input(self._id)

    def _upload(self, batch: object) -> None:
        nest = self._arrays.inputs(batch)
        uploads = nest.release()
        arrays = [upload.values for upload in uploads]
        layouts = [
            {
                "ItemType": array_type_id(item.dtype),
                "Data": item.__array_interface__["data"][0],
                "Shape": item.shape,
                "Strides": item.strides,
            }
            for item in arrays
        ]
        self._uploading.append((_form(nest, arrays), uploads))
        text = array.array("B", json.dumps(layouts).encode())
        _go.feed_pipeline(self._id, *text.buffer_info(), op=self._op, timeout=self._timeout)

    def _run_stages(self) -> None:
        """Waits for a batch's upload, and queues its stages and its download."""
        form, uploads = self._uploading[0]
        value: Any = self._receive(_go.pipeline_inputs, form)[0]
        self._uploading.popleft()
        first = self._streams[0]  # which the others follow
        caller = Caller(first)
        caller.lead(first)
        usage = (
            None if self._shares else Usage(caller, self._streams, *(s.fn for s in self._stages))
        )
        try:
            for index, stage in enumerate(self._stages):
                with caller.on(self._streams[min(index, len(self._streams) - 1)]):
                    if index == 0:
                        value = [u.finish(b) for u, b in zip(uploads, value, strict=True)]
                        value = form.nest.fill(value)
                    self._place = f"stage {index}, {stage.name},"
                    value = self._pass(self._call(stage, value), index == len(self._stages) - 1)
        finally:
            value = None  # a traceback keeps this frame
            self._shares = usage is None or (usage.may_share() and not _core.is_unordered())
            # The caller may change or drop them. The next batch follows it, and so all stages.
            for stream in self._streams if self._shares else ():
                caller.follow(stream)

    def _call(self, stage: Stage, value: object) -> object:
        try:
            return stage(value)
        except Exception:
            self._hint = stage.hint(value)
            raise
        finally:
            del value

    def _pass(self, value: object, is_last: bool) -> object:
        """Ends the current stage, and returns what the next one takes."""
        if self._arrays.framework and not is_last:
            return self._arrays.for_next_stage(value)
        nest = self._arrays.outputs(value, is_last)
        outputs = nest.release()
        ids = array.array("q", [output._id for output in outputs])
        _go.pass_pipeline_stage(self._id, *ids.buffer_info(), op=self._op, timeout=self._timeout)
        if not is_last:
            return nest.fill(outputs)
        self._staged.append(_form(nest, outputs))
        return None

    def _receive(self, wait: Callable[..., object], form: _Form) -> tuple[list[Buffer], object]:
        ids = array.array("q", bytes(8 * len(form.item_types)))
        status = wait(self._id, *ids.buffer_info(), op=self._op, timeout=self._timeout)
        pairs = zip(ids, form.item_types, strict=True)
        return [_core.adopt_buffer(i, self._device, item) for i, item in pairs], status

    def _result(self) -> Any:
        """Waits for the oldest batch, and returns its arrays."""
        form = self._staged.popleft()
        outputs, scarce = self._receive(_go.pipeline_result, form)
        return form.nest.fill([b.numpy() if scarce else b._into_array() for b in outputs])

    def raise_failure(self) -> None:
        try:
            if self._failure is not None:
                raise self._failure
        finally:
            self._failure = None

    def stop(self) -> None:
        """Gives up every batch. The run is then ready once nothing of it is running."""
        _go.stop_pipeline(self._id)
        self._uploading.clear()

    def settle(self, patience: float | None) -> None:
        timeout = min(
            (each for each in (patience, self._timeout) if each is not None), default=None
        )
        _go.wait_for_pipeline(self._id, op=self._op, timeout=timeout)

    def close(self) -> None:
        with contextlib.suppress(ForkError):
            _go.close_pipeline(self._id)
        self._uploading.clear()

    def __del__(self) -> None:
        if self._uploading:  # the arrays must outlive their upload
            self.close()
