"""Buffers, Kernels and Pipelines as pickles."""

import importlib
import pickle
import sys
from copy import copy as shallow_copy
from copy import deepcopy

import numpy as np
import pytest
from kernel_files import HOST_CODE, require_host_code
from libraries import require
from support import opening_soon

import xpuruntime as xr

SOURCE = """
__constant__ int factor;
__device__ int total;
__global__ void add(int x) { total += factor * x + OFFSET; }
__global__ void get(int* out) { *out = total; }
"""


def unchanged(x):
    return x


@pytest.mark.parametrize("kind", ["device", "pinned", "managed"])
@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_buffer_keeps_its_contents_and_kind(stream, gate, kind, protocol):
    buffer = xr.zeros((3, 4), "int16", kind=kind, stream=stream)
    with opening_soon(gate(stream)):
        stream.fill(buffer, 9)
        copy = pickle.loads(pickle.dumps(buffer[1:], protocol))
    assert (copy.shape, copy.dtype, copy.kind, copy.device) == (
        (2, 4),
        "int16",
        kind,
        buffer.device,
    )
    assert (copy.numpy() == 9).all()


def test_a_buffer_lands_on_the_loaders_device(other_device):
    array = np.array([(1, 2.5)], [("a", "i2"), ("b", "f8")])
    pickled = pickle.dumps([xr.to_device(array), xr.empty(0), xr.Pipeline(unchanged, depth=5)])
    with other_device:
        full, empty, pipeline = pickle.loads(pickled)
    assert full.device is empty.device is pipeline.device is other_device
    assert (full.numpy() == array, empty.shape, pipeline.depth) == (True, (0,), 5)


def test_kernels_keep_their_module_options_and_variables(device, run_script, tmp_path):
    module = xr.Module(SOURCE, "add", "get", options=["-DOFFSET=1"])
    xr.current_stream().fill(module.symbol("factor").view("int32"), 10)
    (tmp_path / "kernels").write_bytes(pickle.dumps((module["add"], module["get"])))
    result = run_script(
        f"""
        import pickle
        add, get = pickle.load(open({str(tmp_path / "kernels")!r}, "rb"))
        out = xr.zeros(1, "int32")
        xr.current_stream().launch(add, 1, 1, 4)
        xr.current_stream().launch(get, 1, 1, out)
        print(out.item(), add.module is get.module)
        """
    )
    assert result.stdout.split() == ["41", "True"]


POINTERS = """
__device__ int counts[3] = {5, 6, 7};
struct Cursor { int* at; int steps; };
__device__ Cursor cursor = {counts + 1, 0};
__global__ void add(int x) { *cursor.at += x, cursor.steps++; }
__global__ void advance() { cursor.at++; }
__global__ void get(int* out) { out[0] = counts[1], out[1] = cursor.steps; }
"""


def test_a_module_keeps_what_its_kernels_wrote(stream):
    module, out = xr.Module(POINTERS), xr.zeros(2, "int32")
    stream.launch(module["add"], 1, 1, 10)
    copy = pickle.loads(pickle.dumps(module))
    stream.launch(copy["add"], 1, 1, 100)  # its pointer leads to its own variable
    again = deepcopy(copy)
    stream.launch(again["add"], 1, 1, 1000)
    for each, expected in [(module, [16, 1]), (copy, [116, 2]), (again, [1116, 3])]:
        stream.launch(each["get"], 1, 1, out)
        assert out.numpy().tolist() == expected


COUNTERS = """
template <class T> __device__ T total = 3;
static __device__ int next(int*, int*) { static int calls = 10; return calls++; }
namespace { template <int STEP> __device__ int stride() { static int at; return at += STEP; } }
__global__ void count(int* out) {
    static int launches;
    out[0] = ++launches, out[1] = next(out, out), out[2] = stride<2>(), out[3] = stride<3>();
    out[4] = total<int> += 10, out[5] = total<short> += 20;
}
"""


@pytest.mark.parametrize("host_code", ["", HOST_CODE], ids=["kernels", "host_code"])
def test_variables_with_no_plain_name_reach_another_build(stream, run_script, tmp_path, host_code):
    if host_code:
        require_host_code(stream.device)
    count = xr.Kernel(host_code + COUNTERS, "count")
    stream.launch(count, 1, 1, xr.zeros(6, "int32"))
    (tmp_path / "count").write_bytes(pickle.dumps(count))
    result = run_script(
        f"""
        import pickle
        pickled = open({str(tmp_path / "count")!r}, "rb").read()
        for device in (xr.current_device(), xr.Device("cpu")):
            with device:
                out = xr.zeros(6, "int32")
                xr.current_stream().launch(pickle.loads(pickled), 1, 1, out)
                print(out.numpy().tolist())
        """,
        env={"XPURUNTIME_CACHE_DIR": tmp_path / "cache"},
    )
    assert result.stdout.splitlines() == ["[2, 11, 4, 6, 23, 43]"] * 2


def test_linked_sources_keep_static_variables_of_one_name(stream):
    require_host_code(stream.device)  # NVRTC gives them one symbol
    source = "static __device__ int n; __global__ void NAME(int x, int* out) { *out = n += x; }"
    module = xr.Module(["#include <vector>\n" + source.replace("NAME", name) for name in "ab"])
    out = xr.zeros(2, "int32")
    for _ in range(2):
        stream.launch(module["a"], 1, 1, 1, out[:1])
        stream.launch(module["b"], 1, 1, 10, out[1:])
        module = pickle.loads(pickle.dumps(module))
    assert out.numpy().tolist() == [2, 20]


def test_a_pointer_that_a_kernel_moved_leads_into_the_copy(stream):
    module = xr.Module(POINTERS)
    stream.launch(module["advance"], 1, 1)
    copy = pickle.loads(pickle.dumps(module))
    stream.launch(copy["add"], 1, 1, 10)
    counts = [each.symbol("counts").view("int32").numpy().tolist() for each in (module, copy)]
    assert counts == [[5, 6, 7], [5, 6, 17]]


@pytest.mark.parametrize(
    ("variable", "replace", "use"),
    [
        ("__device__ int* p = &one;", "p = other", "*p"),
        ("__device__ int (*p)() = first;", "p = second", "p()"),
    ],
)
def test_a_pointer_that_a_kernel_replaced_is_not_reset(stream, variable, replace, use):
    if use == "p()" and stream.device.kind != "cpu":
        pytest.skip("a GPU does not say where its functions lie")
    module = xr.Module(f"""
        __device__ int one = 1;
        __device__ int first() {{ return 1; }}
        __device__ int second() {{ return 2; }}
        {variable}
        __global__ void replace(int* other) {{ {replace}; }}
        __global__ void get(int* out) {{ *out = {use}; }}
    """)
    other, out = xr.to_device(np.int32([2])), xr.zeros(1, "int32")
    for expected in (1, 2):
        stream.launch(module["get"], 1, 1, out)
        stream.launch(deepcopy(module)["get"], 1, 1, out)
        assert out.item() == expected
        stream.launch(module["replace"], 1, 1, other)


def test_pickling_does_not_read_the_headers(stream, tmp_path):
    header, out = tmp_path / "n.h", xr.zeros(1, "int32")
    header.write_text(text := "__device__ int n = 4;\n")
    source = "#include <n.h>\n__global__ void count(int* out) { *out = ++n; }"
    kernel = xr.Kernel(source, "count", options=[f"-I{tmp_path}"])
    stream.launch(kernel, 1, 1, out)
    header.unlink()
    pickled = pickle.dumps(kernel)
    header.write_text(text)
    stream.launch(pickle.loads(pickled), 1, 1, out)
    assert out.item() == 6


def test_a_module_that_has_not_run_is_pickled_without_the_device(stream, gate):
    module, x = xr.Module(POINTERS), xr.zeros(1)
    expected = pickle.dumps(module)
    with xr.GraphCapture(stream):
        stream.fill(x, 1)
        assert pickle.dumps(module) == expected
    gate(stream)
    assert pickle.dumps(module) == expected


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize(
    ("include", "options"),
    [
        ("#include <n.h>", ["-Iheaders"]),
        ("#include <n.h>", ["--include-path=headers"]),
        ('#include "headers/n.h"', []),
        ("", ["--pre-include=headers/n.h"]),
    ],
)
def test_headers_are_found_from_the_builds_directory(
    stream, tmp_path, monkeypatch, include, options, elsewhere
):
    for n in "12":
        (tmp_path / n / "headers").mkdir(parents=True)
        (tmp_path / n / "headers/n.h").write_text(f"#define N {n}\n")
    monkeypatch.chdir(tmp_path / "1")
    source = include + "\n__global__ void get(int* out) { *out = N; }"
    pickled, out = pickle.dumps(xr.Kernel(source, "get", options=options)), xr.zeros(1, "int32")
    monkeypatch.chdir(tmp_path / "2")
    if elsewhere:  # as on a machine that has the headers in another place
        (tmp_path / "1/headers/n.h").unlink()
        (tmp_path / "1/headers").rmdir()
    stream.launch(pickle.loads(pickled), 1, 1, out)
    assert out.item() == (2 if elsewhere else 1)


def test_a_pickle_loads_in_a_working_directory_that_was_removed(stream, tmp_path, monkeypatch):
    (tmp_path / "n.h").write_text("#define N 3\n")
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path)
    source = '#include "n.h"\n__global__ void get(int* out) { *out = N; }'
    pickled, out = pickle.dumps(xr.Kernel(source, "get")), xr.zeros(1, "int32")
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    stream.launch(pickle.loads(pickled), 1, 1, out)
    assert out.item() == 3


def test_another_format_version_is_refused(device):
    load, (version, *record) = xr.zeros(1).__reduce__()
    with pytest.raises(pickle.UnpicklingError, match=f"format {version + 1}.*same xpuruntime"):
        load(version + 1, *record)


def test_what_is_closed_cannot_be_pickled(device):
    buffer, kernel = xr.zeros(1), xr.Kernel("__global__ void nop() {}", "nop")
    buffer.free()
    kernel.module.close()
    for closed in (buffer, kernel):
        with pytest.raises(xr.ClosedError):
            pickle.dumps(closed)


def copied(x):
    y = xr.empty_like(x)
    xr.current_stream().copy(y, x)
    return y


@xr.graphed
def decorated(x):
    return copied(x)


class Model:
    @xr.graphed
    def step(self, x):
        return copied(x)

    @staticmethod
    @xr.graphed
    def static(x):
        return copied(x)


class Zeroing(Model):
    @xr.graphed
    def step(self, x):
        return xr.zeros_like(x)


@pytest.mark.parametrize(
    ("stage", "graphs"),
    [
        (decorated, 2),
        (Model().step, 2),
        (super(Zeroing, Zeroing()).step, 2),
        (Model.static, 2),
        (xr.graphed(copied), 2),
        (xr.graphed(copied, buckets=[4], pad_value=1), 1),
    ],
    ids=["decorated", "method", "overridden", "static", "wrapped", "with options"],
)
def test_a_graphed_stage_travels_with_its_options(device, stage, graphs):
    batches = [np.full(rows, rows, "int32") for rows in (3, 3, 2)]
    pipeline = pickle.loads(pickle.dumps(xr.Pipeline(stage)))
    assert [out.tolist() for out in pipeline.map(batches)] == [[3, 3, 3], [3, 3, 3], [2, 2]]
    arrived = pickle.loads(pickle.dumps(stage))
    arrived.reset()
    for batch in batches:
        arrived(xr.to_device(batch))
    assert arrived.capture_count == graphs
    arrived.reset()


def test_a_graphed_function_travels_whole_from_a_module_that_cloudpickle_sends(
    device, tmp_path, monkeypatch
):
    cloudpickle = require("cloudpickle")
    (tmp_path / "local_stages.py").write_text(
        "import xpuruntime as xr\n@xr.graphed\ndef clear(x): return xr.zeros_like(x)\n"
    )
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        module = importlib.import_module("local_stages")
    cloudpickle.register_pickle_by_value(module)
    sent = cloudpickle.dumps(module.clear)
    cloudpickle.unregister_pickle_by_value(module)
    del sys.modules["local_stages"]
    assert pickle.loads(sent)(xr.to_device([1, 2])).numpy().tolist() == [0, 0]


@pytest.mark.parametrize("clone", [shallow_copy, deepcopy])
def test_a_copy_stays_on_its_device(device, other_device, kernels, clone):
    buffers = [xr.zeros(3, "int32", kind=kind) for kind in ("device", "pinned", "managed")]
    pipeline = xr.Pipeline(unchanged)
    with other_device:
        copies = [clone(buffer) for buffer in buffers]
        assert clone(kernels.nop).module.device is device
        assert clone(kernels.nop.module).device is device
        assert clone(pipeline).device is device
        assert clone(device) is device
        assert xr.current_device() is other_device
    for buffer, copied in zip(buffers, copies, strict=True):
        xr.current_stream().fill(buffer, 1)
        assert (copied.device, copied.kind) == (device, buffer.kind)
        assert copied.numpy().tolist() == [0] * 3


def test_a_deep_copy_shares_what_its_original_did(device, kernels):
    x = xr.zeros(1)
    first, second, nop, add = deepcopy([x, x, kernels.nop, kernels.add])
    assert first is second is not x
    assert nop.module is add.module is not kernels.nop.module
