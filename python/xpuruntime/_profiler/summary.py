"""A profile's summary, as numbers, text and HTML."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from xpuruntime import _go
from xpuruntime._profiler.units import NANOSECONDS_IN_MS, format_time, one_line


class NameSummary(NamedTuple):
    """The durations of the spans of one kind and name.

    Attributes:
        kind: As in a `Span`.
        name: As in a `Span`.
        calls: How many spans there were.
        total_ms: The sum of their durations.
        mean_ms: The mean.
        min_ms: The shortest.
        p50_ms: The median.
        p90_ms: The 90th percentile.
        p99_ms: The 99th percentile.
        max_ms: The longest.
    """

    kind: str
    name: str
    calls: int
    total_ms: float
    mean_ms: float
    min_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    max_ms: float


class CopySummary(NamedTuple):
    """The copies of one direction.

    Attributes:
        direction: The `name` of their spans.
        calls: How many there were.
        nbytes: The sum of their sizes.
        time_ms: How long any of them ran.
        gb_per_s: The bandwidth over that time.
    """

    direction: str
    calls: int
    nbytes: int
    time_ms: float
    gb_per_s: float


class StreamSummary(NamedTuple):
    """How much one stream worked.

    Attributes:
        device: The name of its device.
        stream: Its name.
        stream_id: Tells apart streams with one name.
        busy_ms: How long it worked, which leaves out waits.
        busy_share: That as a share of the profile's duration.
    """

    device: str
    stream: str
    stream_id: int
    busy_ms: float
    busy_share: float


class ProfileSummary:
    """What a profile adds up to. Printing it gives tables, and `summary[name]` a row of `names`.

    Attributes:
        names: For each kind and name, the count, total, mean and percentiles of its durations.
        copies: For each direction, the bytes, and `gb_per_s` over the time in which any copy ran.
        streams: For each stream, its `busy_share` of `duration_ms`. Waiting is not busy.
        duration_ms: From the start of the first work to the end of the last.
        copying_ms: The time in which any copy ran.
        overlap: The share of `copying_ms` in which a kernel or a replay ran too.
        dropped_spans: How many of the oldest spans were dropped. No figure includes them.
        dropped_samples: The same for memory samples.
    """

    def __init__(self, reply: _go.Summary) -> None:
        def ms(row: Any, *names: str) -> list[Any]:
            return [row[name] / NANOSECONDS_IN_MS for name in names]

        times = "Total", "Mean", "Min", "P50", "P90", "P99", "Max"
        self.names = [
            NameSummary(n["Kind"], n["Name"], n["Count"], *ms(n, *times))
            for n in reply["Names"] or ()
        ]
        self.copies = [
            CopySummary(c["Direction"], c["Count"], c["Bytes"], ms(c, "Time")[0], c["Bandwidth"])
            for c in reply["Copies"] or ()
        ]
        # Now, so that printing needs no Go, as in a forked child.
        self._sizes = {c.nbytes: _go.format_bytes(c.nbytes) for c in self.copies}
        self.streams = [
            StreamSummary(at["Device"], at["Name"], at["ID"], ms(s, "Busy")[0], s["Share"])
            for s in reply["Streams"] or ()
            for at in [s["Lane"]]
        ]
        self.duration_ms: float = ms(reply, "Duration")[0]
        self.copying_ms: float = ms(reply, "Copying")[0]
        self.overlap: float = reply["Overlap"]
        self.dropped_spans: int = reply["DroppedSpans"]
        self.dropped_samples: int = reply["DroppedSamples"]

    def __getitem__(self, name: str) -> NameSummary:
        """Returns the row of a name. For an annotation, that is its time on the host."""
        rows = [row for row in self.names if row.name == name]
        if not rows:
            known = sorted({row.name for row in self.names})
            raise KeyError(f"the profile has nothing called {name!r}; it has {known}")
        return min(rows, key=lambda row: (row.kind == "annotated", row.kind == "annotation"))

    def __contains__(self, name: object) -> bool:
        return any(row.name == name for row in self.names)

    def __iter__(self) -> Iterator[NameSummary]:
        return iter(self.names)

    def _size_of(self, copies: CopySummary) -> str:
        sizes: dict[int, str] = getattr(self, "_sizes", {})  # one pickled by 0.1.0 has none
        return sizes.get(copies.nbytes) or _go.format_bytes(copies.nbytes)

    def _headline(self) -> str:
        if not self.duration_ms:
            return "No work ran"
        text = f"{format_time(self.duration_ms)} from the first work to the last"
        if self.copies:
            text += f"; {self.overlap:.0%} of copy time overlapped compute"
        return text

    def _caveat(self) -> str:
        if not self.dropped_spans and not self.dropped_samples:
            return ""
        return (
            f"The oldest {self.dropped_spans:,} spans and {self.dropped_samples:,} memory samples "
            "were dropped; raise max_spans to keep them"
        )

    def _tables(self) -> Iterator[tuple[int, list[list[str]]]]:
        """Yields how many columns hold text, and rows of which the first is the header."""
        names = [
            [one_line(n.name), n.kind, f"{n.calls:,}", *map(format_time, times)]
            for n in self.names
            for times in [(n.total_ms, n.mean_ms, n.p50_ms, n.p90_ms, n.p99_ms, n.max_ms)]
        ]
        copies = [
            [c.direction, f"{c.calls:,}", self._size_of(c), f"{c.gb_per_s:.3g}"]
            for c in self.copies
        ]
        streams = [
            [one_line(s.stream), s.device, format_time(s.busy_ms), f"{s.busy_share:.0%}"]
            for s in self.streams
        ]
        for texts, header, rows in [
            (2, "name kind count total mean p50 p90 p99 max", names),
            (1, "copy count size GB/s", copies),
            (2, "stream device busy share", streams),
        ]:
            if rows:
                yield texts, [header.split(), *rows]

    def __repr__(self) -> str:
        parts = [self._headline()]
        for texts, rows in self._tables():
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            pads = [str.ljust] * texts + [str.rjust] * (len(widths) - texts)
            lines = (zip(pads, row, widths, strict=True) for row in rows)
            parts.append("\n".join("  ".join(pad(c, w) for pad, c, w in line) for line in lines))
        return "\n\n".join(filter(None, [*parts, self._caveat()]))

    def _repr_html_(self) -> str:
        from html import escape

        def cell(tag: str, text: str, left: bool) -> str:
            # Each dollar sign stands alone, or a notebook would set what lies between two as TeX.
            safe = escape(text).replace("$", "<span>$</span>")
            return f'<{tag} style="text-align:{"left" if left else "right"}">{safe}</{tag}>'

        parts = [f"<p>{escape(text)}</p>" for text in (self._headline(), self._caveat()) if text]
        for texts, rows in self._tables():
            lines = (
                "".join(cell("td" if r else "th", text, c < texts) for c, text in enumerate(row))
                for r, row in enumerate(rows)
            )
            parts.append(f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>")
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
