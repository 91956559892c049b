"""The race checker on the host's own access to pinned and managed memory."""

import pickle

import numpy as np
import pytest
from race_support import both, verdict

import xpuruntime as xr

pytestmark = pytest.mark.xpu_allow_races

READS = {
    "item": lambda v: v[1],
    "picked": lambda v: v[[0, 1]],
    "mask": lambda v: v[np.arange(4) == 1],
    "iteration": list,
    "arithmetic": lambda v: v + 1,
    "reduction": lambda v: v.sum(),
    "function": lambda v: np.concatenate([v, v]),
    "method": lambda v: v.tolist(),
    "copy": lambda v: v.copy(),
    "pickle": pickle.dumps,
    "print": str,
    "view_of_a_view": lambda v: np.reshape(v, (2, 2)).T[1, 0],
    "upload": xr.to_device,
}
WRITES = {
    "assignment": lambda v: v.__setitem__(slice(None), 7),
    "picked": lambda v: v.__setitem__([1], 7),
    "in_place": lambda v: v.__iadd__(1),
    "out": lambda v: np.negative(np.ones(4, "int32"), out=v),
    "at": lambda v: np.add.at(v, [1], 1),
    "copyto": lambda v: np.copyto(v, 7),
    "fill": lambda v: v.fill(7),
    "download": lambda v: xr.current_stream().copy(v, xr.empty(4, "int32")),
}


@pytest.fixture(params=["pinned", "managed"])
def shared(pair, request):
    return xr.zeros(4, "int32", kind=request.param)


@pytest.mark.parametrize("access", READS)
def test_reading_beside_a_write(pair, kernels, shared, access):
    view = shared.host_view()
    pair.a.launch(kernels.nop, 1, 1, reads=[shared])
    READS[access](view)
    pair.a.fill(shared[1:2], 1)
    remedy = r"wait_stream\(a\)" if access == "upload" else r"a\.synchronize\(\)"
    with pytest.raises(xr.RaceError, match=remedy):
        READS[access](view)
    pair.a.synchronize()
    READS[access](view)


@pytest.mark.parametrize("access", WRITES)
def test_writing_beside_a_read(pair, shared, access):
    view = shared.host_view()
    pair.a.copy(pair.x[0], shared)
    with pytest.raises(xr.RaceError, match=__name__.rpartition(".")[2]):
        WRITES[access](view)
    assert not shared.host_view().any()
    WRITES[access](view)


@both
def test_only_the_items_that_are_used_count(pair, shared, safe):
    view = shared.host_view()
    pair.a.fill(shared[1:2], 1)
    for index in (0, slice(0, 4, 2), [0, 3]) if safe else (1, slice(1, 4, 2), [1, 3]):
        with verdict(safe):
            view[index] = 5


def test_looking_at_no_item_is_no_access(pair, shared):
    view = shared.host_view()
    pair.a.fill(shared, 1)
    assert np.shape(view[1:]) == (3,) and np.shares_memory(view, view.reshape(2, 2))
    assert np.zeros_like(view).sum() == 0
    assert repr(view) == "<int32 array (4,), whose reading raises RaceError>"
