"""Timing a function's device work."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from xpuruntime import _arguments, _core
from xpuruntime._numpy import np
from xpuruntime._profiler.units import format_time
from xpuruntime.errors import CaptureError
from xpuruntime.event import Event
from xpuruntime.stream import Stream

_WARMUP_SECONDS = 0.025
_MEASURED_SECONDS = 0.2
_FEWEST_REPEATS, _MOST_REPEATS = 5, 1000

# Calls that may be unfinished at once: enough to keep the device fed, too few to fill its queue.
_IN_FLIGHT = 3


class Benchmark(NamedTuple):
    """What `benchmark` measured.

    Attributes:
        device_ms: The milliseconds of each call's work on the device.
        host_ms: The milliseconds until each call returned.
    """

    device_ms: tuple[float, ...]
    host_ms: tuple[float, ...]

    @property
    def repeats(self) -> int:
        """How many calls were timed."""
        return len(self.device_ms)

    @property
    def median_ms(self) -> float:
        """The median time on the device."""
        return float(np.median(self.device_ms))

    @property
    def mean_ms(self) -> float:
        """The mean time on the device."""
        return sum(self.device_ms) / self.repeats

    @property
    def min_ms(self) -> float:
        """The shortest time on the device."""
        return min(self.device_ms)

    @property
    def max_ms(self) -> float:
        """The longest time on the device."""
        return max(self.device_ms)

    @property
    def spread_ms(self) -> float:
        """The width of the middle half of the times on the device."""
        return float(np.percentile(self.device_ms, 75) - np.percentile(self.device_ms, 25))

    @property
    def host_median_ms(self) -> float:
        """The host's median time. If it is near `median_ms` the host is the limit: use a graph."""
        return float(np.median(self.host_ms))

    def __repr__(self) -> str:
        return (
            f"<Benchmark device {format_time(self.median_ms)} "
            f"(spread {format_time(self.spread_ms)}, "
            f"{format_time(self.min_ms)} to {format_time(self.max_ms)}), "
            f"host {format_time(self.host_median_ms)}, {self.repeats} calls>"
        )


def _count(name: str, value: int | None, least: int) -> int | None:
    if value is not None and (value := _arguments.clamp("benchmark", name, value)) < least:
        raise ValueError(f"benchmark: {name} is {value}; give {least} or more, or None")
    return value


def benchmark(
    fn: Callable[..., object],
    /,
    *args: Any,
    warmup: int | None = None,
    repeats: int | None = None,
    stream: Stream | None = None,
    timeout: float | None = None,
) -> Benchmark:
    """Calls `fn(*args)` many times, and times each call on the device and on the host.

    Each call lies between two events on the stream, so work on other streams counts only if `fn`
    makes that one wait for it. Caches stay warm between calls.

    Args:
        fn: A plain function that queues work.
        *args: Its arguments.
        warmup: How many calls come first, untimed. By default one, and then calls for 25 ms.
        repeats: How many calls are timed. By default calls for about 0.2 s: 5 to 1,000.
        stream: Is current during the calls. By default the current stream.
        timeout: The most seconds of each wait for the device.

    Raises:
        CaptureError: The stream is capturing.
    """
    _arguments.require_function("benchmark", "fn", fn)
    warmup, repeats = _count("warmup", warmup, 0), _count("repeats", repeats, 1)
    _core.check_timeout("benchmark", timeout)
    chosen = _core.current_stream() if stream is None else stream
    if _arguments.require("benchmark", "stream", chosen, Stream).is_capturing:
        raise CaptureError("benchmark: the stream is capturing, so nothing runs; time the replay")

    def warm_call() -> float:
        began = time.perf_counter()
        fn(*args)
        chosen._wait_for_work(timeout)
        return time.perf_counter() - began

    with chosen:
        chosen._wait_for_work(timeout)
        if warmup is None:
            warm_call()  # it may compile or allocate
            spent = warm_call()
            while spent < _WARMUP_SECONDS:
                spent += warm_call()
        for _ in range(warmup or 0):
            warm_call()
        return _measure(lambda: fn(*args), chosen, repeats, timeout)


def _measure(
    call: Callable[[], object], stream: Stream, repeats: int | None, timeout: float | None
) -> Benchmark:
    pairs = [(Event(enable_timing=True), Event(enable_timing=True)) for _ in range(_IN_FLIGHT)]
    device_ms: list[float] = []
    host_ms: list[float] = []
    deadline = time.perf_counter() + _MEASURED_SECONDS

    def read_oldest() -> None:
        start, end = pairs[len(device_ms) % _IN_FLIGHT]
        device_ms.append(start.elapsed_time(end, timeout=timeout))

    while len(host_ms) < (repeats or _MOST_REPEATS):
        if repeats is None and len(host_ms) >= _FEWEST_REPEATS and time.perf_counter() > deadline:
            break
        if len(host_ms) >= _IN_FLIGHT:
            read_oldest()
        start, end = pairs[len(host_ms) % _IN_FLIGHT]
        start.record(stream)
        began = time.perf_counter()
        call()
        took = time.perf_counter() - began
        end.record(stream)
        host_ms.append(took * 1e3)
    while len(device_ms) < len(host_ms):
        read_oldest()
    return Benchmark(tuple(device_ms), tuple(host_ms))
