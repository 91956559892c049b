"""An executor's graphs, and the choice between replaying, capturing and calling."""

from __future__ import annotations

import gc
import math
import operator
from collections.abc import Callable, Generator, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from xpuruntime import _go, _interrupts
from xpuruntime._executor import plain, reasons, table
from xpuruntime._executor.attempt import Attempt, NoGraph, Verdict
from xpuruntime._executor.budget import GRAPH_COST, Budget, remember
from xpuruntime._executor.call import Call
from xpuruntime._executor.contest import Contest, share_spared
from xpuruntime._executor.exact import ExactAxes
from xpuruntime._executor.journal import Journal, cause_of, describe, located
from xpuruntime._executor.options import Lengths, Roles
from xpuruntime._executor.padding import Disagreement, Trial, Verified
from xpuruntime._executor.recording import UNFIT, Recording
from xpuruntime._executor.table import Entry, Refusal, Replay, Table, tick
from xpuruntime._frameworks.library import Span, Spans, spans_of
from xpuruntime._frameworks.registry import loaded
from xpuruntime._state.causes import Cause
from xpuruntime._state.guards import Guards
from xpuruntime._state.observer import Lesson
from xpuruntime._state.writes import has_other_threads
from xpuruntime.device import current_stream
from xpuruntime.errors import CaptureError

if TYPE_CHECKING:
    from xpuruntime._executor.training.usage import Usage

_T = TypeVar("_T")

_DIRECTLY, _AGAIN = "ran directly", "captured again"
_GIVEN_UP = "tried to capture, then ran the function"


class _Direct(Exception):
    """Has a call run the function itself, once the executor is free for other threads."""

    def __init__(self, cause: Cause, runner: plain.Runner = plain.just_call) -> None:
        self.cause, self.runner = cause, runner


class Cache:
    """It holds no reference to the function, which may be a method of the cache's owner."""

    def __init__(self, name: str, roles: Roles) -> None:
        self._name, self._options, self._roles = name, roles.options, roles
        self._graph_only = self._options.mode == "graph_only"
        self._lock = _interrupts.RLock()  # guards everything below, and the workspaces' memory
        self._in_function = False
        self.table = Table(self._options.max_graphs, pinned=self._graph_only)
        self.reset()

    def reset(self) -> None:
        with self._lock:
            self.table.clear()
            self.capture_count = self.replay_count = self.direct_count = 0
            self._journal = Journal(self._name)
            self._budgets: dict[Hashable, Budget] = {}
            # Keys that need no run beforehand, each with the state that its last run began in.
            self._capture_first: dict[Hashable, Guards] = {}
            self._exact = ExactAxes()
            self._usages: dict[Hashable, Usage] = {}  # of families whose results have a history
            self._last_key: Hashable = None
            self._lesson, self._trains = Lesson(), False

    def explain(self) -> str:
        counts = (
            f"{self.capture_count} captured, {self.replay_count} replayed, "
            f"{self.direct_count} ran directly"
        )
        graphs = [entry.explain() for entry in self.table.graphs()]
        return self._journal.explain(counts, graphs, self._exact.causes())

    def call(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], asked: bool
    ) -> Any:
        """Has the effect of calling `fn` once. `asked` says that the call came from `.capture`."""
        if self._options.mode == "direct":
            self.direct_count += 1
            return fn(*args, **kwargs)
        call = None
        try:
            call = self._describe(fn, args, kwargs)
            call.asked = asked
            may_capture = asked or not self._graph_only
            if call.unordered and not may_capture and call.key not in self.table.entries:
                call.accept_ordered_graph()
            if call.stream.is_capturing:
                self._check_nested(call)
            with self._lock:
                if self._in_function:
                    raise _Direct(reasons.NESTED)
                return self._dispatch(call)
        except _Direct as direct:
            self._journal.note(_DIRECTLY, direct.cause)
            runner = direct.runner
        self.direct_count += 1
        return fn(*args, **kwargs) if call is None else table.run_yielding_memory(call, runner)

    def _describe(self, fn: Callable[..., Any], args: Any, kwargs: Any) -> Call:
        stream = current_stream()
        try:
            call = Call(fn, args, kwargs, self._roles, stream)
        except CaptureError as error:
            raise self._refuse(located(cause_of(error))) from None
        except RecursionError:
            cause = Cause("an argument holds itself", "pass only the part that is needed")
            raise self._refuse(located(cause)) from None
        if call.lengths:
            if not call.bucket:
                raise self._refuse(reasons.no_bucket(call), warn=False)
            self._exact.apply(call)
        return call

    def _refuse(self, cause: Cause, warn: bool = True) -> Exception:
        if self._graph_only:
            return CaptureError(f'graphed call: the mode is "graph_only", but {describe(cause)}')
        if warn:
            self._journal.warn(cause)
        return _Direct(cause)

    def _check_nested(self, call: Call) -> None:
        """The outer graph must own its memory and Params, so the function is recorded into it."""
        if call.asked:
            raise CaptureError(
                "GraphExecutor.capture: the current stream is capturing, so the function cannot "
                "run first; call .capture before the capture begins"
            )
        if self._graph_only and not self._in_function and call.key not in self.table.entries:
            raise reasons.no_graph_fits(None)
        raise _Direct(reasons.NESTED)

    def _dispatch(self, call: Call, fresh: bool = False) -> Any:
        """`fresh` says that this very call has just been captured, in place of being run."""
        entries, missed, unfit = self.table.entries.get(call.key, []), None, False
        reserved = None
        for entry in entries:
            if (wanted := entry.guards.check(call.leaves)) is None:
                missed = missed or entry
                continue
            if isinstance(entry, Refusal):
                self._journal.warn(entry.cause)
                raise _Direct(entry.cause)
            recording = entry.recording
            if recording.training is not None and recording.training.is_outdated():
                self.table.drop(entry)
                remember(self._capture_first, call.key, entry.guards)
                continue
            if recording.space.reservation() is not None:
                reserved = entry
                continue
            if recording.disentangle(call):
                return self._dispatch(call, fresh)
            try:
                if recording.keepalive is not None:
                    recording.keepalive.check()
            except CaptureError as error:
                self.table.drop(entry)
                self._journal.note(_AGAIN, located(cause_of(error)))
                continue
            if entry.digest is not None and not fresh:
                return self._confirm(entry, call)
            if entry.verified is not None and not entry.verified.covers(call):
                result = self._test_padding(entry, entry.verified, call, wanted)
            else:
                if entry.contest is not None and not fresh:
                    recording, wanted = self._compete(entry, entry.contest, call, wanted)
                result = recording.replay(call, wanted)
                self.replay_count += result is not UNFIT
            if result is not UNFIT:
                entry.used = tick()
                entry.budget.replays += not fresh
                if entry is not entries[0]:
                    self.table.promote(entry)
                return result
            unfit = True  # its state agrees, so another entry's is not the cause
        if fresh:
            raise _Direct(reasons.NO_ROOM)
        if reserved is not None and not unfit:
            remember(self._capture_first, call.key, reserved.guards)
            return self._miss(call, reserved)
        return self._miss(call, None if unfit else missed)

    def _enter_contest(self, entry: Replay, call: Call) -> None:
        """A second capture costs what the first did, so a function's later graphs must earn it."""
        parallel = self._options.parallel
        if parallel is False or not (spared := share_spared(entry.recording)):
            return
        is_first = self.capture_count < 2 and not call.bucket
        delay = 0 if parallel else 3 if is_first else round(GRAPH_COST / spared)
        entry.contest = contest = Contest(entry.recording, delay, timed=parallel is None)
        if self._graph_only or (parallel and not self._lesson.calls_unknown_code):
            contest.begin(call, self._capture_rival)
        self._note_contest(entry, contest)

    def _compete(self, entry: Replay, contest: Contest, call: Call, wanted: Any) -> Any:
        """Returns the recording that is to serve a call, with what its guards have looked up."""
        checked, chosen = entry.recording, contest.next_turn(call, self._capture_rival)
        self._note_contest(entry, contest)
        if chosen is not checked and (own := chosen.guards.check(call.leaves)) is not None:
            return chosen, own
        return checked, wanted

    def _note_contest(self, entry: Replay, contest: Contest) -> None:
        entry.branches = contest.outcome
        if (winner := contest.winner) is not None:
            entry.recording, entry.guards, entry.contest = winner, winner.guards, None
            self.table.arrange(winner)

    def _capture_rival(self, call: Call, serial: Recording) -> Recording | Cause:
        if table.is_tight(call.device):
            return reasons.NO_ROOM
        try:
            with _collector_paused():
                attempt = self._attempt(call, Budget())
                return self._inside(attempt.capture, serial.space, serial.outlines).recording
        except NoGraph as failure:
            return failure.cause

    def _attempt(self, call: Call, budget: Budget) -> Attempt:
        return Attempt(call, budget, self._lesson, self._usages)

    def _miss(self, call: Call, missed: Entry | None) -> Any:
        if any(framework.is_capturing() for framework in loaded()):
            raise _Direct(reasons.NESTED)
        family = call.family()
        if (usage := self._usages.get(family)) and (cause := usage.objection(call.asked)):
            if usage.cause is not None:
                raise self._refuse(located(cause))
            from xpuruntime._executor.training.roots import observing

            raise _Direct(cause, observing(plain.just_call, call, lambda: usage))
        if self.table.is_full():
            raise self._refuse(reasons.TOO_MANY, warn=False)
        budget = self._budgets.get(family) or remember(self._budgets, family, Budget())
        if (larger := self._larger_bucket(call, budget)) is not None:
            call.use_larger_bucket(larger)
            return self._dispatch(call)
        if self._graph_only and not call.asked:
            raise reasons.no_graph_fits(reasons.why_unfit(missed) if missed else None)
        # An effect that other threads may have built on cannot be undone. So beside them, a capture
        # takes the place of a run only in a state in which the function was seen to have none.
        seen = self._capture_first.get(call.key)
        known = seen is not None and seen.check(call.leaves) is not None
        owed = seen is not None
        runs_once = self._lesson.calls_unknown_code or usage is not None
        if owed and not known and runs_once and has_other_threads():
            owed = False  # it must run, and no capture may follow that
        if not (budget.allows(call.key) or call.asked or owed):
            raise _Direct(budget.cause or reasons.NESTED)
        if not (call.asked or owed):
            budget.charge()
        why, self._last_key = reasons.why_again(call, missed, self.table, self._last_key), call.key
        if why is not None:
            what = f"graphs were not being used again (lately, {why.what})"
            budget.cause = why._replace(what=what)

        with _collector_paused():
            table.leave_room(call.device)
            harmless = owed or self._only_arrays_changed(call, missed) or self._only_resized(call)
            self.table.outlived.pop(call.key, None)
            self._capture_first.pop(call.key, None)
            given_up = None
            if harmless and (known or not has_other_threads()):
                try:
                    self._record(self._attempt(call, budget), why)
                except NoGraph as failure:
                    self._journal.note(_GIVEN_UP, located(failure.cause))
                    given_up = failure
                else:
                    replays = self.replay_count + owed  # any other counts as a first call does
                    result = self._dispatch(call, fresh=True)
                    self.replay_count = min(replays, self.replay_count)
                    return result
            return self._run_and_record(call, budget, why, not owed, given_up)

    def _larger_bucket(self, call: Call, budget: Budget) -> Lengths | None:
        """Several axes make many buckets, not all of which will repay a capture."""
        if len(call.bucket) < 2 or call.asked or self._options.expects_padding:
            return None
        for entry in self.table.in_other_buckets(call):
            if all(map(operator.ge, entry.bucket, call.bucket)):
                waste = 1 - math.prod(call.bucket) / max(math.prod(entry.bucket), 1)
                serves = self._graph_only or budget.tolerates(call.key, waste)
                return entry.bucket if serves else None
        return None

    def _only_resized(self, call: Call) -> bool:
        """Another bucket's graph shows the function to bear a capture in place of a run."""
        known = not (call.asked or self._lesson.calls_unknown_code)
        return known and any(self.table.in_other_buckets(call))

    def _only_arrays_changed(self, call: Call, missed: Entry | None) -> bool:
        """As for a new cache. The function is then known to bear a capture in place of a run."""
        if isinstance(missed, Refusal) or table.is_reserved(missed):
            return False
        moved = missed is not None and missed.guards.difference().moved
        return moved or call.key in self.table.outlived

    def _run_and_record(
        self,
        call: Call,
        budget: Budget,
        why: Cause | None,
        may_defer: bool,
        given_up: NoGraph | None,
    ) -> Any:
        attempt = Attempt(call, budget, Lesson(), self._usages)
        result = self._inside(attempt.run)
        self._lesson = attempt.observer.lesson()
        self._trains |= attempt.autograd is not None and attempt.autograd.trains
        try:
            try:
                attempt.require_harmless()
                if attempt.observer.calls_unknown_code and may_defer and not call.asked:
                    raise NoGraph(Verdict.INITIALISED, reasons.UNKNOWN)
            except NoGraph as doubt:
                if doubt.verdict is not Verdict.INITIALISED or not call.asked:
                    raise
                attempt = self._attempt(call, budget)
            recording = self._record(attempt, why).recording
        except NoGraph as failure:
            awaits = attempt.autograd is not None and attempt.autograd.has_history
            if awaits and given_up is not None and failure.verdict is Verdict.INITIALISED:
                failure = given_up  # no capture may follow this run, so that one has the last word
            self._note_failure(failure, attempt, may_defer or awaits)
            return result
        if not self._options.copy_outputs or not recording.returns_state:
            return result
        # As from a replay, a result is not the program's own array, which the next call may write.
        state = Spans(spans_of(attempt.observer.arrays()))
        given = Spans(array.span for array in call.arrays)

        def is_state(span: Span) -> bool:
            lasting = state.overlap(span) or recording.touches.overlap(span)
            return lasting and not given.overlap(span)

        return plain.copy_arrays(result, call.stream, attempt.observer.lasting, is_state)

    def _inside(self, run: Callable[..., _T], *args: Any) -> _T:
        try:
            self._in_function = True
            return run(*args)
        finally:
            self._in_function = False

    def _note_failure(self, failure: NoGraph, attempt: Attempt, may_defer: bool) -> None:
        call, budget = attempt.call, attempt.budget
        verdict, cause = failure.verdict, located(failure.cause)
        self.direct_count += 1
        self._journal.note(_DIRECTLY, cause)
        if self._graph_only:
            raise self._refuse(cause) from None
        budget.cause = cause
        if verdict is Verdict.INITIALISED and may_defer:
            refusal = attempt.refusal(cause)
            remember(self._capture_first, call.key, refusal.guards)
            # The state that it found may come again, as with a new cache for each request.
            if refusal.guards.check(call.leaves) is None:
                self.table.add(refusal)
        elif verdict is Verdict.REFUSED:
            self.table.add(attempt.refusal(cause))
            self._journal.warn(cause)
        else:
            budget.failed(call.key, likely_again=verdict is not Verdict.DISTURBED)
            # Once is no reason to warn: a first call often differs from the rest.
            if budget.failures > (3 if verdict is Verdict.DISTURBED else 1) or not may_defer:
                self._journal.warn(cause)

    def _record(self, attempt: Attempt, why: Cause | None) -> Replay:
        """Adds a graph for the call, without running it."""
        call, budget, entry = attempt.call, attempt.budget, self._capture(attempt)
        if attempt.observer.calls_unknown_code and call.asked:  # no later call is to capture
            second = self._capture(self._attempt(call, budget))
            if second.recording.digest() != entry.recording.digest():
                raise NoGraph(Verdict.REFUSED, reasons.VARYING)
        elif attempt.observer.calls_unknown_code:
            entry.digest = entry.recording.digest()
        if entry.verified is not None:
            other = next(self.table.in_other_buckets(call), entry)
            entry.verified.survey = (other.verified or entry.verified).survey
        budget.succeeded(call.key)
        self.capture_count += 1
        self.table.add(entry)
        if why is not None and self.capture_count > 1:
            self._journal.note(_AGAIN, why)
        if call.unmovable:
            self._journal.note("got a graph with no padding", located(reasons.UNMOVABLE))
        if entry.recording.disentangle(call):
            return self._record(self._attempt(call, budget), None)
        for framework in entry.recording.frameworks if call.device.kind == "cuda" else ():
            table.watch_memory(framework)
        table.leave_room(call.device)
        if not self.table.graphs():
            budget.cause = reasons.NO_ROOM
        return entry

    def _capture(self, attempt: Attempt) -> Replay:
        call = attempt.call
        if self._trains and call.device.kind == "cuda":
            table.empty_caches()  # of a plain step's activations, which the graph cannot use
        try:
            entry = self._inside(attempt.capture, self.table.workspace(call.stream))
        except NoGraph as failure:
            inner = any(axis for array in call.arrays for axis in array.padded)
            guessed = (call.padded or inner) and not self._options.expects_padding
            if not guessed or failure.verdict is not Verdict.REFUSED:
                raise
            key = call.key
            call.use_exact_shapes()
            entry = self._inside(attempt.capture, self.table.workspace(call.stream))
            self._exact.note_refusal(key, call.exact, failure.cause)
        self._enter_contest(entry, call)
        return entry

    def _confirm(self, first: Replay, call: Call) -> Any:
        """Captures the call in place of running it, to see whether C code makes it differ."""
        self.table.drop(first)
        attempt = self._attempt(call, first.budget)
        try:
            entry = self._capture(attempt)
        except NoGraph as failure:
            self._journal.note(_GIVEN_UP, located(failure.cause))
            return self._run_and_record(call, first.budget, None, False, failure)
        self.table.add(entry)
        try:
            return self._dispatch(call, fresh=True)
        finally:
            if entry.recording.digest() != first.digest:
                self.table.drop(entry)
                self.table.add(attempt.refusal(cause := located(reasons.VARYING)))
                self._journal.warn(cause)

    def _test_padding(self, entry: Replay, verified: Verified, call: Call, wanted: Any) -> Any:
        """Returns a plain call's result, with which a padded replay has been compared."""
        if call.lengths in verified.apart:
            call.use_exact_shapes()
            return self._dispatch(call)
        if _go.any_gate_closed():
            raise _Direct(reasons.GATED)
        result = UNFIT
        try:
            trial = Trial(entry.recording, verified, call, wanted)
            if not trial.replay():
                return UNFIT
            result = self._inside(plain.run, call, trial.runner(entry.codes))
            trial.compare(result)
        except Disagreement as disagreement:
            self.table.drop(entry)
            cause = self._exact.give_up_axis(call, str(disagreement))
            if result is UNFIT and not self._graph_only:
                return self._dispatch(call)
            if result is UNFIT:
                raise self._refuse(cause) from None
            self.direct_count += 1
            return result
        self.replay_count += 1
        return result


@_interrupts.contextmanager
def _collector_paused() -> Generator[None]:
    """A snapshot's many small objects would set off a full collection, which takes longer than
    all the rest."""
    collecting = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if collecting:
            gc.enable()
