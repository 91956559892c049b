"""What differs between the releases of NumPy and of PyTorch."""

import numpy as np
import pytest
from libraries import require
from marks import gpu_only

import xpuruntime as xr

SCALARS = [np.float32(2), np.int64(2), np.True_, np.datetime64(2, "s"), np.str_("2")]
each_scalar = pytest.mark.parametrize("scalar", SCALARS, ids=lambda each: type(each).__name__)


@each_scalar
def test_a_numpy_scalar_is_a_plain_value_in_a_graphed_call(device, scalar):
    @xr.graphed
    def pair(x, value):
        xr.current_stream().fill(x, 1)
        return x, value

    for _ in range(3):
        x, value = pair(xr.zeros(1), scalar)
        assert (x.item(), value, type(value)) == (1, scalar, type(scalar))
    assert pair.replay_count > 0


@each_scalar
def test_a_numpy_scalar_is_no_array(stream, kernels, scalar):
    x = xr.zeros((), "float32")
    for call in (
        lambda: xr.asbuffer(scalar),
        lambda: stream.copy(x, scalar),
        lambda: stream.copy(scalar, x),
        lambda: stream.launch(kernels.store, 1, 1, scalar, 1),
        lambda: stream.launch(kernels.nop, 1, 1, reads=[scalar]),
        lambda: stream.launch(kernels.nop, 1, 1, writes=[scalar]),
        lambda: list(xr.Pipeline(lambda batch: scalar).map([np.ones(1)])),
    ):
        with pytest.raises(TypeError):
            call()


def test_a_pytorch_that_is_too_old_is_refused_only_where_it_takes_part(run_script):
    require("torch")
    run_script("""
        import pytest, torch
        torch.__version__ = "2.3.1+cu121"
        x, tensor = xr.zeros(1), torch.zeros(1)
        too_old = pytest.raises(xr.XpuRuntimeError, match="2.3.1.* install 2.4 or later")
        with too_old:
            xr.graphed(lambda given: given)(tensor)
        with too_old, xr.GraphCapture():
            tensor + 1

        with xr.GraphCapture() as graph:
            graph.stream.fill(x, 3)
        graph.replay(graph.stream)
        graph.stream.copy(tensor, x)
        graph.stream.synchronize()
        assert tensor.item() == 3
    """)


@gpu_only
def test_a_pytorch_that_is_too_old_keeps_its_own_allocator(run_script):
    require("torch")
    run_script("""
        import pytest, torch
        torch.__version__ = "2.6.0"
        with pytest.raises(xr.XpuRuntimeError, match="install 2.7 or later"):
            xr.interop.use_allocator("torch")
        assert torch.cuda.get_allocator_backend() != "pluggable"
    """)
