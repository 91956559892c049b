"""The profiler: what each stream did, and when."""

from __future__ import annotations

import functools
import importlib
import os
import warnings
from collections.abc import Generator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from xpuruntime import _arguments, _core, _go, _interrupts, _native
from xpuruntime._profiler.records import MemorySample, Span, sample_of, span_of
from xpuruntime._profiler.summary import ProfileSummary
from xpuruntime._profiler.units import one_line
from xpuruntime.errors import XpuRuntimeError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_recording: Profile | None = None


class Profile:
    """The record of one `with profile():` block.

    Ask for its results after the block. They wait for the work that was queued in it, for at most
    their `timeout` or else the profile's. In Jupyter it shows itself as a timeline and tables.
    """

    def __init__(self, max_spans: int, timeout: float | None) -> None:
        self._max_spans = _arguments.clamp("profile", "max_spans", max_spans)
        if self._max_spans < 1:
            raise ValueError(f"profile: max_spans is {max_spans}; give 1 or more")
        _core.check_timeout("profile", timeout)
        self._timeout = timeout
        self._handle: _core.Handle | None = None

    def __enter__(self) -> Profile:
        global _recording
        if self._handle is not None:
            raise XpuRuntimeError("profile: it has recorded before; make a new one")
        _nvtx()  # or the first annotation would show its import
        handle = _core.Handle()
        try:
            _go.start_profile(handle._adopt, self._max_spans)
        except BaseException:
            _native.close(handle)
            raise
        self._handle, _recording = handle, self
        return self

    def _stop(self) -> None:
        global _recording
        if _recording is self and self._handle is not None:
            _recording = None
            self._handle._close()

    @_interrupts.on_failure(_stop)
    def __exit__(self, *exception: object) -> None:
        self._stop()

    def _finished(self, op: str, timeout: float | None) -> int:
        """Waits for the recorded work, and returns the profile's id."""
        if self._handle is None or _recording is self:
            raise XpuRuntimeError(f"{op}: the profile has not ended; ask after its `with` block")
        timeout = self._timeout if timeout is None else timeout
        _go.await_profile(self._handle._id, op=op, timeout=timeout)
        return self._handle._id

    @functools.cached_property
    def _records(self) -> tuple[tuple[Span, ...], tuple[MemorySample, ...]]:
        reply = _go.profile_timeline(self._finished("Profile.spans", None))
        spans, samples = reply["Spans"] or (), reply["Memory"] or ()
        return tuple(map(span_of, spans)), tuple(map(sample_of, samples))

    @property
    def spans(self) -> tuple[Span, ...]:
        """The kernels, copies, fills, replays, waits and annotations, by their start."""
        return self._records[0]

    @property
    def memory(self) -> tuple[MemorySample, ...]:
        """Bytes allocated and reserved, at the start and after each allocation and free."""
        return self._records[1]

    def summary(self, *, timeout: float | None = None) -> ProfileSummary:
        """Returns times by name, bandwidths, each stream's busy share and the copies' overlap."""
        return ProfileSummary(_go.profile_summary(self._finished("Profile.summary", timeout)))

    def export_chrome_trace(
        self, path: str | os.PathLike[str], *, timeout: float | None = None
    ) -> None:
        """Writes a trace in Chrome's JSON format, which Perfetto (ui.perfetto.dev) opens."""
        name = os.fspath(path)
        text = _go.profile_trace(self._finished("Profile.export_chrome_trace", timeout))
        with open(name, "w", encoding="utf-8") as file:
            file.write(text)

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        title: str | None = None,
        start_ms: float | None = None,
        end_ms: float | None = None,
        timeout: float | None = None,
    ) -> Figure:
        """Draws the timeline, and returns the matplotlib Figure. It needs the extra `plot`.

        Compute has warm colours, copies cool ones, and waits are thin grey bars. Memory is below.

        Args:
            path: Saves it there too, in the format that the name ends in.
            title: The figure's title.
            start_ms: Leaves out what came earlier.
            end_ms: Leaves out what came later.
            timeout: The most seconds to wait for the recorded work.
        """
        op = "Profile.plot"
        if title is not None:
            _arguments.require(op, "title", title, str)
        if start_ms is not None and end_ms is not None and not start_ms < end_ms:
            raise ValueError(
                f"{op}: start_ms is {start_ms} and end_ms {end_ms}; end after the start"
            )
        try:
            from xpuruntime._profiler.plot import draw
        except ImportError as error:
            raise ImportError(f'{op}: {error}; pip install "xpuruntime[plot]"') from error
        summary = self.summary(timeout=timeout)
        figure = draw(self.spans, self.memory, summary, title, start_ms, end_ms)
        if path is not None:
            _save(figure, os.fspath(path))
        return figure

    def _repr_html_(self) -> str | None:
        import base64
        import io

        try:
            tables = self.summary()._repr_html_()
            figure = self.plot()
        except XpuRuntimeError:
            return None
        except ImportError:
            return f"{tables}<p>Install matplotlib to see the timeline.</p>"
        _save(figure, picture := io.BytesIO(), format="png")
        source = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
        return f'<img alt="The timeline" style="max-width:100%" src="{source}">{tables}'

    def __repr__(self) -> str:
        ended = "recording" if _recording is self else "ended"
        return f"<Profile {'not begun' if self._handle is None else ended}>"


def _save(figure: Figure, where: Any, **options: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a name in any script will do
        figure.savefig(where, **options)


def profile(*, max_spans: int = 100_000, timeout: float | None = None) -> Profile:
    """`with profile() as p:` records the work of every thread, stream and device.

    One profile records at a time. Leaving the block waits for nothing.

    On a busy stream one operation's end is the next one's start, so each costs one event. An idle
    stream, the default stream and one whose handle was read get a start event too, which keeps
    gaps and other libraries' work out of the span.

    Args:
        max_spans: It keeps this many of the newest spans, and as many memory samples. The summary,
            the plot and the trace say how many were dropped, and no figure includes those.
        timeout: The most seconds that its results wait, unless they are given their own.
    """
    return Profile(max_spans, timeout)


@functools.cache
def _nvtx() -> ModuleType | None:
    try:
        return importlib.import_module("nvtx")
    except ImportError:
        return None


def annotate(name: str) -> _interrupts.Block[None]:
    """A `with` block or decorator that names a range of a profile's timeline.

    It gives a span of kind `"annotation"` on the host, and on each stream one of kind `"annotated"`
    from the first to the last work queued in it. It leaves out the work of other threads that
    annotate, but does not tell apart the asyncio tasks of one thread. In a coroutine or a generator
    use `with`, because the decorator covers only the call that creates it.

    Where NVIDIA's `nvtx` package is installed, it is also an NVTX range for Nsight Systems, with or
    without a profile.
    """
    if callable(name):
        raise TypeError('annotate: name must be of type str; to decorate, write @annotate("name")')
    return _annotating(_arguments.require("annotate", "name", name, str))


@_interrupts.contextmanager
def _annotating(name: str) -> Generator[None]:
    scope, nvtx = _core.Handle(), _nvtx()
    ranges: list[object] = []

    def end() -> None:
        if nvtx and ranges:
            nvtx.end_range(ranges.pop())
        if recorded:
            _native.close(scope)

    recorded = _recording is not None
    try:
        if recorded:
            _go.annotate(scope._adopt, name)
        if nvtx:
            # Unlike pushed ranges, these may overlap, as those of asyncio tasks do.
            _interrupts.hand_to(ranges.append, nvtx.start_range, one_line(name, 1000))
        yield
        end()
    except BaseException:  # not `finally`, which an interrupt could cut short
        end()
        raise
