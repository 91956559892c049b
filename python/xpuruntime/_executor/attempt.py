"""One try at making a graph of a call."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from xpuruntime._executor import table
from xpuruntime._executor.budget import Budget
from xpuruntime._executor.call import Call, Handed, changes_argument
from xpuruntime._executor.journal import cause_of, remedy_for
from xpuruntime._executor.padding import Verified
from xpuruntime._executor.recording import Recording
from xpuruntime._executor.storage import Workspace
from xpuruntime._executor.table import Refusal, Replay
from xpuruntime._frameworks.library import Spans, spans_of
from xpuruntime._frameworks.outline import Outline
from xpuruntime._frameworks.registry import loaded
from xpuruntime._frameworks.session import Session
from xpuruntime._state.causes import Cause
from xpuruntime._state.effects import Change
from xpuruntime._state.nodes import names_in, spell
from xpuruntime._state.observer import Abandoned, Lesson, Observer, site_naming

if TYPE_CHECKING:
    from xpuruntime._executor.training.attempt import Autograd
    from xpuruntime._executor.training.usage import Usage


class Verdict(enum.Enum):
    INITIALISED = enum.auto()  # the run gave first values to things, which the next may not
    STATEFUL = enum.auto()  # it did what a replay would not
    REFUSED = enum.auto()  # a graph cannot hold its work
    DISTURBED = enum.auto()  # another thread, or a lack of memory, was in the way


class NoGraph(Exception):
    def __init__(self, verdict: Verdict, cause: Cause) -> None:
        self.verdict, self.cause = verdict, cause


class Attempt:
    """Runs the function, captures it, or does one after the other."""

    def __init__(
        self, call: Call, budget: Budget, earlier: Lesson, usages: dict[Hashable, Usage]
    ) -> None:
        self.call, self.budget = call, budget
        for framework in loaded() if call.device.kind == "cuda" else ():
            framework.wrap_waits()  # before the snapshot, to which that would be a change
        classes = set(map(type, call.containers))
        self.observer = Observer(call.roots(), classes, call.frameworks(), earlier)
        self._arguments_changed = self._harmless = False
        self.autograd: Autograd | None = None
        if any(each.name == "torch" and each.is_supported() for each in loaded()):
            from xpuruntime._executor.training import attempt

            self.autograd = attempt.Autograd(call, self.observer, usages)

    def run(self) -> Any:
        """Makes the call for real."""
        return table.run_yielding_memory(self.call, self._observe, self.observer.lasting)

    def _observe(self, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        handed = Handed(args, kwargs)
        run = functools.partial(self.observer.run, capturing=False)
        result = (run if self.autograd is None else self.autograd.observing(run))(fn, args, kwargs)
        self._arguments_changed = handed.changed()
        return result

    def require_harmless(self) -> None:
        """Raises unless running the function once more would go unnoticed."""
        observer = self.observer
        if self._arguments_changed:
            raise NoGraph(Verdict.STATEFUL, cause_of(changes_argument()))
        changes = observer.changes(self.call.leaves)
        if observer.obstacle is not None:
            # What reads a file or a clock only to set something up will not do so again.
            initial = bool(changes) and all(change.initial for change in changes)
            raise NoGraph(Verdict.INITIALISED if initial else Verdict.STATEFUL, observer.obstacle)
        if changes:
            lasting = [change for change in changes if not change.initial]
            verdict = Verdict.STATEFUL if lasting else Verdict.INITIALISED
            raise NoGraph(verdict, self._cause_of_change((lasting or changes)[0]))
        if observer.imported_a_framework:
            raise NoGraph(Verdict.INITIALISED, Cause("it imports a framework", "import it first"))
        if self.autograd is not None and (cause := self.autograd.awaited()):
            raise NoGraph(Verdict.INITIALISED, cause)
        self._harmless = True

    def _cause_of_change(self, change: Change) -> Cause:
        remedy = "keep state in a device array and write it in place, or change it outside"
        return Cause(
            f"it changes `{spell(change.path)}`, which a replay would not",
            remedy_for(names_in(change.path), f"{remedy} the function"),
            site_naming(self.observer.codes, change.path, stores=True),
        )

    def capture(self, space: Workspace, plans: Sequence[Outline] = ()) -> Replay:
        """Leaves the program's state as it was, whether or not it raises."""
        with contextlib.nullcontext() if self.autograd is None else self.autograd.capturing():
            return self._capture(space, plans)

    def _capture(self, space: Workspace, plans: Sequence[Outline]) -> Replay:
        call, observer = self.call, self.observer
        if observer.obstacle is not None:
            raise NoGraph(Verdict.STATEFUL, observer.obstacle)
        if isinstance(recording := self._record(space, plans), tuple):
            raise NoGraph(*recording)  # with no context, whose traceback would keep its arrays
        if observer.obstacle is not None:  # found at the run's end, or the function went on
            observer.undo()
            raise NoGraph(Verdict.STATEFUL, observer.obstacle)
        if recording.guards.check(call.leaves) is None or observer.draws():
            changes = observer.changes(call.leaves)
            if not self._blames_another_thread() and (ours := observer.undo()) and changes:
                raise NoGraph(Verdict.STATEFUL, self._cause_of_change(ours[0]))
            path = changes[0].path if changes else recording.guards.difference().path
            what = f"`{spell(path)}` changed during its capture"
            raise NoGraph(Verdict.DISTURBED, Cause(what, "change it between calls"))
        return self._entry(recording)

    def _blames_another_thread(self) -> bool:
        """After a run that changed nothing, a capture differs only in that it has copies of the
        arguments, which the function may keep where it kept the originals."""
        state = Spans(spans_of(self.observer.arrays()))
        keeps = any(state.overlap(each.span) for each in self.call.arrays if not each.in_place)
        more = self.autograd is not None and self.autograd.has_history
        return self._harmless and self.observer.only_others_differ and not (keeps or more)

    def _record(
        self, space: Workspace, plans: Sequence[Outline]
    ) -> Recording | tuple[Verdict, Cause]:
        with space.capturing():
            try:
                return Recording(self.call, space, self.observer, self.autograd, plans)
            except BaseException as error:
                self.observer.undo()
                if not isinstance(error, (Exception, Abandoned)):
                    raise
                return self._judge(error)

    def _judge(self, error: BaseException) -> tuple[Verdict, Cause]:
        if self.observer.obstacle is not None:
            return Verdict.STATEFUL, self.observer.obstacle
        if self.autograd is not None and (cause := self.autograd.awaited(error)):
            return Verdict.INITIALISED, cause
        if table.made_room_for(error):
            cause = Cause("memory ran short in its capture", "free some, or use smaller batches")
            return Verdict.DISTURBED, cause._replace(site=cause_of(error).site)
        if Session.blames_another(error):
            what = "a wait for the whole device, perhaps on another thread, spoiled its capture"
            return Verdict.DISTURBED, Cause(what, "wait for streams or events instead")
        return Verdict.REFUSED, cause_of(error)

    def _entry(self, recording: Recording) -> Replay:
        call, codes, arrays = self.call, self.observer.codes, self.observer.arrays()
        arguments, described = set(map(id, call.leaves)), call.describe()
        owners = [library.owner(array, id(array) in arguments) for library, array in arrays]
        entry = Replay(call.key, recording.guards, self.budget, codes, recording, described, owners)
        if call.bucket:
            entry.bucket, entry.key_in_any_bucket = call.bucket, call.key_in_any_bucket()
        if call.bucket and not call.options.expects_padding:
            entry.verified = Verified(call, recording, self.observer)
        return entry

    def refusal(self, cause: Cause) -> Refusal:
        """Returns an entry that has like calls run directly, while the state is the same."""
        observer = self.observer
        return Refusal(self.call.key, observer.guards(), self.budget, observer.codes, cause)
