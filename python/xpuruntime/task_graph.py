"""Tasks with dependencies, spread over streams and ordered by events."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar, final

from xpuruntime import _arguments, _core, _go, _interrupts, _native
from xpuruntime._frameworks.tasks import Caller
from xpuruntime.errors import XpuRuntimeError
from xpuruntime.stream import Stream

_T = TypeVar("_T")
_NO_RESULT: Any = object()
# Which stream a task gets is the runtime's choice, and so no state of a graphed function's.
_ITS_STREAM: Any = object()


@final
class Task(Generic[_T]):
    """One call in a TaskGraph. `TaskGraph.add` makes it."""

    __slots__ = ("_args", "_fn", "_index", "_result", "_stream", "_takes_results")
    _program_attributes = ("_args", "_fn", "_result")

    def __init__(self, index: int, fn: Callable[..., _T], args: tuple[Any, ...]) -> None:
        self._index, self._fn, self._args = index, fn, args
        self._takes_results = any(isinstance(arg, Task) for arg in args)
        self._result: _T = _NO_RESULT

    @property
    def result(self) -> _T:
        """What its function returned in the latest run. The device may still be working on it.

        Raises:
            XpuRuntimeError: The task has not run, or it or a task before it raised.
        """
        if self._result is _NO_RESULT:
            raise XpuRuntimeError(
                f"Task.result: {self!r} has not run, or it or a task before it raised; "
                "run the graph first"
            )
        return self._stream if self._result is _ITS_STREAM else self._result

    def _call(self) -> None:
        args = self._args
        if self._takes_results:
            args = tuple(arg.result if isinstance(arg, Task) else arg for arg in args)
        self._result = result = self._fn(*args)
        if isinstance(result, Stream) and result is _core.current_stream():
            self._stream, self._result = result, _ITS_STREAM

    def __repr__(self) -> str:
        return f"<Task {self._index}, {getattr(self._fn, '__name__', type(self._fn).__name__)}>"


def _log_failure(task: Task[Any]) -> None:
    import logging  # slow to load

    logging.getLogger("xpuruntime").exception(
        "%r failed too, and TaskGraph.run raises only the first exception", task
    )


class TaskGraph(_core.Handle):
    """Functions that queue work, each after those it depends on and beside all the others.

    Dependencies become events, so a run can be captured, and the host waits only where a stream is
    full. `len()` gives the number of tasks.
    """

    __slots__ = ("_in_use", "_running", "_sides", "_tasks")
    _program_attributes = ("_tasks",)  # what a graphed function that runs it depends on

    def __init__(self) -> None:
        self._adopt(_go.new_task_graph())
        self._tasks: list[Task[Any]] = []
        self._sides: dict[int, Stream] = {}
        self._in_use = _interrupts.RLock()
        self._running = False

    def add(
        self, fn: Callable[..., _T], /, *args: Any, after: Task[Any] | Iterable[Task[Any]] = ()
    ) -> Task[_T]:
        """Adds a call of `fn(*args)`, and returns its Task.

        Args:
            fn: A plain function that queues work on the current stream.
            *args: An argument that is a Task is a dependency, and `fn` gets its result.
            after: Further tasks whose work this one's follows.

        Raises:
            ValueError: A dependency belongs to another graph.
        """
        op = "TaskGraph.add"
        _arguments.require_function(op, "fn", fn)
        if not isinstance(after, (Task, Iterable)):
            raise TypeError(f"{op}: after must be Tasks, not {type(after).__name__}")
        earlier = [after] if isinstance(after, Task) else list(after)
        earlier += [arg for arg in args if isinstance(arg, Task)]
        graph = self._id
        with self._in_use:
            for task in earlier:
                index = _arguments.require(op, "each of after", task, Task)._index
                if index >= len(self._tasks) or self._tasks[index] is not task:
                    raise ValueError(f"{op}: {task!r} is of another graph; add it to this one")
            _go.add_task(graph, [task._index for task in earlier])
            self._tasks.append(Task(len(self._tasks), fn, args))
            return self._tasks[-1]

    def run(self, stream: Stream | None = None) -> None:
        """Calls every task, each with a stream current.

        The calls go level by level, so that every chain starts at once: first the tasks that depend
        on none, in the order they were added, then those that depend only on these, and so on. A
        chain stays on one stream, and a dependency that others imply gets no wait. Independent
        tasks run side by side on up to 32 streams, `stream` among them.

        A task that raises stops only its dependants. The others run and every stream is joined.
        The first exception is then raised, and any others are logged.

        Args:
            stream: The tasks' work starts after what is queued there, and it then follows all of
                theirs. By default the current stream.
        """
        op = "TaskGraph.run"
        home = _core.current_stream() if stream is None else stream
        _arguments.require(op, "stream", home, Stream)
        graph, caller = self._id, Caller(home)
        caller.lead(home)
        with self._in_use:
            nested, self._running = self._running, True  # Go refuses a run from one of its tasks
            try:
                ids = _go.start_tasks(graph, home._id) or ()
                self._sides = {i: Stream._from_id_among(self._sides, i, home.device) for i in ids}
                self._call_tasks([home, *self._sides.values()], caller)
                _go.finish_tasks(graph)
                caller.follow(home)
            except BaseException:  # not `finally`, which an interrupt could cut short
                if not nested:
                    _go.finish_tasks(graph)
                    caller.follow(home)
                raise
            finally:
                self._running = nested

    def _call_tasks(self, streams: list[Stream], caller: Caller) -> None:
        graph, tasks = self._id, self._tasks
        for task in tasks:
            task._result = _NO_RESULT
        failures: list[Exception] = []
        failed = False
        while step := _go.next_task(graph, failed, op="TaskGraph.run", timeout=None):
            try:
                with caller.on(streams[(step & 255) - 1]):
                    tasks[step >> 8]._call()
                failed = False
            except Exception as error:
                if failures:
                    _log_failure(tasks[step >> 8])
                failures.append(error)
                failed = True
        try:
            if failures:
                raise failures[0]
        finally:
            failures.clear()  # or this frame and the exception would keep each other

    def __len__(self) -> int:
        return len(self._tasks)

    @_native.safe_repr
    def __repr__(self) -> str:
        return f"of {len(self)} tasks"
