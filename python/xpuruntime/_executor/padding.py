"""Tests whether padding changes a result, and learns which axes of the results follow the batch.

The graph is replayed on padded copies of a call's arguments, with whatever else it writes put back
afterwards, and the call itself is then a plain one, whose results are compared.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from xpuruntime._executor import tree
from xpuruntime._executor.call import Call
from xpuruntime._executor.recording import Recording
from xpuruntime._frameworks.library import Library, corner, spans_of
from xpuruntime._frameworks.registry import library_of
from xpuruntime._numpy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Values = tuple[NDArray[Any], float]  # with the relative error of one rounding


class Disagreement(Exception):
    """Says how a padded replay differs from a plain call."""


class Verified:
    """The lengths of batch for which a graph is known to give a plain call's results.

    One length says nothing of another, since the function's Python may treat any of them apart.
    """

    def __init__(self, bucket: int, state: list[tuple[Library, Any]]) -> None:
        self.lengths = {bucket}
        self.apart: set[int] = set()  # those for which it runs code whose state is not checked
        self.independent = False  # no row's result depends on what the padding holds
        self.state = [(library, weakref.ref(array)) for library, array in state]


class Trial:
    """Adds a call's length to those that are verified, or raises `Disagreement`."""

    def __init__(
        self, recording: Recording, verified: Verified, call: Call, wanted: Sequence[Any]
    ) -> None:
        self._recording, self._verified, self._call = recording, verified, call
        self._state = _written_state(recording, verified)
        self._given = [*call.leaves, *call.containers, *wanted]
        self._bridge = recording.bridge(call.stream)
        self._batch = [copy for copy in recording.inputs if copy.pad_value is not None]
        self._variants: list[tuple[list[Values], list[Values]]] = []

    def replay(self) -> None:
        """Has no effect."""
        recording, space = self._recording, self._recording.space
        if recording.keepalive is not None and recording.keepalive.with_new_seed is not None:
            raise Disagreement("it draws random numbers, and more of them for a longer batch")
        try:
            space.acquire(self._call.stream)
            self._bridge.hand_over()
            self._informative = self._has_values()
            self._saved = [library.clone(array) for library, array in self._state]
            if (usual := self._run(lambda: None)) is None:
                raise Disagreement("it tests values that padding changes")
            self._usual = usual
            self._result = recording.results.outline(self._given)
            if self._informative and not self._verified.independent:
                self._probe_padding()
        finally:
            self._bridge.take_back()
            space.release(self._call.stream)

    def _run(self, alter: Callable[[], None]) -> list[Values] | None:
        """Returns the outputs, the arguments that it writes, and the state."""
        recording, leaves = self._recording, self._call.leaves
        if not recording.load(leaves, self._bridge):
            return None
        alter()
        if not recording.fits_values():
            return None
        try:
            recording.launch(self._call.stream, self._bridge)
            arrays = [
                (out.library, out.as_captured(self._given)) for out in recording.results.outputs
            ]
            arrays += [(c.library, c.own_rows(leaves[c.leaf])) for c in recording.written.values()]
            return [library.to_numpy(array) for library, array in (*arrays, *self._state)]
        finally:
            for (library, array), saved in zip(self._state, self._saved, strict=True):
                library.write_back(array, saved, range(1 << 62), False)

    def _has_values(self) -> bool:
        """A batch of zeros would hide most differences."""
        values = (copy.library.to_numpy(self._call.leaves[copy.leaf])[0] for copy in self._batch)
        return bool(self._call.rows) and (not self._batch or any(each.any() for each in values))

    def _probe_padding(self) -> None:
        """Padding with 0 may happen to do no harm, as in the maximum of positive numbers. So the
        real rows and zeros change places: other values might not be valid, as indices say."""
        rows, leaves = self._call.rows or 0, self._call.leaves

        def pad_with_rows() -> None:
            for copy in self._batch:
                padding, own = copy.padding(rows), copy.own_rows(leaves[copy.leaf])
                count = min(rows, len(padding))
                copy.library.copy(padding[:count], own[:count])

        def clear_rows() -> None:
            for copy in self._batch:
                copy.library.fill(copy.own_rows(leaves[copy.leaf]), 0)

        def swap() -> None:
            pad_with_rows()
            clear_rows()

        pairs = (self._usual, self._run(pad_with_rows)), (self._run(clear_rows), self._run(swap))
        self._variants = [(one, other) for one, other in pairs if one and other]

    def compare(self, result: Any, ran_other_code: bool) -> None:
        """Takes the plain call's result, and teaches the graph's outputs their axes."""
        recording, leaves = self._recording, self._call.leaves
        outputs, plain = recording.results.outputs, dict[int, Any]()
        _pair(result, self._result, plain)
        self._bridge.hand_over()
        expected = [out.library.to_numpy(plain[id(out)])[0] for out in outputs]
        for output, values in zip(outputs, expected, strict=True):
            self._learn_axes(output, values.shape)
        arrays = [(copy.library, leaves[copy.leaf]) for copy in recording.written.values()]
        expected += [library.to_numpy(array)[0] for library, array in (*arrays, *self._state)]
        foreign = recording.keepalive is not None
        share = 1 - (self._call.rows or 0) / (self._call.bucket or 1)
        for index, values in enumerate(expected):
            part = corner(values.shape)
            got, rounding = self._usual[index]
            if not _close(got[part], values, rounding if foreign else 0, share):
                raise Disagreement("a padded replay gave other values than the function did")
            for one, other in self._variants:
                if one[index][0][part].tobytes() != other[index][0][part].tobytes():
                    raise Disagreement("the results of real rows depend on the padding")
        if ran_other_code:
            self._verified.apart.add(self._call.rows or 0)
        elif self._informative:
            self._verified.independent = True
            self._verified.lengths.add(self._call.rows or 0)

    def _learn_axes(self, output: Any, shape: tuple[int, ...]) -> None:
        rows, bucket, padded = self._call.rows or 0, self._call.bucket or 1, output.layout.shape
        cuts = {
            axis: n // bucket for axis, n in enumerate(padded) if shape[axis : axis + 1] != (n,)
        }
        known, output.cuts = output.cuts, output.cuts or cuts
        whole = all(padded[axis] % bucket == 0 for axis in cuts)
        if not whole or (output.shape_for(rows) or padded) != shape or (known and known != cuts):
            raise Disagreement(f"a result's shape is {shape}, and {padded} with padding")


def _written_state(recording: Recording, verified: Verified) -> list[Any]:
    """Picks the program's arrays that a graph may write, if they are all that it may."""
    arrays = [(library, array) for library, ref in verified.state if (array := ref()) is not None]
    written = [each for each in arrays if any(map(recording.writes.overlap, spans_of([each])))]
    if not recording.writes.within(spans_of(written)):
        raise Disagreement("it writes to memory that could not be put back after a trial")
    return written


def _pair(plain: Any, padded: Any, arrays: dict[int, Any]) -> None:
    """Finds the plain result's array for each Output of the padded one."""
    if plain is padded:
        return
    if library_of(plain) is not None and getattr(padded, "library", None) is library_of(plain):
        if padded.library.layout(plain).traits == padded.layout.traits:
            arrays[id(padded)] = plain
            return
    elif type(plain) is type(padded):
        one, other = tree.take_apart(plain), tree.take_apart(padded)
        if one is not None and other is not None and one[0] == other[0]:
            for parts in zip(one[1], other[1], strict=True):
                _pair(*parts, arrays)
            return
        if one is None and tree.bits(plain) == tree.bits(padded):
            return
    raise Disagreement("a result that is no array depends on the length of the batch")


def _close(got: NDArray[Any], expected: NDArray[Any], rounding: float, share: float) -> bool:
    """A library may sum in another order for a longer batch, which only rounding shows. That leaves
    the norm alone, unlike a factor made of the batch's length, of which `share` is padding."""
    if got.tobytes() == expected.tobytes() or not rounding:
        return got.tobytes() == expected.tobytes()
    got, expected = (
        each.astype(np.result_type(each, "f4") if each.dtype.kind != "V" else "f4")
        for each in (got, expected)
    )
    finite = np.isfinite(expected)
    scale = float(np.abs(expected[finite]).max(initial=0))
    if not np.allclose(got, expected, 0, scale * math.sqrt(rounding), equal_nan=True):
        return False
    norms = (np.square(np.abs(each[finite]), dtype="f8").sum() ** 0.5 for each in (got, expected))
    return math.isclose(*norms, rel_tol=share / 4)
