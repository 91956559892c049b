"""One pass of a Pipeline. Go says which step is next, and this makes the Python calls."""

from __future__ import annotations

import array
import collections
import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xpuruntime import _array_checks, _core, _go
from xpuruntime._dtypes import ItemType, array_type_id
from xpuruntime._frameworks.tasks import Caller
from xpuruntime._numpy import np
from xpuruntime.buffer import Buffer
from xpuruntime.errors import ForkError
from xpuruntime.stream import Stream

FEED, STAGES, RESULT, END = range(4)
_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__")


class Stage(NamedTuple):
    """A function, and how many arguments it insists on."""

    fn: Callable[..., Any]
    arity: int

    def __call__(self, value: object) -> object:
        if isinstance(value, tuple) and len(value) == self.arity > 1:
            return self.fn(*value)
        return self.fn(value)


class _Form(NamedTuple):
    """The dtypes of a batch, and whether it is a tuple."""

    item_types: list[ItemType]
    is_tuple: bool

    def pack(self, items: Sequence[Any]) -> Any:
        return tuple(items) if self.is_tuple else items[0]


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
        depth: int,
        after: Stream,
        read_ahead: bool,
        timeout: float | None,
    ) -> None:
        self._op, self._stages, self._timeout = op, stages, timeout
        self._uploading: collections.deque[tuple[_Form, list[Any]]] = collections.deque()
        self._staged: collections.deque[_Form] = collections.deque()
        self._failure: Exception | None = None
        run = _go.start_pipeline(after._id, len(stages), depth, read_ahead)
        self._adopt(run, after.device)
        ids = _go.pipeline_streams(run) or ()
        self._streams = [Stream._from_id(stream_id, after.device) for stream_id in ids]

    def next(self, can_feed: bool = True) -> int:
        """Returns the next step."""
        self._batch, self._step = divmod(_go.next_pipeline_step(self._id, can_feed), 4)
        self._place = "the input" if self._step == FEED else "the upload"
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
        place = f"in {self._place} of a Pipeline, at batch {self._batch}"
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
        items = batch if isinstance(batch, tuple) else (batch,)
        arrays = [_array_checks.as_ndarray(self._op, item) for item in items]
        layouts = [
            {
                "ItemType": array_type_id(item.dtype),
                "Data": item.__array_interface__["data"][0],
                "Shape": item.shape,
                "Strides": item.strides,
            }
            for item in arrays
        ]
        item_types = [_core.resolve_item_type(item.dtype) for item in arrays]
        self._uploading.append((_Form(item_types, isinstance(batch, tuple)), arrays))
        text = array.array("B", json.dumps(layouts).encode())
        _go.feed_pipeline(self._id, *text.buffer_info(), op=self._op, timeout=self._timeout)

    def _run_stages(self) -> None:
        """Waits for a batch's upload, and queues its stages and its download."""
        form = self._uploading[0][0]
        value = form.pack(self._receive(_go.pipeline_inputs, form)[0])
        self._uploading.popleft()
        try:
            for index, stage in enumerate(self._stages):
                if index == 0:  # which the others follow
                    caller = Caller(self._streams[0])
                    caller.lead(self._streams[0])
                name = getattr(stage.fn, "__name__", type(stage.fn).__name__)
                self._place = f"stage {index}, {name},"
                with caller.on(self._streams[index]):
                    value, form = self._pass(stage(value))
        finally:
            value = None  # a traceback keeps this frame
        self._staged.append(form)

    def _buffer(self, output: Any) -> Buffer:
        if isinstance(output, Buffer):
            return output
        numpys = isinstance(output, (np.ndarray, np.generic))
        if not numpys and any(hasattr(output, protocol) for protocol in _PROTOCOLS):
            return _core.asbuffer(output)
        raise TypeError(
            f"{self._op}: a stage must return a Buffer, another library's device array, "
            f"or a tuple of them, not {type(output).__name__}"
        )

    def _pass(self, value: object) -> tuple[Any, _Form]:
        """Ends the current stage, and returns what the next one takes."""
        outputs = [self._buffer(each) for each in (value if isinstance(value, tuple) else (value,))]
        ids = array.array("q", [output._id for output in outputs])
        _go.pass_pipeline_stage(self._id, *ids.buffer_info(), op=self._op, timeout=self._timeout)
        item_types = [_core.resolve_item_type(output.dtype) for output in outputs]
        form = _Form(item_types, isinstance(value, tuple))
        return form.pack(outputs), form

    def _receive(self, wait: Callable[..., object], form: _Form) -> tuple[list[Buffer], object]:
        ids = array.array("q", bytes(8 * len(form.item_types)))
        status = wait(self._id, *ids.buffer_info(), op=self._op, timeout=self._timeout)
        pairs = zip(ids, form.item_types, strict=True)
        return [_core.adopt_buffer(i, self._device, item) for i, item in pairs], status

    def _result(self) -> Any:
        """Waits for the oldest batch, and returns its arrays."""
        form = self._staged.popleft()
        outputs, scarce = self._receive(_go.pipeline_result, form)
        return form.pack([b.numpy() if scarce else b._into_array() for b in outputs])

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
