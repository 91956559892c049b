"""What cannot be captured runs directly, or raises under "graph_only"."""

import types

import numpy as np
import pytest
from graph_support import bump, ints, launch, listed, plus, tally

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")


def reads_on_the_host(x):
    total = plus(x).item()
    return plus(x, total)


def test_what_cannot_be_captured_runs_directly_with_one_warning():
    step = xr.graphed(reads_on_the_host)
    with pytest.warns(RuntimeWarning) as caught:
        assert [listed(step(ints(i))) for i in range(4)] == [[1], [3], [5], [7]]
    (warning,) = caught
    line = f"{__file__}:{reads_on_the_host.__code__.co_firstlineno + 1}: total = plus(x).item()"
    for text in (str(warning.message), step.explain()):
        assert line in text and "Remedy" in text and "item" in text
    assert (warning.filename, tally(step)) == (__file__, (0, 0, 4))
    assert "4 calls ran directly" in step.explain()
    step.reset()
    assert tally(step) == (0, 0, 0)


@pytest.mark.parametrize(
    "view", [xr.Buffer.host_view, np.asarray, memoryview, np.from_dlpack], ids=lambda f: f.__name__
)
def test_the_hosts_reading_of_a_buffer_is_never_left_out(view):
    setting = xr.zeros(1, "int32", kind="pinned")
    step = xr.graphed(lambda x: plus(x, int(view(setting)[0])))
    with pytest.warns(RuntimeWarning, match="the host uses a buffer's memory"):
        for value in (1, 2, 1, 3):
            setting.host_view()[:] = value
            assert listed(step(ints(10))) == [10 + value]


def test_the_hosts_writing_of_a_buffer_is_never_left_out():
    staging = xr.zeros(1, "int32", kind="pinned")

    @xr.graphed
    def step(x, value):
        staging.host_view()[:] = value
        xr.current_stream().copy(x, staging)

    with pytest.warns(RuntimeWarning, match="the host uses a buffer's memory"):
        for value in (1, 2, 1, 2):
            step(x := ints(0), value)
            assert listed(x) == [value]


@pytest.fixture(params=["view", "array", "bytearray", "subclass", "memoryview"])
def shared(request, device):
    """Memory for kernels, and a NumPy array over it."""
    if request.param == "view":
        yield (memory := xr.zeros(1, "int32", kind="pinned")), memory.host_view()
    else:
        with xr.Device("cpu"):
            if request.param == "array":
                yield (array := np.zeros(1, "int32")), array
            else:
                items = np.frombuffer(raw := bytearray(4), "int32")
                others = {"subclass": items.view(np.recarray), "memoryview": memoryview(items)}
                yield xr.asbuffer(items), others.get(request.param, raw)


@pytest.mark.xpu_allow_races
def test_the_host_reads_what_a_kernel_wrote_even_if_that_changed_nothing(shared):
    memory, array = shared

    @xr.graphed
    def step(x):
        launch("plus", x, 0, memory, 1)
        return int(array[0])

    with pytest.warns(RuntimeWarning, match="the host"):
        assert [step(ints(value)) for value in (0, 0, 0, 5, 0, 7)] == [0, 0, 0, 5, 0, 7]


@pytest.mark.xpu_allow_races
def test_the_host_refills_memory_between_two_launches(shared):
    memory, array = shared

    @xr.graphed
    def step(x):
        for value in (1, 2, 3):
            array[0] = value
            launch("add", x, memory, x, 1)
        return x

    with pytest.warns(RuntimeWarning, match="the host"):
        assert [listed(step(ints(0))) for _ in range(4)] == [[6]] * 4


@pytest.mark.xpu_allow_races
def test_the_host_reads_what_a_kernel_wrote_through_a_table():
    source = "__global__ void put(const int* x, int** table) { **table = *x; }"
    put, flag = xr.Kernel(source, "put"), xr.zeros(1, "int32", kind="pinned")
    table, view = xr.to_device(np.uint64([flag.ptr])), flag.host_view()

    @xr.graphed
    def step(x):
        xr.current_stream().launch(put, 1, 1, x, table)
        return int(view[0])

    with pytest.warns(RuntimeWarning, match="the host"):
        assert [step(ints(value)) for value in (0, 0, 0, 5, 0, 7)] == [0, 0, 0, 5, 0, 7]


def test_a_module_that_the_function_makes_has_new_variables():
    source = "__device__ int total; __global__ void count(int* x) { *x = total += *x; }"

    @xr.graphed
    def step(x):
        xr.current_stream().launch(xr.Kernel(source, "count"), 1, 1, x)
        return x

    with pytest.warns(RuntimeWarning, match="makes a module"):
        assert [listed(step(ints(3))) for _ in range(4)] == [[3]] * 4


@pytest.mark.parametrize("wrap", [np.asarray, xr.asbuffer], ids=["array", "buffer"])
def test_a_host_array_that_a_kernel_writes_is_new_in_each_call(wrap):
    @xr.graphed
    def step(x):
        total = wrap(np.zeros(1, "int32"))
        launch("add", x, total, total, 1)
        return plus(xr.asbuffer(total), 0)

    with xr.Device("cpu"), pytest.warns(RuntimeWarning, match="shares an array with the host"):
        assert [listed(step(ints(i))) for i in range(1, 5)] == [[1], [2], [3], [4]]


def test_a_refusal_that_the_function_catches_still_counts():
    @xr.graphed
    def step(x):
        try:
            return plus(x, x.item())
        except Exception:
            return plus(x, -1)

    with pytest.warns(RuntimeWarning, match="item"):
        assert [step(ints(i)).item() for i in range(3)] == [0, 2, 4]


def test_a_refused_function_is_graphed_once_its_state_allows():
    debug = True
    step = xr.graphed(lambda x: plus(x, x.item() if debug else 1))
    with pytest.warns(RuntimeWarning):
        assert [step(ints(2)).item() for _ in range(30)] == [4] * 30
    debug = False
    assert [step(ints(2)).item() for _ in range(2)] == [3, 3]
    assert tally(step) == (1, 1, 30)


def test_graph_only_raises_instead():
    seen = []
    with pytest.raises(xr.CaptureError, match=r"(?s)graph_only.*item"):
        xr.graphed(reads_on_the_host, mode="graph_only").capture(ints(1))
    with pytest.raises(xr.CaptureError, match="changes `seen`"):
        xr.graphed(lambda x: seen.append(bump(x)), mode="graph_only").capture(ints(1))
    assert [each.item() for each in seen] == [2]


def test_graph_only_captures_a_function_that_initialises_and_notices_a_change():
    state = types.SimpleNamespace(table=None, amount=1)

    @xr.graphed(mode="graph_only")
    def step(x):
        state.table = ints(5) if state.table is None else state.table
        return plus(state.table, state.amount)

    assert [step.capture(0).item(), step(0).item()] == [6, 6]
    state.amount = 2
    with pytest.raises(xr.CaptureError, match=r"`state.amount` has changed from 1"):
        step(0)


def test_another_librarys_array_and_an_argument_that_holds_itself_run_directly():
    loop = []
    loop.append(loop)
    for odd in (type("Tensor", (), {"__dlpack__": None})(), loop, np.array([None])):
        step = xr.graphed(lambda x, odd: plus(x))
        with pytest.warns(RuntimeWarning, match="runs directly"):
            assert [step(ints(i), odd).item() for i in range(3)] == [1, 2, 3]
