"""profile, annotate and benchmark."""

import collections
import itertools
import json
import sys
import threading
import time
import types
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from support import PATIENCE, ROOT, in_thread, opening_soon, run_python

import xpuruntime as xr

ODD_NAMES = [
    '"quoted" \\',
    "<script>alert(1)</script> &amp;",
    r"$\frac{$ x_$",
    "two\nlines\0",
    "_流",
]
TURNS = 2_000_000  # some milliseconds
SLACK_MS = 0.01


@pytest.fixture
def device(device):
    """Idle: memory that an earlier test's work still uses would add waits to a profile."""
    device.synchronize(PATIENCE)
    return device


def kinds(profile):
    return collections.Counter((span.kind, span.name) for span in profile.spans)


def test_every_kind_of_work_is_recorded(stream, kernels):
    other, pinned = xr.Stream(non_blocking=True, name="other"), xr.empty(1 << 16, kind="pinned")
    x, y, array = xr.empty(1 << 16), xr.empty(1 << 16), np.ones(1 << 16, "float32")
    with xr.GraphCapture(stream) as graph:
        stream.launch(kernels.nop, 1, 1)
        stream.fill(x, 0)
    with xr.profile() as p:
        graph.replay()
        stream.copy(x, array)
        stream.copy(x[:4], array[:4])
        stream.fill(y, 1)
        stream.launch(kernels.nop, 1, 1)
        stream.copy(y, x)
        other.wait_stream(stream)
        other.copy(pinned, y)
        other.copy(array, x)
        x.numpy()
    stream.launch(kernels.nop, 1, 1)
    waits = [span for span in p.spans if span.kind == "wait"]
    assert [span.stream for span in waits] == ["other"]
    assert kinds(p) == {
        ("replay", "graph: nop +1"): 1,
        ("copy", "host to device"): 2,
        ("fill", "fill"): 1,
        ("kernel", "nop"): 1,
        ("copy", "device to device"): 1,
        ("copy", "device to host"): 3,
        ("wait", waits[0].name): 1,
    }
    moved = {copy.direction: copy.nbytes for copy in p.summary().copies}
    size = x.nbytes
    assert moved == {
        "host to device": size + 16,
        "device to device": size,
        "device to host": 3 * size,
    }


@pytest.mark.parametrize("on_default", [False, True])
def test_times_are_the_devices_own(device, stream, kernels, gate, on_default):
    stream, sink = device.default_stream if on_default else stream, xr.zeros(1)
    start, end = xr.Event(enable_timing=True), xr.Event(enable_timing=True)
    with xr.profile() as p:
        stalled = gate(stream)
        start.record(stream)
        for _ in range(3):
            stream.launch(kernels.spin, 1, 1, sink, TURNS)
        end.record(stream)
        with xr.annotate("stalled"):
            time.sleep(0.02)
    stalled.open()
    names = "spin", "stalled", "wait for a gate"
    spins, (host,), (held,) = ([s for s in p.spans if s.name == name] for name in names)
    assert spins[0].start_ms >= held.end_ms - SLACK_MS
    if device.kind == "cpu":  # a GPU that other processes share ties its clock less closely
        assert spins[0].start_ms >= host.end_ms - SLACK_MS
    assert all(a.end_ms <= b.start_ms + SLACK_MS for a, b in itertools.pairwise(spins))
    assert 0 < p.summary()["spin"].total_ms <= start.elapsed_time(end) + SLACK_MS


def test_an_idle_gap_is_not_a_kernels_time(stream, kernels):
    with xr.profile() as p:
        for _ in range(2):
            stream.launch(kernels.nop, 1, 1)
            stream.synchronize()
            time.sleep(0.05)
    first, second = p.spans
    assert second.start_ms - first.end_ms >= 49


def test_work_that_cannot_overlap_shows_none(stream, kernels):
    x, pinned = xr.zeros(1 << 18), xr.zeros(1 << 18, kind="pinned")
    with xr.profile() as p:
        for _ in range(3):
            stream.copy(x, pinned)
            stream.launch(kernels.spin, 1, 1, x, TURNS // 10)
    summary = p.summary()
    assert summary.overlap < 0.02 and summary.copying_ms > 0
    assert 0 < summary.streams[0].busy_share <= 1
    assert "of copy time overlapped compute" in str(summary)
    with pytest.raises(KeyError, match="spin"):
        summary["absent"]


def test_memory_in_use_is_sampled(device):
    with xr.profile() as p:
        before = device.memory.allocated_size
        xr.empty(1 << 20, "uint8").free()
    ours = [s.allocated for s in p.memory if (s.device, s.kind) == (str(device), "device")]
    assert ours[-2:] == [before + (1 << 20), before]


def test_an_annotation_marks_its_own_work_where_it_runs(stream, kernels, gate):
    @xr.annotate("step")
    def step():
        stream.launch(kernels.nop, 1, 1)
        in_thread(elsewhere)

    def elsewhere():
        with xr.annotate("elsewhere"):
            xr.Stream(device=stream.device, name="theirs").launch(kernels.nop, 1, 1)

    with xr.profile() as p, opening_soon(gate(stream)):
        step()
        step()
    marked = collections.Counter(
        (s.name, s.stream == "theirs") for s in p.spans if s.kind == "annotated"
    )
    assert marked == {("step", False): 2, ("elsewhere", True): 2}
    assert p.summary()["step"].kind == "annotation"


def test_annotate_is_an_nvtx_range(monkeypatch):
    pytest.importorskip("nvtx", reason="NVIDIA's nvtx package is not installed")
    for name in [*ODD_NAMES, "\udcff"]:
        with xr.annotate(name):  # the real package takes every name
            pass
    calls = []
    nvtx = types.SimpleNamespace(start_range=lambda name: [name], end_range=calls.append)
    monkeypatch.setattr(xr.profiler, "_nvtx", lambda: nvtx)
    with pytest.raises(ZeroDivisionError), xr.annotate("outer"), xr.annotate("inner"):
        _ = 1 / 0
    assert calls == [["inner"], ["outer"]]


def test_a_long_profile_keeps_the_newest_and_says_so(stream, kernels, tmp_path):
    with xr.profile(max_spans=100) as p:
        for _ in range(2500):
            stream.launch(kernels.nop, 1, 1)
        stream.fill(xr.empty(1), 0)
    assert len(p.spans) == 100 and p.spans[-1].kind == "fill"
    assert p.summary().dropped_spans == 2401
    assert "2,401 spans" in str(p.summary())
    p.export_chrome_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["otherData"]["droppedSpans"] == 2401


def test_a_stalled_stream_fills_up_before_the_driver_would_block(stream, gate):
    x = xr.empty(1)
    with xr.profile() as p:
        stalled, copies = gate(stream), 0
        rescue = threading.Timer(PATIENCE / 4, stalled.open)  # from a driver that did block
        rescue.start()
        with pytest.raises(TimeoutError):
            while copies < 1000:
                stream.copy(x, np.ones(1, "float32"), timeout=0.05)
                copies += 1
        rescue.cancel()
        stalled.open()
    assert 300 < copies < 512
    assert p.summary()["host to device"].calls == copies


def test_a_capture_is_left_alone(stream, kernels):
    with xr.profile() as p, xr.GraphCapture(stream) as graph:
        stream.launch(kernels.nop, 1, 1)
    assert len(graph.nodes) == 1 and not p.spans
    assert "No work ran" in str(p.summary())


def test_misuse_is_refused(stream, gate):
    with xr.profile() as p:
        stalled = gate(stream)
        with pytest.raises(xr.XpuRuntimeError, match="another profile"), xr.profile():
            pass
        with pytest.raises(xr.XpuRuntimeError, match="has not ended"):
            p.summary()
    with pytest.raises(TimeoutError):
        p.summary(timeout=0)
    stalled.open()
    assert "wait for a gate" in p.summary()
    with pytest.raises(xr.XpuRuntimeError, match="make a new one"), p:
        pass
    with pytest.raises(ValueError, match="max_spans"):
        xr.profile(max_spans=0)
    with pytest.raises(TypeError, match="name"), xr.annotate(1):
        pass


@pytest.fixture
def odd_profile(device, kernels):
    with xr.profile() as p:
        for name in ODD_NAMES:
            stream = xr.Stream(name=name)
            with xr.annotate(name), xr.annotate("inner"):
                stream.launch(kernels.spin, 1, 1, xr.zeros(1, stream=stream), TURNS // 10)
                stream.synchronize()
    return p


def test_the_trace_keeps_to_the_trace_event_format(odd_profile, tmp_path):
    odd_profile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text("utf-8"))["traceEvents"]
    phases = collections.defaultdict(list)
    for event in events:
        assert type(event["name"]) is str and type(event["pid"]) is type(event["tid"]) is int
        phases[event["ph"]].append(event)
    assert set(phases) == {"M", "X", "C"}
    assert all(type(n) is int for event in phases["C"] for n in event["args"].values())
    threads = {
        (e["pid"], e["tid"]): e["args"]["name"] for e in phases["M"] if e["name"] == "thread_name"
    }
    assert set(ODD_NAMES) <= set(threads.values()) & {event["name"] for event in phases["X"]}
    assert len(phases["X"]) == len(odd_profile.spans)
    open_ends = collections.defaultdict(list)  # a thread's complete events must nest
    for event in phases["X"]:
        assert (event["pid"], event["tid"]) in threads and event["dur"] >= 0
        start, ends = round(event["ts"] * 1000), open_ends[event["tid"]]
        ends[:] = [end for end in ends if end > start]
        ends.append(start + round(event["dur"] * 1000))
        assert ends[-1] == min(ends)


def test_names_stay_text_in_the_plot_and_the_html(odd_profile, tmp_path):
    matplotlib = pytest.importorskip("matplotlib", reason="matplotlib is not installed")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        odd_profile.plot(tmp_path / "plot.svg", title=ODD_NAMES[2])
    drawn = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    shown = {*ODD_NAMES} - {"two\nlines\0"} | {r"two\nlines\x00"}
    assert shown <= drawn
    html = odd_profile._repr_html_()
    page = ElementTree.fromstring("<p>" + html.replace('"><div', '"/><div', 1) + "</p>")
    assert shown <= {"".join(cell.itertext()) for cell in page.iter("td")}
    assert page.find("img").get("src").startswith("data:image/png;base64,")
    assert not list(page.iter("script"))


def test_plotting_nothing_a_part_or_without_matplotlib(odd_profile, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed")
    with xr.profile() as empty:
        pass
    empty.plot(tmp_path / "empty.png")
    assert odd_profile.plot(start_ms=1, end_ms=2).axes[0].get_xlim() == (1, 2)
    with pytest.raises(ValueError, match="end after the start"):
        odd_profile.plot(start_ms=2, end_ms=1)
    monkeypatch.setitem(sys.modules, "xpuruntime._profiler.plot", None)
    with pytest.raises(ImportError, match=r"xpuruntime\[plot\]"):
        odd_profile.plot()
    assert "<table>" in odd_profile._repr_html_()


@pytest.mark.xpu_allow_races
def test_the_example_draws_its_pipeline(device, tmp_path):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed")
    example = ROOT / "examples" / "profile_pipeline.py"
    result = run_python(example, tmp_path / "p.png", "--trace", tmp_path / "p.json", device=device)
    assert all(word in result.stdout for word in ("upload", "compute", "download", "overlapped"))
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "p.json").read_text())["traceEvents"]


def test_benchmark_times_the_device_and_the_host_apart(stream, kernels):
    sink, calls = xr.zeros(1), []

    def spin(turns):
        calls.append(xr.current_stream())
        xr.current_stream().launch(kernels.spin, 1, 1, sink, turns)

    short = xr.benchmark(spin, 1, stream=stream, warmup=2, repeats=9)
    assert calls == [stream] * 11 and short.repeats == len(short.host_ms) == 9
    long = xr.benchmark(spin, TURNS, stream=stream)
    assert 5 <= long.repeats <= 1000 and len(calls) > 11 + long.repeats
    assert short.min_ms < long.min_ms <= long.median_ms <= long.max_ms
    assert 0 <= long.spread_ms <= long.max_ms - long.min_ms
    assert min(long.host_ms) < long.min_ms and "device" in repr(long)


def test_benchmark_refuses_what_it_cannot_time(stream, kernels):
    with pytest.raises(TypeError, match="callable"):
        xr.benchmark(None)
    with pytest.raises(ValueError, match="repeats"):
        xr.benchmark(int, repeats=0)
    with xr.GraphCapture(stream):
        stream.launch(kernels.nop, 1, 1)
        with pytest.raises(xr.CaptureError, match="time the replay"):
            xr.benchmark(int)
