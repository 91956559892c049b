"""Work that reaches a buffer by its address is ordered like work that names it."""

import contextlib

import numpy as np
import pytest
from support import PATIENCE, opening_soon

import xpuruntime as xr

pytestmark = pytest.mark.xpu_allow_races

SOURCE = """
struct Target { long long pad; int* item; };
__global__ void by_number(unsigned long long address) { *(int*)address = 7; }
__global__ void by_field(Target target) { *target.item = 7; }
__global__ void by_table(int** table) { *table[0] = 7; }
__global__ void by_words(const unsigned long long* table) { *(int*)table[0] = 7; }
__global__ void by_row(const unsigned long long* table, int row) { *(int*)table[row] = 7; }
__global__ void by_end(unsigned long long end) { ((int*)end)[-1] = 7; }
__global__ void store_number(unsigned long long address, unsigned long long* to) { *to = address; }
__global__ void store_pointer(int* item, int** to) { *to = item; }"""
TARGET = np.dtype([("pad", "i8"), ("item", "u8")])
ARGUMENTS = {
    "by_number": lambda address: address,
    "by_field": lambda address: np.array((0, address), TARGET)[()],
    "by_table": lambda address: xr.to_device([address], "uint64"),
    "by_words": lambda address: xr.to_device([address], "uint64"),
}


@pytest.fixture(params=ARGUMENTS)
def case(device, request):
    """A buffer, and a function that has a stream write 7 to its second item by address."""
    kernel, x = xr.Kernel(SOURCE, request.param), xr.zeros(2, "int32", kind="pinned")
    argument = ARGUMENTS[request.param](x[1:].ptr)
    device.synchronize(PATIENCE)
    return x, lambda stream: stream.launch(kernel, 1, 1, argument)


@pytest.mark.parametrize("reader", ["numpy", "host view", "stream", "replay"])
def test_a_read_follows_the_write(case, stream, gate, reader):
    x, write = case
    view, seen, other = x.host_view(), xr.zeros(2, "int32"), xr.Stream(non_blocking=True)
    with xr.GraphCapture(other) as graph:
        other.copy(seen, x)
    reads = {
        "numpy": x.numpy,
        "host view": view.copy,
        "stream": lambda: (other.copy(seen, x), seen.numpy())[1],
        "replay": lambda: (graph.replay(), seen.numpy())[1],
    }
    closed = gate(stream)
    write(stream)
    with opening_soon(closed):
        assert reads[reader]().tolist() == [0, 7]


def test_the_write_follows_a_read(case, stream, gate):
    x, write = case
    seen, other = xr.zeros(2, "int32"), xr.Stream(non_blocking=True)
    closed = gate(stream)
    stream.copy(seen, x)
    write(other)
    assert not other.query()
    closed.open()
    assert (seen.numpy().tolist(), x.numpy().tolist()) == ([0, 0], [0, 7])


def test_a_parallel_graph_has_the_edge(case, stream):
    x, write = case
    seen = xr.zeros(2, "int32")
    with xr.GraphCapture(stream, parallel=True) as graph:
        write(stream)
        stream.copy(seen, x)
    graph.replay()
    assert list(graph.edges) == [(0, 1)]
    assert seen.numpy().tolist() == [0, 7]


@pytest.mark.parametrize("how", ["upload", "copy", "pinned", "replace"])
def test_a_buffer_may_become_a_table_after_its_capture(device, stream, gate, how):
    x, table = xr.zeros(1, "int32"), xr.zeros(1, "uint64")
    kernel, addresses = xr.Kernel(SOURCE, "by_words"), np.uint64([x.ptr])
    with xr.GraphCapture(stream) as graph:
        stream.launch(kernel, 1, 1, table)
    pinned, uploaded = xr.empty(1, "uint64", kind="pinned"), xr.to_device(addresses)
    pinned.host_view()[:] = addresses
    if how == "replace":
        graph.replace({table: uploaded})
    else:
        stream.copy(table, {"upload": addresses, "copy": uploaded, "pinned": pinned}[how])
    device.synchronize(PATIENCE)
    closed = gate(stream)
    graph.replay()
    with opening_soon(closed):
        assert x.item() == 7


def test_each_variable_of_a_module_counts(device, stream, gate):
    module = xr.Module("__device__ int u, v; __global__ void add() { u += v; }", "add")
    source = "__global__ void both(size_t a, size_t b) { *(int*)a = *(int*)b = 7; }"
    both, u, v = xr.Kernel(source, "both"), module.symbol("u"), module.symbol("v")
    closed = gate(stream)
    stream.launch(both, 1, 1, u.ptr, v.ptr)
    with opening_soon(closed):
        assert v.view("int32").item() == 7


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("name", ["by_number", "by_table", "by_words"])
def test_branches_get_an_edge_for_an_address_given_after_the_capture(
    device, stream, name, parallel
):
    x, seen, table = xr.zeros(1, "int32"), xr.zeros(1, "int32"), xr.zeros(1, "uint64")
    kernel, number, other = xr.Kernel(SOURCE, name), xr.Param(0), xr.Stream(non_blocking=True)
    with xr.GraphCapture(stream, parallel=parallel) as graph:
        other.wait_stream(stream)
        other.launch(kernel, 1, 1, number if name == "by_number" else table)
        stream.copy(seen, x)
        stream.wait_stream(other)
    number.value = x.ptr
    stream.copy(table, np.uint64([x.ptr]))
    graph.replay()
    assert (list(graph.edges), seen.item()) == ([(0, 1)], 7)


@pytest.fixture
def module(device):
    return xr.Module(SOURCE)


def assert_waits_for(x, stream, gate, write):
    """`write()` queues a write of 7 to the last item of `x`."""
    x.device.synchronize(PATIENCE)
    closed = gate(stream)
    write()
    with opening_soon(closed):
        assert x.numpy()[-1] == 7


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("items", [3, 1024], ids=["before a gap", "before a neighbour"])
def test_an_address_just_past_the_end_counts(module, stream, gate, items, captured):
    buffers = [xr.zeros(items, "int32") for _ in range(16)]
    starts = {each.ptr for each in buffers}
    x = next(each for each in buffers if (each.ptr + each.nbytes in starts) == (items == 1024))

    def write():
        stream.launch(module["by_end"], 1, 1, x.ptr + x.nbytes)

    if captured:
        with xr.GraphCapture(stream) as graph:
            write()
    assert_waits_for(x, stream, gate, graph.replay if captured else write)


@pytest.mark.parametrize("rows", [50_000, 200_000])
@pytest.mark.parametrize("how", ["upload", "strided", "pinned", "view", "fill", "kernel"])
def test_an_address_deep_in_a_table_of_integers_counts(module, stream, gate, how, rows):
    x = xr.zeros(1, "int32")
    table, pinned = xr.zeros(rows, "uint64"), xr.zeros(rows, "uint64", kind="pinned")
    pinned.host_view()[-1] = x.ptr
    if how == "view":
        table = pinned
    elif how == "fill":
        stream.fill(table[-1:], x.ptr)
    elif how == "kernel":
        stream.launch(module["store_number"], 1, 1, x.ptr, table[-1:])
    else:
        array = pinned.numpy()
        stream.copy(table, {"upload": array, "strided": array.repeat(2)[::2]}.get(how, pinned))
    by_row = module["by_row"]
    assert_waits_for(x, stream, gate, lambda: stream.launch(by_row, 1, 1, table, rows - 1))


@pytest.mark.parametrize("how", ["launch", "replay", "copy"])
@pytest.mark.parametrize("kind", ["pinned", "managed"])
def test_the_host_may_write_the_table_through_a_view(module, stream, gate, kind, how):
    x, table = xr.zeros(1, "int32"), xr.zeros(1000, "uint64", kind=kind)
    view, address, copied = table.host_view(), x.ptr, xr.zeros(1000, "uint64")

    def write():
        if how == "copy":
            stream.copy(copied, table)
        stream.launch(module["by_row"], 1, 1, copied if how == "copy" else table, 999)

    with xr.GraphCapture(stream) as graph:  # while the table is still empty
        write()
    view[-1] = address
    assert_waits_for(x, stream, gate, graph.replay if how == "replay" else write)


@pytest.mark.parametrize("captured", [False, True])
def test_a_kernel_may_build_the_table_from_its_arguments(module, stream, gate, captured):
    x, table = xr.zeros(1, "int32"), xr.zeros(1, "uint64")
    with xr.GraphCapture(stream) if captured else contextlib.nullcontext() as graph:
        stream.launch(module["store_pointer"], 1, 1, x, table)
    if captured:
        graph.replay()
    assert_waits_for(x, stream, gate, lambda: stream.launch(module["by_table"], 1, 1, table))


@pytest.mark.parametrize("captured", [False, True])
def test_a_list_that_omits_a_tables_target_is_not_trusted(module, stream, gate, captured):
    x, y = xr.zeros(1, "int32"), xr.zeros(1, "int32")
    table = xr.to_device([x.ptr, y.ptr], "uint64")

    def write():
        stream.launch(module["by_table"], 1, 1, table, reads=[y])

    if captured:
        with xr.GraphCapture(stream) as graph:
            write()
    assert_waits_for(x, stream, gate, graph.replay if captured else write)


def test_a_complete_list_holds_up_no_other_work(module, stream, gate):
    x, y, earlier = (xr.zeros(1, "int32") for _ in range(3))
    table = xr.to_device([earlier.ptr] * 2, "uint64")
    stream.copy(table, np.uint64([x.ptr, y.ptr]))
    x.device.synchronize(PATIENCE)
    gate(stream)
    stream.launch(module["by_table"], 1, 1, table, reads=[y], writes=[x])
    assert y.item(timeout=PATIENCE) == earlier.item(timeout=PATIENCE) == 0
