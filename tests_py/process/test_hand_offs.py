"""Hand-offs at awkward moments: deleters of device memory, and callbacks while the GIL is held."""

import ctypes
import threading

import dlpack_model as dl
import pytest
from support import HELPERS, PATIENCE, in_thread, start_thread

import xpuruntime as xr


@pytest.mark.parametrize("fate", ["consumed", "consumed twice", "rejected", "dropped elsewhere"])
def test_the_deleter_of_the_devices_own_memory_runs_once(device, fate):
    memory = xr.zeros(8)
    device.synchronize()  # the model producer orders nothing
    place = {"data": memory.ptr, "device": memory.__dlpack_device__()}
    producer = dl.Producer(lanes=4 if fate == "rejected" else 1, **place)
    if fate == "rejected":
        with pytest.raises(TypeError):
            xr.asbuffer(producer)
    else:
        capsule = producer.__dlpack__()
        held = [xr.asbuffer(capsule)]
        if fate == "consumed twice":
            with pytest.raises(ValueError, match="already consumed"):
                xr.asbuffer(capsule)
        del capsule
        assert held[0].numpy().tolist() == [0] * 8
        assert producer.deleted == 0
        device.synchronize()
        in_thread(held.clear) if fate == "dropped elsewhere" else held.clear()
    for _ in range(1000):  # on a GPU the runtime first learns that its work is over
        if not producer.deleted:
            threading.Event().wait(PATIENCE / 1000)
    assert producer.deleted == 1


def test_the_deleter_of_an_import_alive_at_exit_runs_at_most_once(run_script):
    result = run_script(
        f"""
        import ctypes, sys
        sys.path.insert(0, {str(HELPERS)!r})
        import dlpack_model as dl
        memory = xr.zeros(8)
        producer = dl.Producer(data=memory.ptr, device=memory.__dlpack_device__())
        # It must be C and outlive Python. This one prints the struct's first byte, its version.
        producer.managed.deleter = ctypes.cast(ctypes.CDLL(None).puts, dl.Deleter)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(producer))
        imported = xr.asbuffer(producer)
        xr.current_stream().fill(imported, 1)
        """
    )
    assert (result.stdout in ("", "\x01\n"), result.stderr) == (True, "")


def test_callbacks_finish_while_another_thread_waits_in_the_driver_with_the_gil(stream, kernels):
    """A callback that held up its stream until it got the GIL would deadlock with that wait."""
    if stream.device.kind == "cuda":
        wait, argument = ctypes.PyDLL("libcuda.so.1").cuStreamSynchronize, stream.handle
    else:
        wait, argument = ctypes.PyDLL(None).usleep, 100
    stop = threading.Event()

    def keep_waiting():
        while not stop.wait(1e-4):
            assert wait(ctypes.c_void_p(argument)) == 0

    waiter, futures = start_thread(keep_waiting), []
    try:
        for _ in range(2000):
            stream.launch(kernels.nop, 1, 1)
            futures.append(stream.when_done(lambda: (stream.query(), threading.current_thread())))
        (thread,) = {future.result(PATIENCE)[1] for future in futures}
    finally:
        stop.set()
    waiter.result(PATIENCE)
    assert thread.name == "xpuruntime callbacks"
