"""The picture of a profile: a row for each stream, and the memory in use below them."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from xpuruntime import _go
from xpuruntime._profiler.records import MemorySample, Span
from xpuruntime._profiler.summary import ProfileSummary, StreamSummary
from xpuruntime._profiler.units import one_line, time_unit

# Compute is warm and copies are cool, so that their overlap shows before any label is read.
_COMPUTE_COLOURS = ("#e8772e", "#c23b3b", "#e3b023", "#b5579c", "#8c5a2b")
_OTHER_COMPUTE = ("other compute", "#f2b48c")
_COPY_COLOURS = {"host to device": "#2f6fbd", "device to host": "#1f9e89"}
_OTHER_COPY, _FILL, _WAIT = ("other copies", "#7c6fc4"), ("fill", "#7f8c99"), ("waiting", "#d5d9de")
_RANGE, _INK, _FAINT = "#e9e4f2", "#22262b", "#6b7280"

_MOST_STREAMS, _MOST_HOST_ROWS = 24, 6
_WIDTH, _ROW_HEIGHT = 11.0, 0.46  # inches
_LETTERS_ACROSS = 135  # of a bar's label, over the whole axis
_FINEST = 1 / 4000  # gaps below this share of the axis are less than a pixel


class _Row(NamedTuple):
    label: str
    note: str
    spans: list[Span]


def _text(name: str, longest: int = 32) -> str:
    return one_line(name, longest).replace("$", r"\$")  # or matplotlib sets it as mathematics


def _host_rows(spans: Sequence[Span]) -> list[_Row]:
    """Gives each thread as many rows as its ranges are deep."""
    threads: dict[int, list[list[Span]]] = {}
    for span in sorted(
        (s for s in spans if s.device is None), key=lambda s: (s.start_ms, -s.end_ms)
    ):
        levels = threads.setdefault(span.stream_id, [])
        level = next((each for each in levels if each[-1].end_ms <= span.start_ms), None)
        if level is not None:
            level.append(span)
        elif len(levels) < _MOST_HOST_ROWS:
            levels.append([span])
    rows = [
        _Row("" if depth else "host" if level[0].kind == "annotation" else "host reads", "", level)
        for levels in threads.values()
        for depth, level in enumerate(levels)
    ]
    return rows[:_MOST_HOST_ROWS]


def _stream_rows(spans: Sequence[Span], summary: ProfileSummary) -> list[_Row]:
    by_stream = collections.defaultdict(list)
    for span in spans:
        if span.kind != "annotated":
            by_stream[span.device, span.stream_id].append(span)
    busiest = set(sorted(summary.streams, key=lambda s: -s.busy_ms)[:_MOST_STREAMS])
    several = len({s.device for s in summary.streams}) > 1

    def first_work(s: StreamSummary) -> tuple[str, float, int]:
        work = (span for span in by_stream[s.device, s.stream_id] if span.kind != "wait")
        return s.device, next(work).start_ms, s.stream_id

    return [
        _Row(
            _text(s.stream) + (f"\n{s.device}" if several else ""),
            f"{s.busy_share:.0%} busy",
            by_stream[s.device, s.stream_id],
        )
        for s in sorted(busiest, key=first_work)  # so that a pipeline runs from top to bottom
    ]


def _style(span: Span, compute: dict[str, str]) -> tuple[str, str]:
    """Returns a span's entry in the legend, and its colour."""
    if span.kind in ("kernel", "replay"):
        return (span.name, compute[span.name]) if span.name in compute else _OTHER_COMPUTE
    if span.kind == "copy":
        return (span.name, _COPY_COLOURS[span.name]) if span.name in _COPY_COLOURS else _OTHER_COPY
    return {"fill": _FILL, "wait": _WAIT}.get(span.kind, ("", _RANGE))


def _bars(spans: list[Span], extent: float) -> list[tuple[float, float]]:
    """Returns starts and widths, with spans too small to tell apart joined, and none invisible."""
    finest = extent * _FINEST
    bars: list[list[float]] = []
    for span in spans:
        if bars and span.duration_ms < 4 * finest and span.start_ms - bars[-1][1] < finest:
            bars[-1][1] = max(bars[-1][1], span.end_ms)
        else:
            bars.append([span.start_ms, span.end_ms])
    return [(start, max(end - start, 2 * finest)) for start, end in bars]


def _draw_rows(
    axes: Any, rows: list[_Row], summary: ProfileSummary, start: float, end: float
) -> dict[tuple[str, str], None]:
    """Draws the spans, and returns the legend's entries."""
    names = dict.fromkeys(n.name for n in summary.names if n.kind in ("kernel", "replay"))
    compute = dict(zip(names, _COMPUTE_COLOURS, strict=False))
    legend: dict[tuple[str, str], None] = {}
    for y, row in enumerate(rows):
        groups = collections.defaultdict(list)
        for span in row.spans:
            trivial = span.kind == "wait" and span.duration_ms <= (end - start) * _FINEST
            if span.end_ms >= start and span.start_ms <= end and not trivial:
                groups[_style(span, compute)].append(span)
        for style, spans in groups.items():
            bars, height = _bars(spans, end - start), 0.16 if style == _WAIT else 0.7
            narrowest = sorted(width for _, width in bars)[len(bars) // 2]
            edge = 0.6 if narrowest > (end - start) / 300 else 0
            look = {"facecolors": style[1], "edgecolors": "white", "linewidths": edge}
            axes.broken_barh(bars, (y - height / 2, height), zorder=2 + (style != _WAIT), **look)
            legend[style] = None
        for span in itertools.chain(*groups.values()):
            left, right = max(span.start_ms, start), min(span.end_ms, end)
            room = int((right - left) / (end - start) * _LETTERS_ACROSS)
            ranged = span.kind == "annotation"
            if span.kind != "wait" and room >= (3 if ranged else len(span.name) + 2):
                look = {"color": _INK if ranged else "white", "fontsize": 8, "zorder": 4}
                axes.text(
                    (left + right) / 2, y, _text(span.name, room), ha="center", va="center", **look
                )
        axes.text(1.008, y, row.note, transform=axes.get_yaxis_transform(), va="center", color=_INK)
    axes.set_yticks(range(len(rows)), [row.label for row in rows], color=_INK)
    axes.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    return legend


def _draw_memory(axes: Any, samples: Sequence[MemorySample], start: float, end: float) -> None:
    series = collections.defaultdict(list)
    for sample in samples:
        if sample.time_ms <= end:
            series[sample.device, sample.kind].append(sample)
    peak = max((s.allocated for each in series.values() for s in each), default=0)
    unit = _go.size_unit(peak)
    name = _go.format_bytes(unit).removeprefix("1 ")
    several = len({device for device, _ in series}) > 1
    colours = itertools.cycle(("#4b5563", "#7c6fc4", "#1f9e89", "#c23b3b"))
    for (device, kind), each in series.items():
        times, sizes = [s.time_ms for s in each] + [end], [s.allocated / unit for s in each]
        colour, label = next(colours), f"{kind} on {device}" if several else kind
        axes.step(times, sizes + sizes[-1:], where="post", color=colour, linewidth=1.2, label=label)
        axes.fill_between(
            times, sizes + sizes[-1:], step="post", color=colour, alpha=0.1, linewidth=0
        )
    axes.set_ylim(0, 1.15 * peak / unit or 1)
    axes.set_ylabel(f"memory\nin use, {name}", rotation=0, ha="right", va="center", color=_INK)
    axes.locator_params(axis="y", nbins=3)
    if series:
        axes.legend(
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            handlelength=1,
            borderaxespad=0.1,
        )


def draw(
    spans: Sequence[Span],
    samples: Sequence[MemorySample],
    summary: ProfileSummary,
    title: str | None,
    start_ms: float | None,
    end_ms: float | None,
) -> Figure:
    rows = _host_rows(spans) + _stream_rows(spans, summary)
    start = min((s.start_ms for s in spans), default=0.0) if start_ms is None else start_ms
    end = max((s.end_ms for s in spans), default=0.0) if end_ms is None else end_ms
    end = max(end, start + 1e-3)

    heights = [_ROW_HEIGHT * max(len(rows), 2), *([0.8] if samples else [])]
    figure = Figure(figsize=(_WIDTH, sum(heights) + 1.5), dpi=150, layout="constrained")
    grid = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)
    top, bottom = grid[0, 0], grid[-1, 0]
    legend = _draw_rows(top, rows, summary, start, end)
    if samples:
        _draw_memory(bottom, samples, start, end)

    name, unit = time_unit(end - start)
    for axes in grid.flat:
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color(_WAIT[1])
        axes.tick_params(length=0)
        axes.grid(axis="x", color="#eceef1", zorder=0)
    bottom.set_xlim(start, end)
    bottom.xaxis.set_major_formatter(lambda ms, _: f"{ms / unit:,.9g} {name}")
    bottom.tick_params(axis="x", colors=_FAINT)

    devices = ", ".join(dict.fromkeys(s.device for s in summary.streams))
    hidden = len(summary.streams) - _MOST_STREAMS
    notes = [
        summary._headline(),
        summary._caveat(),
        f"{hidden} quieter streams are not shown" * (hidden > 0),
    ]
    heading = _text(title, 100) if title is not None else f"Profile of {devices or 'no device'}"
    figure.suptitle(heading, x=0.01, ha="left", fontsize=13, fontweight="bold", color=_INK)
    top.set_title("\n".join(filter(None, notes)), loc="left", fontsize=10, color=_FAINT)
    entries = sorted((entry for entry in legend if entry[0]), key=lambda entry: entry == _WAIT)
    if entries:
        handles = [Patch(color=colour) for _, colour in entries]
        labels = [" " + _text(label) for label, _ in entries]  # a leading "_" would hide one
        figure.legend(
            handles, labels, loc="outside lower center", ncols=6, frameon=False, handletextpad=0.3
        )
    return figure
