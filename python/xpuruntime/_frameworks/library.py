"""The interface to one library's arrays, settings, streams and memory."""

from __future__ import annotations

import abc
import bisect
import contextlib
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from xpuruntime._frameworks.sizes import SizeLog
from xpuruntime._numpy import np
from xpuruntime.errors import CaptureError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from xpuruntime._frameworks.keepalive import KeepAlive, Pool
    from xpuruntime._frameworks.session import Part, Session
    from xpuruntime.buffer import Buffer
    from xpuruntime.device import Device
    from xpuruntime.stream import Stream

# The addresses of an array's first byte, and of the one after its last.
Span = tuple[int, int]
Read = Callable[[Any], Any]
# Has the runs inside it tell a log what they do with sizes.
SizeFollower = Callable[[SizeLog], contextlib.AbstractContextManager[object]]

# The handle that the frameworks give CUDA's legacy stream.
LEGACY = 0


def handle_of(stream: Stream) -> int:
    """Returns the handle by which the frameworks know a stream."""
    return LEGACY if stream is stream.device.default_stream else stream._handle_for_arrays()


class Spans:
    """A set of addresses."""

    __slots__ = ("_ends", "_starts")

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        for start, end in sorted(span for span in spans if span[0] < span[1]):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(end, self._ends[-1])
            else:
                self._starts.append(start)
                self._ends.append(end)

    def __contains__(self, address: int) -> bool:
        return self.overlap((address, address + 1))

    def within(self, spans: list[Span]) -> bool:
        others, both = Spans(spans), Spans([*spans, *zip(self._starts, self._ends, strict=True)])
        return (both._starts, both._ends) == (others._starts, others._ends)

    def overlap(self, span: Span) -> bool:
        before = bisect.bisect_left(self._starts, span[1]) - 1
        return before >= 0 and span[0] < min(self._ends[before], span[1])


class Layout(NamedTuple):
    """All of an array but its address. Strides count bytes, and `traits` is the library's own."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    traits: Any

    def span(self, address: int) -> Span:
        if 0 in self.shape:
            return address, address
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        back, forth = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return address + back, address + forth + self.itemsize

    def order(self) -> tuple[tuple[int, int], ...]:
        """Lists the axes from the innermost, each with 0 if it is broadcast, 1 if it follows the
        last with no gap, and otherwise 2. Code can hardly tell apart arrays that agree in this."""
        listed, dense = [], self.itemsize
        long = [axis for axis in reversed(range(len(self.shape))) if self.shape[axis] > 1]
        for axis in sorted(long, key=lambda axis: abs(self.strides[axis])):
            step = self.strides[axis]
            listed.append((axis, 0 if step == 0 else 1 if step == dense else 2))
            dense = abs(step) * self.shape[axis] or dense
        return tuple(listed)

    def repacked(self, shape: tuple[int, ...]) -> Layout:
        """Returns a compact layout with the same order, whose axes may be longer."""
        order = list(self.order())
        if shape == self.shape and all(factor < 2 for _, factor in order):
            return self
        for axis in reversed(range(len(shape))):
            if self.shape[axis] <= 1:  # it has no place yet, and gets the one of C's order
                outer = (at for at, (other, _) in enumerate(order) if other < axis)
                order.insert(next(outer, len(order)), (axis, 1))
        strides, dense = list(self.strides), self.itemsize
        for axis, factor in order:
            strides[axis] = dense * factor
            dense = strides[axis] * shape[axis] or dense
        return self._replace(shape=shape, strides=tuple(strides))


class Deviation(NamedTuple):
    """How an array differs from an expected one, where that is finite."""

    error: float  # the largest, which is infinite if they differ anywhere else
    largest: float  # of the expected items
    norms: tuple[float, float]
    rounding: float  # the relative error of one, which integers lack


def misplaced(what: str, place: object, device: Device) -> CaptureError:
    return CaptureError(
        f"graphed call: a {what} on {place} cannot be part of a graph on {device}; "
        f"move it, or make the call under `with xr.Device({str(place)!r}):`"
    )


class Library(abc.ABC):
    """Work goes to the library's own current stream."""

    name: str
    array_type: type

    @abc.abstractmethod
    def traits(self, array: Any, device: Device) -> tuple[bool, Hashable]:
        """Says whether a copy cannot stand for an argument, and what calls must agree on besides
        its shape. Every call asks this, so it is quick, and leaves refusals to `check`."""

    def check(self, array: Any, device: Device, is_result: bool) -> None:  # noqa: B027
        """Refuses an array that cannot go into a graph, or come out of one."""

    @abc.abstractmethod
    def span(self, array: Any) -> Span: ...

    def address(self, array: Any) -> int:
        """Returns where its first item lies."""
        return self.span(array)[0]

    def bounds(self, array: Any) -> Span:
        """Returns the bytes that must move together with an array's."""
        return self.span(array)

    @abc.abstractmethod
    def layout(self, array: Any) -> Layout: ...

    @abc.abstractmethod
    def allocate(self, size: int, like: Any) -> Any:
        """Returns bytes of the same kind of memory as an array's."""

    @abc.abstractmethod
    def window(self, array: Any, address: int, layout: Layout | int) -> Any:
        """Returns another view of an array's allocation. An integer asks for that many bytes."""

    @abc.abstractmethod
    def copy(self, target: Any, source: Any) -> None: ...

    def copy_into(self, target: Any, region: tuple[slice, ...], source: Any) -> None:
        self.copy(target[region], source)

    def copy_all(self, targets: list[Any], sources: list[Any]) -> None:
        """Copies arrays of one dtype, in one launch if it can."""
        for target, source in zip(targets, sources, strict=True):
            self.copy(target, source)

    @abc.abstractmethod
    def fill(self, array: Any, value: Any) -> None: ...

    @abc.abstractmethod
    def clone(self, array: Any, shape: tuple[int, ...] | None = None) -> Any:
        """Copies an array, or its first items on each axis."""

    def adopt(self, array: Any) -> Any:
        """Returns an array that was made on another stream, fit for use on the current one."""
        return array

    def write_back(self, target: Any, source: Any, written: range, changed: bool) -> None:
        """Copies to a caller's array at least those of its bytes that may have been `written`.

        Unless `changed`, they may well be the same.
        """
        self.copy(target, source)

    @abc.abstractmethod
    def to_numpy(self, array: Any) -> tuple[NDArray[Any], float]:
        """Returns its values, and the relative error of one rounding, which integers lack."""

    def equal(self, one: Any, other: Any) -> bool:
        """Says whether two arrays of one shape and dtype have the same bits."""
        return self.to_numpy(one)[0].tobytes() == self.to_numpy(other)[0].tobytes()

    def deviation(self, got: Any, expected: Any) -> Deviation:
        (got, _), (expected, rounding) = self.to_numpy(got), self.to_numpy(expected)
        if not rounding:
            return Deviation(math.inf, 0, (0, 0), 0)
        wide = "c16" if got.dtype.kind == "c" else "f8"
        got, expected = got.astype(wide), expected.astype(wide)
        finite = np.isfinite(expected)
        alike = np.array_equal(got[~finite], expected[~finite], equal_nan=True)
        got, expected = got[finite], expected[finite]
        error, largest = (float(np.abs(each).max(initial=0)) for each in (got - expected, expected))
        norms = float(np.linalg.norm(got)), float(np.linalg.norm(expected))
        return Deviation(error if alike else math.inf, largest, norms, rounding)

    def sharing(self, memory: Any) -> tuple[bool, bool]:
        """Says whether other arrays view some memory, and whether its address may be known to
        work that does not declare it."""
        return False, True

    @abc.abstractmethod
    def owner(self, array: Any, is_argument: bool) -> object:
        """Returns an object whose end means that no call will meet the array again, or None."""

    def describe(self, array: Any) -> bytes | None:
        """Returns where and how an array lies, if the C module can read that by itself."""
        return None

    @abc.abstractmethod
    def probes(self, array: Any, described: bool) -> Sequence[Read]:
        """Returns functions of an array in the program's state, whose values a graph builds in."""

    def restorer(self, array: Any) -> Callable[[], None] | None:
        """Returns a function that points an array at its present memory again, if it can move."""
        return None

    def attribute_probes(self, array: Any) -> dict[str, Read]:
        """Returns more of those, each of which matters only to code that uses the name."""
        return {}

    def attribute_fields(self, array: Any) -> dict[Any, Collection[str]]:
        """Returns the getters of objects that an array holds, each with the names that use it."""
        return {}

    def as_found(self, array: Any) -> Any:
        """Returns what of an array in the state a replay can change just as the function does."""
        return None

    def marks(self, array: Any) -> Hashable:
        """Returns what a function may set on an argument, and a replay would not."""
        return None

    def connect(self, padded: Any, source: Any) -> None:  # noqa: B027
        """Lets gradients pass from a padded copy to its source."""

    def borrow(self, array: Any, keepalive: KeepAlive | None) -> Any:
        """Returns an array that a graph has made, in a form that lets the pool's later graphs use
        its memory too. It is then valid only until one of those runs."""
        return array

    @abc.abstractmethod
    def reserved(self, device: Device, pool: Pool | None) -> int:
        """Returns a count of bytes that grows by what a capture takes."""

    @abc.abstractmethod
    def room(self, device: Device, held: int) -> int:
        """Returns how many more bytes it could allocate, beside the `held` ones of graphs."""

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError)


class Framework(Library):
    """A library with streams and an allocator of its own."""

    # Types whose instances cannot change, and compare without running Python.
    value_types: tuple[type, ...] = ()
    # Types whose instances hold the program's state, even if they are a runtime's.
    program_types: tuple[type, ...] = ()
    event_types: tuple[type, ...] = ()
    # How the names start of modules that only build and load kernels, with files and whatever else.
    compilers: tuple[str, ...] = ()
    # Code that only fills in a new object, so that its names need no following.
    constructors: tuple[CodeType, ...] = ()

    @abc.abstractmethod
    def uses_gpus(self) -> bool: ...

    def is_on_gpu(self, array: Any) -> bool:
        return True

    def view_in_numpy(self, op: str, array: Any) -> NDArray[Any]:
        """Returns the values of an array that is not on a GPU, with no copy if it can."""
        return np.asarray(array)

    def for_upload(self, op: str, array: Any) -> tuple[NDArray[Any], Callable[[Buffer], Any]]:
        """Returns the bits of an array that is not on a GPU, and a `from_buffer` that makes an
        array like it of them."""
        return self.view_in_numpy(op, array), self.from_buffer

    @abc.abstractmethod
    def from_buffer(self, buffer: Buffer) -> Any:
        """Copies a Buffer into its own memory, which its own rules for streams then govern."""

    @abc.abstractmethod
    def packed(self, op: str, array: Any, for_numpy: bool) -> Any:
        """Returns an array or a copy of it that `asbuffer` takes. `for_numpy` allows a wider dtype
        where NumPy lacks the array's own."""

    def is_supported(self) -> bool:
        return True

    def remedy(self, names: Collection[str]) -> str | None:
        """Returns its own remedy for a change of state, or an error, that involves some names."""
        return None

    def check_version(self, op: str) -> None:
        """Refuses a release that is too old to work with."""

    @abc.abstractmethod
    def is_runtime(self, module: str) -> bool:
        """Says whether a module only turns calls into launches, whatever its caches hold."""

    def object_probes(self, value: Any) -> Sequence[Read]:
        """Returns functions of the state that one of its objects keeps where Python cannot see."""
        return ()

    def watch_address(self, array: Any) -> dict[Span, Callable[[], int]]:
        """Returns an array's memory if that can be moved, with a function that gives its start."""
        return {}

    def runs_compiled(self, frame: FrameType) -> bool:
        """Says whether a frame stands for Python code that it runs in another form."""
        return False

    def size_follower(self, codes: list[CodeType], kinds: set[type]) -> SizeFollower | None:
        """Returns one if it would miss nothing that some code does, with state of some types."""
        return None

    def settings(self) -> dict[str, Callable[[], Any]]:
        """Returns what reads each switch that changes what its calls do."""
        return {}

    def host_generators(self) -> dict[str, tuple[Callable[[], Any], Callable[[Any, Any], None]]]:
        """Returns what reads and what sets each source of random numbers on the host."""
        return {}

    @abc.abstractmethod
    def part_in(self, session: Session) -> Part | None: ...

    def wrap_waits(self) -> None:
        """Has its waits for the whole device go through `waits.in_turn`, from the first call on."""

    def is_capturing(self) -> bool:
        """Says whether this thread's work now goes into a graph of the library's own."""
        return False

    def watch_memory(self, release: Callable[[], bool]) -> None:
        """Has `release` called when it runs out of memory. That says whether any came back."""

    def retrying(self, release: Callable[[], bool]) -> contextlib.AbstractContextManager[object]:
        """Has an operation that runs out of memory tried again, if `watch_memory` cannot."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def empty_cache(self) -> None: ...

    @abc.abstractmethod
    def current_handle(self, index: int) -> int: ...

    @abc.abstractmethod
    def current_stream(self, index: int) -> Any: ...

    @abc.abstractmethod
    def wrap_stream(self, handle: int, index: int, owner: object = None) -> Any:
        """Returns its own form of a stream, which keeps `owner` alive if the library can."""

    @abc.abstractmethod
    def order(self, first: Any, then: Any, index: int) -> None:
        """Makes one of its streams wait for another."""

    @abc.abstractmethod
    def using(self, stream: Any, index: int) -> contextlib.AbstractContextManager[object]:
        """Makes one of its streams current, and that stream's device."""


def corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Returns the index of an array's first items on each axis."""
    return tuple(map(slice, shape))


def rounding_of(dtype: Any) -> float:
    """Returns the relative error of one rounding to a NumPy dtype, or to one of ml_dtypes."""
    if dtype.kind == "V" and dtype.names is None and "float" in dtype.name:
        return 2.0**-7 if dtype.itemsize == 2 else 2.0**-2
    return float(np.finfo(dtype).eps) if dtype.kind in "fc" else 0.0


def spans_of(arrays: Iterable[tuple[Library, Any]]) -> list[Span]:
    """Lists where arrays lie, but for any that has no memory of its own, or no more."""
    spans = []
    for library, array in arrays:
        with contextlib.suppress(RuntimeError):
            spans.append(library.span(array))
    return spans
