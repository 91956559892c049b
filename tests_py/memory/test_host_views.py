"""Arrays from `host_view()` are ordered with the work that is queued after they were taken."""

import copy
import ctypes
import io
import pickle

import numpy as np
import pytest
from support import PATIENCE, opening_soon, start_thread

import xpuruntime as xr

pytestmark = pytest.mark.xpu_allow_races

READS = {
    "item": lambda v: v[1],
    "numpy index": lambda v: v[np.int64(1)],
    "picked": lambda v: v[[0, 1]],
    "mask": lambda v: v[np.arange(4) == 1],
    "iteration": list,
    "flat": lambda v: list(v.flat),
    "arithmetic": lambda v: 1 + v,
    "comparison": lambda v: v == 7,
    "membership": lambda v: 7 in v,
    "sum": lambda v: v.sum(),
    "mean": lambda v: v.mean(),
    "std": lambda v: v.std(),
    "clip": lambda v: v.clip(0, 5),
    "cumsum": lambda v: v.cumsum(),
    "repeat": lambda v: v.repeat(2),
    "round": lambda v: v.astype("f4").round(),
    "function": lambda v: np.concatenate([v, v]),
    "sorted": np.sort,
    "tolist": lambda v: v.tolist(),
    "copy": lambda v: v.copy(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda v: pickle.loads(pickle.dumps(v)),
    "repr": repr,
    "format": "{}".format,
    "bytes": bytes,
    "dlpack": lambda v: np.from_dlpack(v).copy(),
    "scalar": lambda v: int(v[1, ...]),
    "view of a view": lambda v: np.reshape(v, (2, 2)).T[1, 0],
    "copying reshape": lambda v: v.reshape(2, 2).T.reshape(4),
    "split": lambda v: np.split(v, 2)[0][1],
    "value of full_like": lambda v: np.full_like(v, v[1:2]),
    "converted upload": lambda v: xr.to_device(v, "float32").numpy(),
    "upload of a list": lambda v: xr.to_device([v, v]).numpy(),
    "batch of a pipeline": lambda v: next(iter(xr.Pipeline(lambda x: x).map([v]))).copy(),
    "source of copyto": lambda v: (np.copyto(out := np.ones(4, "i4"), v), out)[1],
}
WRITES = {
    "assignment": lambda v: v.__setitem__(slice(None), 7),
    "slice": lambda v: v[1:].__setitem__(0, 7),
    "picked": lambda v: v.__setitem__([1, 3], 7),
    "in place": lambda v: v.__iadd__(1),
    "out": lambda v: np.negative(np.ones(4, "i4"), out=v),
    "positional out": lambda v: np.cumsum(np.ones(4, "i4"), 0, "i4", v),
    "at": lambda v: np.add.at(v, [1], 1),
    "copyto": lambda v: np.copyto(v, 7),
    "fill": lambda v: v.fill(7),
    "sort": lambda v: v.sort(),
    "byteswap": lambda v: v.byteswap(True),
    "flat": lambda v: v.flat.__setitem__(1, 7),
    "real": lambda v: setattr(v, "real", 7),
    "field of an item": lambda v: v.view([("a", "i4")])[1].__setitem__("a", 7),
    "ctypes": lambda v: ctypes.memset(v.ctypes.data, 1, 8),
    "readinto": lambda v: io.BytesIO(bytes(16)).readinto(v),
}


@pytest.fixture(params=["pinned", "managed"])
def shared(device, request):
    return xr.zeros(4, "int32", kind=request.param)


def at_once(fn, *args):
    """Fails, where the call would wait behind a gate for ever."""
    return start_thread(fn, *args).result(PATIENCE)


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_waits_for_a_writer(shared, stream, gate, read):
    view, closed = shared.host_view(), gate(stream)
    stream.fill(shared[1:2], 7)
    with opening_soon(closed):
        got = read(view)
    expected = read(np.int32([0, 7, 0, 0]))
    assert type(got) is type(expected)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_waits_for_a_reader(shared, stream, gate, write):
    view, seen, expected = shared.host_view(), xr.empty(4, "int32"), np.int32([4, 3, 2, 1])
    view[:] = expected
    closed = gate(stream)
    stream.copy(seen, shared)
    with opening_soon(closed):
        write(view)
    assert seen.numpy().tolist() == [4, 3, 2, 1]
    write(expected)
    assert view.tolist() == expected.tolist()


def test_what_does_not_conflict_does_not_wait(shared, stream, gate):
    view, seen = shared.host_view(), xr.empty(1, "int32")
    gate(stream)
    stream.fill(shared[1:2], 7)
    stream.copy(seen, shared[2:3])

    def use():
        view[0] = view[[0, 3]] = view[::3] = 1
        views = view[1:], view.reshape(2, 2).T, np.flip(view), view.ravel(), view[1:1]
        assert {type(each) for each in views} == {type(view)}
        assert np.shape(view) == np.zeros_like(view).shape
        return view[2], view[::2].sum(), view[np.arange(4) != 1].tolist()

    assert at_once(use) == (0, 1, [1, 0, 1])


def test_importing_a_view_waits_for_nothing(shared, stream, gate):
    view = shared.host_view()
    gate(stream)
    stream.fill(shared, 7)
    assert at_once(xr.asbuffer, view).shape == (4,)


def test_unordered_and_volatile_work_is_not_waited_for(device, stream, gate):
    poke = xr.Kernel("__global__ void poke(volatile int* x) { *x = 1; }", "poke")
    shared = xr.zeros(3, "int32", kind="pinned")
    view = shared.host_view()
    gate(stream)
    stream.launch(poke, 1, 1, shared[:1])
    with xr.unordered():
        stream.fill(shared[1:2], 1)
    stream.fill(shared[2:], 1)
    assert at_once(view[:2].tolist) == at_once(xr.unordered()(view[1:].tolist)) == [0, 0]


def test_ctrl_c_ends_the_wait_and_writes_nothing(run_script):
    run_script(
        """
        import signal
        shared, gate = xr.zeros(1, "int32", kind="pinned"), xr.Gate()
        view, stream = shared.host_view(), xr.Stream(non_blocking=True)
        stream.wait_gate(gate)
        stream.copy(xr.empty(1, "int32"), shared)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            view[0] = 1
        except KeyboardInterrupt:
            gate.open()
        assert view[0] == 0
        """
    )


def test_a_forked_child_waits_for_nothing(run_script):
    run_script(
        """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with xr.Device("cpu"):
            shared, gate, stream = xr.zeros(1, kind="pinned"), xr.Gate(), xr.Stream()
        view = shared.host_view()
        stream.wait_gate(gate)
        stream.fill(shared, 1)
        if os.fork() == 0:
            os._exit(int(view.sum()) + 5)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 5
        """
    )


def test_it_computes_what_a_plain_array_does(device):
    view, plain = xr.zeros((3, 4), kind="pinned").host_view(), np.zeros((3, 4), "float32")
    for array in (view, plain):
        array[...] = np.arange(12).reshape(3, 4)
        array[array > 9] = -1
        array[:, 1] *= array[0, 2]
        array[0] = [array[1, 0], *array[2, 1:]]
        array.sort(axis=0)
        assert np.add(array, 1, out=array) is np.clip(array, 0, 9, array) is array
    np.testing.assert_array_equal(view, plain)
    results = view @ view.T, np.cumsum(view), view[[0]], view.max(0), *np.divmod(view, 2)
    assert {type(each) for each in results} == {np.ndarray}
    assert view.mean() == plain.mean() and str(view) == str(plain)
    assert np.shares_memory(np.from_dlpack(view), view)


def test_a_pipeline_reads_it_in_order(shared, stream, gate):
    view, closed = shared.host_view(), gate(stream)
    stream.fill(shared, 7)
    with opening_soon(closed):
        assert next(xr.Pipeline(lambda x: x).map([view])).tolist() == [7] * 4


@pytest.mark.parametrize("passed", [True, False])
def test_a_graphed_function_takes_it_as_any_array(shared, stream, gate, passed):
    view = shared.host_view()

    @xr.graphed
    def upload(array=None):
        result = xr.empty(1, "int32")
        xr.current_stream().fill(result, int((view if array is None else array)[0]))
        return result

    for value in (2, 2, 2, 2, 3):
        closed = gate(stream)
        stream.fill(shared, value)
        with opening_soon(closed):
            assert upload(view if passed else None).item() == value
    assert upload.replay_count
