"""parallel=True keeps the edges that reads and writes need, and no others."""

import numpy as np
import pytest
from graph_support import add, bump, ints, launch, listed, plus

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")


def edges_of(work, parallel=True):
    with xr.GraphCapture(parallel=parallel) as graph:
        work()
    return sorted(graph.edges)


def test_separate_rows_need_no_edge():
    rows = xr.zeros((4, 3), "int32")

    def work():
        for row in range(4):
            bump(rows[row])

    assert edges_of(work) == []
    assert edges_of(work, parallel=False) == [(0, 1), (1, 2), (2, 3)]


def test_readers_run_together_between_writers():
    x, a, b = ints(1), ints(0), ints(0)

    def work():
        bump(x)
        plus(x, out=a)
        plus(x, out=b)
        add(a, b, out=x)

    assert edges_of(work) == [(0, 1), (0, 2), (1, 3), (2, 3)]


def test_one_shared_byte_is_an_edge():
    x = xr.zeros(9, "uint8")

    def work():
        for part in (x[:4], x[5:], x[4:5], x[3:5]):
            xr.current_stream().fill(part, 1)

    assert edges_of(work) == [(0, 3), (2, 3)]


def test_declared_reads_and_writes_are_edges():
    x, y, z = ints(0), ints(0), ints(0)

    def work():
        launch("poke", x.ptr, 5, writes=[x])
        bump(z)
        launch("peek", x.ptr, y, reads=[x])

    assert edges_of(work) == [(0, 2)]


def test_reuse_of_a_temporary_is_an_edge():
    a, b = ints(1), ints(10)
    with xr.GraphCapture(parallel=True) as graph:
        plus(plus(a), out=a)
        plus(plus(b), out=b)
    assert sorted(graph.edges) == [(0, 1), (1, 2), (2, 3)]
    graph.replay()
    assert (a.item(), b.item()) == (3, 12)


def test_temporaries_that_are_alive_together_run_together():
    a, b = ints(1), ints(10)

    def work():
        first, second = plus(a), plus(b)
        plus(first, out=a)
        plus(second, out=b)

    assert edges_of(work) == [(0, 2), (1, 3)]


@pytest.mark.parametrize("opaque", ["struct", "table", "variable", "event"])
def test_what_it_cannot_see_into_stays_in_order_with_everything(opaque):
    x = ints(0, 0)
    target = np.array((x.ptr,), [("where", "u8")])[()]
    table = xr.to_device(np.array([x.ptr], "uint64"))
    counting = xr.Kernel("__device__ int calls; __global__ void count() { calls++; }", "count")
    middle = {
        "struct": lambda: launch("through_struct", target),
        "table": lambda: launch("through_table", table),
        "variable": lambda: xr.current_stream().launch(counting, 1, 1),
        "event": xr.Event(enable_timing=True).record,
    }[opaque]

    def work():
        bump(x[:1])
        bump(x[1:])
        middle()
        bump(x[:1])
        bump(x[1:])

    assert edges_of(work) == [(0, 2), (1, 2), (2, 3), (2, 4)]


def test_a_kernel_follows_a_copy_to_its_constant():
    source = "__constant__ int amount; __global__ void get(int* y) { *y = amount; }"
    module, values, y = xr.Module(source, "get"), ints(3, 4), ints(0, 0)
    with xr.GraphCapture(parallel=True) as graph:
        for i in range(2):
            xr.current_stream().copy(module.symbol("amount").view("int32"), values[i : i + 1])
            xr.current_stream().launch(module["get"], 1, 1, y[i : i + 1])
    assert sorted(graph.edges) == [(0, 1), (1, 2), (2, 3)]
    graph.replay()
    assert listed(y) == [3, 4]


def test_a_conditional_is_ordered_by_its_flag_and_its_body():
    flag, x, unrelated = ints(0), ints(0), ints(0)
    with xr.GraphCapture(parallel=True) as graph:
        bump(flag)
        bump(x)
        bump(unrelated)
        with graph.if_(flag):
            bump(x)
        bump(flag)
    assert sorted(graph.edges) == [(0, 3), (1, 3), (3, 5)]


def test_ten_thousand_nodes():
    counters = xr.zeros((40, 1), "int32")
    with xr.GraphCapture(parallel=True) as graph:
        for node in range(10_000):
            bump(counters[node % 40])
    assert sorted(graph.edges) == [(node, node + 40) for node in range(10_000 - 40)]
    graph.replay()
    assert listed(counters) == [[250]] * 40
