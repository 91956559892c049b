"""A pool's task sees a framework's array as it was at `submit`."""

import libraries
import numpy as np
import pytest
from support import PATIENCE

import xpuruntime as xr

pytestmark = pytest.mark.xpu_allow_races


@libraries.each("cuda-torch", "cuda-cupy")
@pytest.mark.parametrize("non_blocking", [None, False, True])
@pytest.mark.parametrize("by", ["argument", "closure"])
def test_the_caller_may_write_it_at_once(library, device, kernels, by, non_blocking):
    array, zero = library.array(np.float32([3])), library.array(np.float32([0]))
    sink = xr.zeros(1)
    library.read(array * 2)

    def task(given=None):
        xr.current_stream().launch(kernels.spin, 1, 1, sink, 20_000_000)
        return (array if given is None else given) * 2

    home = device.default_stream if non_blocking is None else xr.Stream(non_blocking=non_blocking)
    with home, xr.StreamPool() as pool:
        future = pool.submit(task, *([array] if by == "argument" else []))
        library.assign(array, zero)
    assert library.read(future.result(PATIENCE)) == 6
