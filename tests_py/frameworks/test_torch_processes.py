"""Tensors that view Buffers, on their way through torch.multiprocessing."""

import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
from libraries import require
from marks import gpu_only
from support import run_python

import xpuruntime as xr

SCRIPT = """
import sys
import torch
import xpuruntime as xr

def work(inbox, outbox):
    tensor, dropped, ordinary = inbox.get()
    tensor += dropped.sum() + ordinary.sum()
    outbox.put(tensor.tolist())
    inbox.get()

if __name__ == "__main__":
    if sys.argv[1] == "ours":
        xr.interop.use_allocator("torch")
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.SimpleQueue(), context.SimpleQueue()
    child = context.Process(target=work, args=(inbox, outbox), daemon=True)
    child.start()
    x, y = xr.zeros((2, 3), "float32"), xr.to_device([1, 2], "float32")
    x.ipc_handle(), y.ipc_handle()
    tensor = torch.from_dlpack(x)
    tensor += 1
    inbox.put((tensor[:, 1], torch.from_dlpack(y), torch.ones(2)))
    del y
    print(outbox.get(), x.numpy().tolist(), tensor.data_ptr() == x.ptr)
    inbox.put(None)
    child.join()
    if sys.argv[1] == "ours":
        try:
            inbox.put(torch.ones(2, device="cuda"))
        except xr.XpuRuntimeError as error:
            print(error)
"""
SHARED = "[6.0, 6.0] [[1.0, 6.0, 1.0], [1.0, 6.0, 1.0]] True\n"


@pytest.fixture
def torch():
    return require("torch")


@pytest.fixture
def script(torch, tmp_path):
    path = tmp_path / "script.py"
    path.write_text(SCRIPT)
    return path


def sent(tensor):
    return pickle.loads(ForkingPickler.dumps(tensor))


def test_the_receiver_writes_the_buffer(device, script):
    assert run_python(script, "own", device=device).stdout == SHARED


@gpu_only
def test_on_our_allocator_the_error_names_the_way(device, script):
    output = run_python(script, "ours", device=device).stdout
    assert output.startswith(SHARED)
    assert "ipc_handle()" in output


def test_a_tensor_keeps_its_kind_and_layout(device, torch):
    x = xr.to_device([[1 + 2j, 3], [4, 5j]], "complex64")
    x.ipc_handle()
    whole = torch.from_dlpack(x[1:])
    for tensor in (whole.T, whole.conj(), whole.conj().imag, torch.nn.Parameter(whole)):
        got = sent(tensor)
        assert (type(got), got.requires_grad) == (type(tensor), tensor.requires_grad)
        assert (got.data_ptr(), got.stride()) == (tensor.data_ptr(), tensor.stride())
        assert got.tolist() == tensor.tolist()


def test_a_buffer_that_cannot_move_names_the_way(device, torch):
    crowd = [xr.to_device([i], "int32") for i in range(8)]
    tensor = torch.from_dlpack(crowd[4])
    with pytest.raises(ValueError, match=r"ipc_handle\(\) right after allocating"):
        sent(tensor)
    assert (tensor.data_ptr(), tensor.item()) == (crowd[4].ptr, 4)


def test_an_interprocess_event_beside_a_tensor_of_shared_memory(device, stream):
    torch, x = require("torch"), xr.zeros(4)
    x.ipc_handle()
    torch.from_dlpack(x).add_(1)
    event = xr.Event(interprocess=True)
    event.record(stream)
    stream.wait_event(stream.record_event(event))
    event.synchronize()
    assert x.numpy().tolist() == [1] * 4
