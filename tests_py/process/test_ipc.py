"""Buffers and events that several processes share."""

import contextlib
import gc
import os
import pickle
import signal
import time

import numpy as np
import pytest
import support
from marks import cpu_only, gpu_only
from peer import Peer
from support import PATIENCE

import xpuruntime as xr

pytestmark = pytest.mark.unsanitized("it starts and kills processes")

MIB = 1 << 20
SIZES = pytest.mark.parametrize("items", [1, 1000, 5 * MIB + 3])


@pytest.fixture(scope="module")
def peers():
    with contextlib.ExitStack() as stack:
        made = {}

        def on(device):
            if device not in made:
                made[device] = stack.enter_context(Peer(device))
            return made[device]

        yield on


@pytest.fixture
def peer(device, peers):
    """A process that many tests use, because a GPU takes seconds to open."""
    yield peers(device)
    peers(device).run("gate = x = y = event = None; xr.current_device().synchronize()")


@pytest.fixture
def mortal(device):
    with Peer(device) as made:
        yield made


def eventually(condition):
    """Memory goes back in the background, and nothing says when."""
    deadline = time.monotonic() + PATIENCE / 4
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return met


def is_stale(handle):
    with contextlib.suppress(xr.ClosedError):
        return xr.from_ipc(handle) is None
    return True


@SIZES
def test_both_see_each_others_writes(peer, items):
    x = xr.to_device(np.arange(items, dtype="int32"))
    peer.run("x = xr.from_ipc(handle)", handle=x.ipc_handle())
    assert peer.run("np.array_equal(x.numpy(), np.arange(x.size))")
    peer.run("xr.current_stream().fill(x, 7); x.numpy()")
    assert (x.numpy() == 7).all()
    xr.current_stream().fill(x, 8)
    xr.current_stream().synchronize()
    assert peer.run("(x.numpy() == 8).all()")


@pytest.mark.parametrize("dtype", ["float16", "complex64", "bool", "S3", "i2,f8", "M8[s]"])
@pytest.mark.parametrize("shape", [(), (0, 3), (4, 3)])
def test_shape_and_dtype_arrive(peer, device, shape, dtype):
    array = np.ones(shape, "int64").astype(dtype)
    x = xr.to_device(array)
    peer.run("x = xr.from_ipc(handle)", handle=x.ipc_handle())
    assert peer.run("x.shape, x.dtype, str(x.device)") == (shape, x.dtype, str(device))
    assert np.array_equal(peer.run("x.numpy()"), array)


def test_views_of_one_buffer_are_views_there_too(peer):
    x = xr.zeros((4, 8), "int32")
    peer.run("x, y = map(xr.from_ipc, handles)", handles=[x.ipc_handle(), x[2].ipc_handle()])
    peer.run("gate, s = xr.Gate(), xr.Stream(non_blocking=True); s.wait_gate(gate); s.fill(y, 5)")
    with pytest.raises(TimeoutError):
        peer.run("x.numpy(timeout=0.05)")
    assert peer.run("gate.open() or x.numpy()[:, 0].tolist()") == [0, 0, 5, 0]
    assert x.numpy()[:, 7].tolist() == [0, 0, 5, 0]


def test_a_handle_is_small_and_opens_in_its_own_process(device):
    x = xr.zeros(MIB, "int32")
    pickled = pickle.dumps(x.ipc_handle())
    assert len(pickled) < 1000
    same = xr.from_ipc(pickle.loads(pickled))
    xr.current_stream().fill(same, 3)
    assert same.ptr == x.ptr
    assert (x.numpy() == 3).all()


@cpu_only
def test_the_buffer_lands_on_its_own_device(peer):
    x = xr.zeros(4, device="cpu:1")
    assert peer.run("str(xr.from_ipc(handle).device)", handle=x.ipc_handle()) == "cpu:1"


@SIZES
@pytest.mark.parametrize("first", [True, False], ids=["first export", "later export"])
def test_the_importer_follows_pending_work(peer, stream, gate, items, first):
    x = xr.zeros(items, "int32")
    if not first:
        x.ipc_handle()
    held = gate(stream)
    stream.fill(x, 4)
    peer.run("x = xr.from_ipc(handle)", handle=x.ipc_handle())
    peer.run("y = xr.empty_like(x); xr.current_stream().copy(y, x)")
    with pytest.raises(TimeoutError):
        peer.run("y.numpy(timeout=0.05)")
    held.open()
    assert peer.run("(y.numpy() == 4).all()")


def test_the_importers_write_follows_a_pending_read(peer, stream, gate):
    x, copy = xr.zeros(64, "int32"), xr.empty(64, "int32")
    x.ipc_handle()
    held = gate(stream)
    stream.copy(copy, x)
    peer.run("x = xr.from_ipc(handle); xr.current_stream().fill(x, 9)", handle=x.ipc_handle())
    held.open()
    peer.run("x.numpy()")
    assert (copy.numpy() == 0).all()
    assert (x.numpy() == 9).all()


def test_events_order_both_ways(peer, kernels, stream, gate):
    x = xr.zeros(1, "int32")
    ping, pong = xr.Event(interprocess=True), xr.Event(interprocess=True)
    handles = [each.ipc_handle() for each in (x, ping, pong)]
    peer.run("x, ping, pong = map(xr.from_ipc, handles)", handles=handles)
    peer.run("append = xr.Kernel(source, 'append')", source=support.KERNEL_SOURCE)
    held = gate(stream)
    for digit in (1, 3, 5, 7):
        stream.wait_event(pong)
        stream.launch(kernels.append, 1, 1, x, digit)
        ping.record(stream)
        peer.run(
            "s = xr.current_stream(); s.wait_event(ping); s.launch(append, 1, 1, x, digit)\n"
            "pong.record()",
            digit=digit + 1,
        )
    assert not pong.query()
    held.open()
    pong.synchronize(PATIENCE)
    assert x.item() == 12345678


def test_the_host_waits_for_another_processs_record(peer, stream, gate, run_async):
    event = xr.Event(interprocess=True)
    assert peer.run("(event := xr.from_ipc(handle)).query()", handle=event.ipc_handle())
    assert peer.run("event.interprocess")
    peer.run("gate = xr.Gate(); xr.current_stream().wait_gate(gate); event.record()")
    with pytest.raises(TimeoutError):
        event.synchronize(0.02)

    async def awaited():
        peer.run("import threading; threading.Timer(0.05, gate.open).start()")
        await event

    run_async(awaited())
    assert event.query()


def test_a_graph_follows_a_buffer_that_sharing_moves(peer, kernels, stream):
    neighbours = [xr.zeros(4, "int32") for _ in range(3)]
    x = neighbours[1]
    with xr.GraphCapture(stream) as graph:
        stream.launch(kernels.increment, 1, 4, x, 4)
    graph.replay()
    peer.run("x = xr.from_ipc(handle)", handle=x.ipc_handle())
    graph.replay()
    assert [each.numpy()[0] for each in neighbours] == [0, 2, 0]
    assert peer.run("x.numpy().tolist()") == [2] * 4


def test_a_graph_can_use_an_import(peer):
    x = xr.zeros(4, "int32")
    code = """
        x, s = xr.from_ipc(handle), xr.Stream()
        with xr.GraphCapture(s) as y:
            s.fill(x, 6)
        x = None
        y.replay()
        s.synchronize()
    """
    peer.run(code, handle=x.ipc_handle())
    assert x.numpy().tolist() == [6] * 4


@SIZES
def test_memory_outlasts_the_exporters_free(peer, items):
    x = xr.to_device(np.full(items, 5, "int32"))
    peer.run("x = xr.from_ipc(handle)", handle=x.ipc_handle())
    x.free()
    later = [xr.zeros(items, "int32") for _ in range(3)]
    xr.current_device().synchronize()
    assert peer.run("(x.numpy() == 5).all()")
    peer.run("xr.current_stream().fill(x, 6); x.numpy()")
    assert not any(each.numpy().any() for each in later)


def test_keep_holds_the_memory_until_the_handle_is_opened(peer):
    handle = xr.to_device([1, 2], "int32").ipc_handle(keep=True)
    assert peer.run("xr.from_ipc(handle).numpy().tolist()", handle=handle) == [1, 2]
    assert eventually(lambda: is_stale(handle))


def test_a_kept_handle_opens_beside_views_that_free_has_closed(stream, gate):
    x = xr.to_device([1, 2, 3], "int32")
    view = x[1:]
    x.ipc_handle()
    held = gate(stream)
    stream.fill(x[2:], 4)
    handle = view.ipc_handle(keep=True)
    x.free()
    opened = xr.from_ipc(handle)
    stream.fill(opened[:1], 5)
    held.open()
    assert xr.from_ipc(opened.ipc_handle()).numpy().tolist() == [5, 4]
    with pytest.raises(xr.ClosedError):
        view.numpy()
    opened.free()
    assert eventually(lambda: is_stale(handle))


def test_killing_the_exporter_leaves_the_importer_working(mortal, peer, stream):
    mortal.run("x, event = xr.to_device([1, 2], 'int32'), xr.Event(interprocess=True)")
    mortal.run("x.ipc_handle(); x.numpy(); gate = xr.Gate(); xr.current_stream().wait_gate(gate)")
    mortal.run("y = xr.empty_like(x); xr.current_stream().copy(y, x); event.record()")
    handles = mortal.run("x.ipc_handle(), event.ipc_handle()")
    x, event = map(xr.from_ipc, handles)
    stream.wait_event(event)
    stream.fill(x[1:], 3)
    assert not stream.query()
    mortal.kill()
    assert x.numpy(timeout=PATIENCE).tolist() == [1, 3]
    with pytest.raises(xr.XpuRuntimeError, match="has ended before its work"):
        event.synchronize(PATIENCE)
    event.record(stream)
    event.synchronize(PATIENCE)
    with pytest.raises(xr.ClosedError, match="stale"):
        peer.run("xr.from_ipc(handle)", handle=handles[0])
    assert peer.run("xr.from_ipc(handle).numpy().tolist()", handle=x.ipc_handle()) == [1, 3]


def test_killing_the_importer_leaves_the_exporter_working(mortal, stream):
    x, event = xr.zeros(2, "int32"), xr.Event(interprocess=True)
    mortal.run("x, event = map(xr.from_ipc, handles)", handles=[x.ipc_handle(), event.ipc_handle()])
    mortal.run("s = xr.current_stream(); s.fill(x, 1); s.synchronize()")
    mortal.run("gate = xr.Gate(); s.wait_gate(gate); event.record()")
    stream.wait_event(event)
    stream.fill(x[1:], 2)
    assert not stream.query()
    mortal.kill()
    assert x.numpy(timeout=PATIENCE).tolist() == [1, 2]


def test_a_normal_exit_finishes_the_work_on_shared_memory(mortal):
    x, event = xr.zeros(MIB, "int32"), xr.Event(interprocess=True)
    mortal.run("x, event = map(xr.from_ipc, handles)", handles=[x.ipc_handle(), event.ipc_handle()])
    mortal.run("s, gate = xr.current_stream(), xr.Gate(); s.wait_gate(gate)")
    mortal.run("s.fill(x, 1); event.record()")
    assert mortal.finish() == 0
    event.synchronize(PATIENCE)
    assert (x.numpy() == 1).all()


@cpu_only
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_child_of_multiprocessing_finishes_its_work(device, tmp_path, method):
    script = tmp_path / "script.py"
    script.write_text(f"""
import multiprocessing
import xpuruntime as xr

def work(handle):
    x = xr.from_ipc(handle)
    for value in range(50):
        xr.current_stream().fill(x, value)

if __name__ == "__main__":
    x = xr.zeros(1 << 22, "int32")
    child = multiprocessing.get_context({method!r}).Process(target=work, args=[x.ipc_handle()])
    child.start()
    child.join()
    print(child.exitcode, set(x.numpy().tolist()))
""")
    assert support.run_python(script, device=device).stdout == "0 {49}\n"


@cpu_only
def test_a_forked_child_does_not_keep_its_parent_alive(mortal, stream):
    mortal.run("event, gate = xr.Event(interprocess=True), xr.Gate()")
    mortal.run("xr.current_stream().wait_gate(gate); event.record()")
    mortal.run("x = xr.empty(4, stream=xr.Stream(non_blocking=True))")
    handle = mortal.run("x.ipc_handle()")
    stream.wait_event(xr.from_ipc(mortal.run("event.ipc_handle()")))
    mortal.run("import os, time, warnings; warnings.simplefilter('ignore')")
    child = mortal.run("os.fork() or time.sleep(100) or os._exit(0)")
    try:
        mortal.kill()
        stream.synchronize(PATIENCE)
        with pytest.raises(xr.ClosedError, match="has ended"):
            xr.from_ipc(handle, timeout=PATIENCE)
    finally:
        os.kill(child, signal.SIGKILL)


@cpu_only
def test_opening_heeds_its_timeout(mortal):
    handle = mortal.run("(x := xr.zeros(4)).ipc_handle()")
    mortal.process.send_signal(signal.SIGSTOP)
    os.waitpid(mortal.process.pid, os.WUNTRACED)
    with pytest.raises(TimeoutError):
        xr.from_ipc(handle, timeout=0.05)
    mortal.process.send_signal(signal.SIGCONT)
    assert not xr.from_ipc(handle).numpy().any()


LEVELS = """
import gc, os

def levels():
    gc.collect()
    device = xr.current_device()
    device.synchronize()
    device.memory.empty_cache()
    with open("/proc/self/maps") as maps:
        mapped = maps.read().count("memfd:xpuruntime")
    return len(os.listdir("/proc/self/fd")), mapped, device.memory.stats().reserved
"""


def test_a_thousand_exports_leave_memory_and_descriptors_level(mortal, peer):
    def hand_over(count):
        for i in range(count):
            mortal.run("x = xr.to_device(np.full(n, i, 'int32'))", i=i, n=9 if i % 50 else MIB)
            mortal.run("event = xr.Event(interprocess=True); event.record()")
            handles = mortal.run("x.ipc_handle(), event.ipc_handle()")
            peer.run("x, event = map(xr.from_ipc, handles)", handles=handles)
            assert peer.run("xr.current_stream().wait_event(event) or x[-1].item()") == i
        for side in (mortal, peer):
            side.run("x = event = None")

    def levels():
        return np.array([side.run("levels()") for side in (mortal, peer)])

    for side in (mortal, peer):
        side.run(LEVELS)
    hand_over(3)
    time.sleep(support.RELEASE_DELAY)
    before = levels()
    hand_over(1000)
    assert eventually(lambda: (levels() <= before).all()), (before, levels())


@gpu_only
@pytest.mark.large
def test_the_gpu_gets_its_memory_back(device, peer):
    """More than the GPU has is handed over, so other programs' use of it cannot hide a leak."""
    size = device.total_memory // 64
    if device.free_memory < 32 * size:
        pytest.skip("other programs have over half of the GPU's memory")
    for _ in range(70):
        assert device.free_memory > 8 * size
        x = xr.empty(size, "uint8")
        peer.run("x = xr.from_ipc(handle)", handle=x.ipc_handle())
        peer.run("xr.current_stream().fill(x[-1:], 1); x[-1].item()")
        assert x[-1].item() == 1


@SIZES
def test_the_pages_hold_no_other_buffers_bytes(peer, items):
    secret = [xr.to_device(np.full(n, 0x5A, "uint8")) for n in (4 * items + 4096, 64, 64)]
    del secret[0]
    gc.collect()
    x = xr.zeros(items, "int32")
    secret.append(xr.to_device(np.full(64, 0x5A, "uint8")))
    code = """
        x = xr.from_ipc(handle)
        page = 4096 if x.device.kind == "cpu" else 2 << 20
        start, end = x.ptr // page * page, -(-(x.ptr + x.nbytes) // page) * page
        y = xr.empty(end - start, "uint8")
        xr.current_stream().launch(xr.Kernel(source, "peek"), 64, 256, start, y, y.size)
    """
    source = """
    __global__ void peek(unsigned long long from, unsigned char* to, int n) {
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
            to[i] = ((const unsigned char*)from)[i];
    }"""
    handle = x.ipc_handle()
    x.numpy()
    peer.run(code, handle=handle, source=source)
    assert not peer.run("y.numpy().any()")
    assert all((each.numpy() == 0x5A).all() for each in secret)


@cpu_only
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a process as another user")
def test_another_user_cannot_open_a_handle(mortal):
    x = xr.zeros(4)
    mortal.run("import os; xr.from_ipc((own := xr.zeros(4)).ipc_handle()); os.setuid(65534)")
    with pytest.raises(xr.XpuRuntimeError, match="another user"):
        mortal.run("xr.from_ipc(handle)", handle=x.ipc_handle())


def test_a_stale_handle_is_an_error(peer):
    x, event = xr.zeros(4), xr.Event(interprocess=True)
    handles = x.ipc_handle(), event.ipc_handle()
    x.free()
    event.close()
    for handle in handles:
        with pytest.raises(xr.ClosedError, match="stale"):
            peer.run("xr.from_ipc(handle)", handle=handle)
        with pytest.raises(xr.ClosedError, match="stale"):
            xr.from_ipc(handle)
    for closed in (x, event):
        with pytest.raises(xr.ClosedError):
            closed.ipc_handle()


def test_a_damaged_handle_is_an_error(device):
    x = xr.zeros(4, "float32")
    pickled = pickle.dumps(x.ipc_handle())
    for old, new in ((b"f4", b"i4"), (b"ipc-1:ey", b"ipc-1:fy"), (b"ipc-1", b"ipc-2")):
        assert old in pickled
        with pytest.raises(ValueError, match="damaged"):
            xr.from_ipc(pickle.loads(pickled.replace(old, new)))
    with pytest.raises(TypeError, match="IPCHandle"):
        xr.from_ipc(pickled)


def test_what_cannot_be_shared_says_what_can(device, stream):
    for kind in ("pinned", "managed"):
        with pytest.raises(ValueError, match="copy it into a new buffer"):
            xr.empty(4, kind=kind).ipc_handle()
    with pytest.raises(ValueError, match="another library's"):
        xr.asbuffer(np.zeros(4)).ipc_handle()
    with pytest.raises(ValueError, match="interprocess=True"):
        xr.Event().ipc_handle()
    with pytest.raises(ValueError, match="cannot measure time"):
        xr.Event(True, interprocess=True)

    crowd = [xr.to_device([i], "int32") for i in range(8)]
    address = crowd[4].ptr
    with pytest.raises(ValueError, match="right after allocating"):
        crowd[4].ipc_handle()
    assert (crowd[4].ptr, crowd[4].item()) == (address, 4)


def test_sharing_cannot_be_captured(device, stream):
    x, event = xr.zeros(4), xr.Event(interprocess=True)
    handle = x.ipc_handle()
    calls = x.ipc_handle, lambda: xr.from_ipc(handle), lambda: event.record(stream)
    for call in (*calls, lambda: stream.wait_event(event)):
        with pytest.raises(xr.CaptureError), xr.GraphCapture(stream):
            call()


def test_the_solver_with_a_process_for_each_slab(device):
    slabs = ["cuda:0"] * 3 if device.kind == "cuda" else ["cpu:0", "cpu:1", "cpu:1"]
    example = support.ROOT / "examples" / "halo_exchange.py"
    output = support.run_python(example, "--processes", "--steps", 20, "--devices", *slabs).stdout
    assert "3 processes" in output
    assert "matches NumPy" in output
