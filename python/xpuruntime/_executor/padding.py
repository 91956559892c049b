"""Tests whether padding changes a result, and learns which axes of the results follow the lengths.

The graph is replayed on padded copies of a call's arguments, with whatever else it writes put back
afterwards, and the call itself is then a plain one, whose results are compared.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Generator, Sequence
from types import CodeType
from typing import Any

from xpuruntime import _interrupts
from xpuruntime._executor import tree
from xpuruntime._executor.call import Call
from xpuruntime._executor.cuts import Cut, Cuts
from xpuruntime._executor.inputs import EVERY_BYTE, Input
from xpuruntime._executor.options import Lengths
from xpuruntime._executor.reach import Reach
from xpuruntime._executor.recording import Recording
from xpuruntime._executor.results import Output
from xpuruntime._executor.survey import Route, Survey
from xpuruntime._frameworks.library import Library, SizeFollower, corner, spans_of
from xpuruntime._frameworks.registry import library_of
from xpuruntime._frameworks.sizes import Size, SizeLog, plain
from xpuruntime._state.indexing import IndexingDetours
from xpuruntime._state.observer import Detours, Observer
from xpuruntime._state.writes import has_other_threads
from xpuruntime._variables import views
from xpuruntime.buffer import Buffer
from xpuruntime.kernel import Kernel, Module

_MOST_REMEMBERED = 1 << 16  # lengths that were not tested themselves
_NOISE = 8  # roundings, by which an item of a framework's result may well be off


class Disagreement(Exception):
    """Says how a padded replay differs from a plain call."""


class Verified:
    """The lengths for which a graph is known to give a plain call's results.

    The function may treat any length apart. So one says something of another only if all its uses
    of sizes can be followed, or if padding is declared.
    """

    def __init__(self, call: Call, recording: Recording, observer: Observer) -> None:
        self.lengths = {call.bucket}
        self.apart: set[Lengths] = set()  # those for which it runs code whose state is not checked
        # On each axis, the shortest length at which the padding's values were seen not to matter.
        self.independent_from = call.bucket
        self.state = [(library, weakref.ref(array)) for library, array in observer.arrays()]
        self.variables = _variables_of(observer, call) if recording.reach.variables else []
        self.survey = Survey()
        self.follower = None if call.options.declared else _size_follower(recording, observer)
        # For each route that gave the graph's results, the axes that were padded then.
        self.routes: dict[Route | None, set[int]] = {}
        self._outputs = recording.results.outputs

    def covers(self, call: Call) -> bool:
        if (lengths := call.lengths) in self.lengths:
            return True
        padded = call.padded_axes()
        routes = (route for route, axes in self.routes.items() if padded <= axes)
        if 0 in lengths or lengths in self.apart or not self.can_cut(lengths):
            return False
        if not any(route is None or route.is_taken_by(lengths) for route in routes):
            return False
        if len(self.lengths) < _MOST_REMEMBERED:
            self.lengths.add(lengths)
        return True

    def can_cut(self, lengths: Lengths) -> bool:
        return all(output.cuts and output.cuts.at(lengths) for output in self._outputs)


def _size_follower(recording: Recording, observer: Observer) -> SizeFollower | None:
    """Any other kernel than a framework's own may be given a length, and do anything with it."""
    codes = observer.codes
    nested = any(code is Call.__init__.__code__ for code in codes)  # whose graph would hide them
    if nested or observer.calls_unknown_code or not recording.transparent:
        return None
    # CuPy takes part in every capture once it is imported, whether or not the function uses it.
    used = {*observer.frameworks(), *(output.library for output in recording.results.outputs)}
    frameworks = [each for each in recording.frameworks if each in used]
    if len(frameworks) != 1:
        return None
    return frameworks[0].size_follower(codes, set(map(type, observer.objects())))


class Trial:
    """Adds a call's lengths to those that are verified, or raises `Disagreement`."""

    def __init__(
        self, recording: Recording, verified: Verified, call: Call, wanted: Sequence[Any]
    ) -> None:
        self._recording, self._verified, self._call = recording, verified, call
        if (obstacle := _why_incomparable(recording, verified)) and not call.options.declared:
            raise Disagreement(obstacle)
        self._by_shapes = obstacle is not None  # it only learns the results' axes, with no replay
        self._state = [] if self._by_shapes else _written_state(recording, verified)
        self._given = [*call.leaves, *call.containers, *wanted]
        self._bridge = recording.bridge(call.stream)
        self._batch = [copy for copy in recording.inputs if copy.padded]
        self._log: SizeLog | None = None
        self._ran_other_code = False
        # How much of each padded axis is padding, and the least of which rounding hides no effect.
        self._shares = {a: 1 - call.lengths[a] / call.bucket[a] for a in call.padded_axes()}
        self._telling_share = 0.0

    def replay(self) -> bool:
        """Has no effect, and says whether the graph is the one for the call's values."""
        self._result = self._recording.results.outline(self._given)
        if self._by_shapes:
            self._informative = 0 not in self._call.lengths
            return True
        with self._replaying():
            self._informative = self._has_values()
            self._usual = self._run(lambda: None)
        return self._usual is not None

    def runner(self, codes: list[CodeType]) -> Callable[..., Any]:
        """Returns what makes the plain call. `codes` are those that the capture ran."""

        def run(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            detours = Detours(codes)
            with contextlib.ExitStack() as stack:
                if (follower := self._verified.follower) is not None:
                    self._log = SizeLog()
                    detours = IndexingDetours(codes, self._log, self._call.lengths)
                    stack.callback(self._log.close)
                    stack.enter_context(follower(self._log))
                result = detours.run(fn, args, kwargs)
            self._ran_other_code = detours.found
            return result

        return run

    def compare(self, result: Any) -> None:
        """Takes the plain call's result, and teaches the graph's outputs their axes."""
        call, verified = self._call, self._verified
        self._bridge.hand_over()
        self._compare_values(result)
        if self._ran_other_code:
            verified.apart.add(call.lengths)
            return
        if not self._informative or not verified.can_cut(call.lengths):
            return
        shortest = tuple(map(min, call.lengths, verified.independent_from))
        if not call.options.declared and shortest != verified.independent_from:
            self._require_independence()  # as a slice, say, may reach the padding only now
            verified.independent_from = shortest
        verified.lengths.add(call.lengths)
        route = None if self._log is None else verified.survey.add(call.lengths, self._log)
        if call.options.declared:
            verified.routes.setdefault(None, set()).update(self._shares)
        elif route is not None:
            telling = (a for a, share in self._shares.items() if share >= self._telling_share)
            verified.routes.setdefault(route, set()).update(telling)

    @_interrupts.contextmanager
    def _replaying(self) -> Generator[None]:
        space, stream = self._recording.space, self._call.stream
        variables = [(each, each.numpy()) for each in self._verified.variables]
        try:
            space.acquire(stream)
            self._bridge.hand_over()
            self._saved = [library.clone(array) for library, array in self._state]
            yield
        finally:
            self._bridge.take_back()
            space.release(stream)
            changed = [(each, old) for each, old in variables if (each.numpy() != old).any()]
            for each, old in changed:
                stream.copy(each, old)
        if changed and not self._call.options.declared:
            raise Disagreement("it writes a module's variables, which padding may change")

    def _run(self, alter: Callable[[], None], cut: bool = False) -> list[Any] | None:
        """Returns copies of the outputs, of the arguments that it writes, and of the state."""
        recording, call = self._recording, self._call
        if not recording.load(call.leaves, self._bridge):
            return None
        alter()
        if not recording.fits_values():
            return None
        try:
            recording.launch(call.stream, self._bridge)
            lengths = call.lengths if cut else None
            arrays = [out.copy(self._given, lengths) for out in recording.results.outputs]
            for copy in recording.written.values():
                arrays.append(copy.library.clone(copy.whole(), tuple(self._source(copy).shape)))
            return arrays + [library.clone(array) for library, array in self._state]
        finally:
            for (library, array), saved in zip(self._state, self._saved, strict=True):
                library.write_back(array, saved, EVERY_BYTE, False)

    def _source(self, copy: Input) -> Any:
        return copy.distinct(self._call.leaves[copy.leaf])

    def _has_values(self) -> bool:
        """A batch of zeros would hide most differences."""
        values = (copy.library.to_numpy(self._source(copy))[0] for copy in self._batch)
        return 0 not in self._call.lengths and (not self._batch or any(v.any() for v in values))

    def _compare_values(self, result: Any) -> None:
        recording, expected = self._recording, dict[int, Any]()
        _pair(result, self._result, expected)
        if self._by_shapes:
            for output in recording.results.outputs:
                self._learn_cuts(output, None, expected[id(output)])
            return
        replayed, self._usual = iter(self._usual or ()), None
        for output in recording.results.outputs:
            self._learn_cuts(output, next(replayed), expected[id(output)])
        written = [(copy.library, self._source(copy)) for copy in recording.written.values()]
        for library, array in (*written, *self._state):
            if not self._agrees(library, next(replayed), array):
                raise Disagreement("a padded replay gave other values than the function did")

    def _learn_cuts(self, output: Output, padded: Any, expected: Any) -> None:
        call, library, shape = self._call, output.library, tuple(expected.shape)
        tried = []

        def fits(cut: Cut) -> bool:
            tried.append(cut)
            return self._by_shapes or self._agrees(library, cut.take(library, padded), expected)

        possible = Cuts.unflattened if self._by_shapes else Cuts.possible
        known = output.cuts or possible(output.layout.shape, call.bucket)
        cuts = known.narrowed(call.lengths, shape, fits) if len(shape) == len(known.axes) else None
        if cuts is None and tried:
            raise Disagreement("a padded replay gave other values than the function did")
        if cuts is None:
            raise Disagreement(
                f"a result's shape is {shape}, and {output.layout.shape} with padding"
            )
        output.cuts = cuts

    def _agrees(self, library: Library, got: Any, expected: Any) -> bool:
        """A framework may sum in another order for a longer batch, which only rounding shows. That
        leaves the norm alone, unlike a factor made of a length."""
        if library.equal(got, expected):
            return True
        if self._recording.keepalive is None:
            return False
        error, largest, norms, rounding = library.deviation(got, expected)
        if not rounding or not error <= largest * math.sqrt(rounding):
            return False
        noise = _NOISE * rounding / math.sqrt(math.prod(expected.shape))
        self._telling_share = max(self._telling_share, 4 * noise)
        return math.isclose(*norms, rel_tol=max(min(self._shares.values()) / 4, noise))

    def _require_independence(self) -> None:
        """Padding with 0 may happen to do no harm, as in the maximum of positive numbers. So what
        it holds must not matter, unless it is that of a mask, which hides the others'."""
        with self._replaying():
            data = [copy for copy in self._batch if not self._is_mask(copy)]
            independent = self._ignores_padding_of(data or self._batch)
        if not independent:
            raise Disagreement("the results of real rows depend on the padding")

    def _is_mask(self, copy: Input) -> bool:
        if len(self._batch) == 1:
            return False
        values = copy.library.to_numpy(self._source(copy))[0]
        return bool(((values == 0) | (values == 1)).all())

    def _ignores_padding_of(self, copies: list[Input]) -> bool:
        """Puts real items in the padding, and then zeros in their place too: other values might
        not be valid, as indices say. Values that the graph is not made for say nothing."""

        def keep() -> None:
            pass

        def clear() -> None:
            for copy in copies:
                copy.library.fill(copy.whole(), 0)

        def spill() -> None:
            for copy in copies:
                _repeat_in_padding(copy, self._source(copy))

        def swap() -> None:
            clear()
            spill()

        recording = self._recording
        libraries = [output.library for output in recording.results.outputs]
        libraries += [copy.library for copy in recording.written.values()]
        libraries += [library for library, _ in self._state]
        for alter, other in ((spill, keep), (swap, clear)):
            if (first := self._run(alter, cut=True)) and (second := self._run(other, cut=True)):
                pairs = zip(libraries, first, second, strict=True)
                if not all(library.equal(*pair) for library, *pair in pairs):
                    return False
        return True


def _why_incomparable(recording: Recording, verified: Verified) -> str | None:
    if recording.keepalive is not None and recording.keepalive.with_new_seed is not None:
        return "it draws random numbers, and more of them for a longer batch"
    if recording.training is not None and recording.training.has_gradients:
        return "a trial cannot tell what padding does to gradients"
    reach = Reach(recording.graph)  # anew, since an address may have been read meanwhile
    # Putting a variable back would undo another thread's write too.
    if reach.tables or (reach.variables and (has_other_threads() or not verified.variables)):
        return "a trial could not undo its writes through a table, or to a module's variables"
    return None


def _repeat_in_padding(copy: Input, source: Any) -> None:
    whole = copy.whole()
    for axis in copy.padded:
        shape, length = list(source.shape), source.shape[axis]
        shape[axis] = count = min(length, whole.shape[axis] - length)
        region = list(corner(tuple(shape)))
        region[axis] = slice(length, length + count)
        if count:
            copy.library.copy_into(whole, tuple(region), copy.library.clone(source, tuple(shape)))


def _written_state(recording: Recording, verified: Verified) -> list[Any]:
    """Picks the program's arrays that a graph may write, if they are all that it may."""
    if recording.writes.within([]):
        return []
    arrays = [(library, array) for library, ref in verified.state if (array := ref()) is not None]
    written = [each for each in arrays if any(map(recording.writes.overlap, spans_of([each])))]
    if not recording.writes.within(spans_of(written)):
        raise Disagreement("it writes to memory that could not be put back after a trial")
    return written


def _variables_of(observer: Observer, call: Call) -> list[Buffer]:
    """Returns those of the modules that the function reaches, which a graph does not list."""
    found = (each._module if type(each) is Kernel else each for each in observer.objects())
    modules = {id(each): each for each in found if type(each) is Module}.values()
    return [view for each in modules if each._device is call.device for view in views(each)]


def _pair(own: Any, padded: Any, arrays: dict[int, Any]) -> None:
    """Finds the plain call's own array for each Output of the padded result."""
    if own is padded:
        return
    own = plain(own) if type(own) is Size else own
    if library_of(own) is not None and getattr(padded, "library", None) is library_of(own):
        if padded.library.layout(own).traits == padded.layout.traits:
            arrays[id(padded)] = own
            return
    elif type(own) is type(padded):
        one, other = tree.take_apart(own), tree.take_apart(padded)
        if one is not None and other is not None and one[0] == other[0]:
            for parts in zip(one[1], other[1], strict=True):
                _pair(*parts, arrays)
            return
        if one is None and tree.bits(own) == tree.bits(padded):
            return
    raise Disagreement("a result that is no array depends on the length of the batch")
