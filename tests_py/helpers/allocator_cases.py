"""A program that tries PyTorch, CuPy and Numba on our allocator, and reports each case that fails.

Starting them takes seconds, so the cases share one process.
"""

import gc
import sys

import cupy
import numba.cuda
import numpy as np
import pytest
import torch
from allocator_support import MiB, run_cases

import xpuruntime as xr


def memory_freed_by_one_library_serves_the_others_under_one_limit(manager, gate):
    size = 256 * MiB
    makers = {
        torch.OutOfMemoryError: lambda n: torch.empty(n, dtype=torch.uint8, device="cuda"),
        cupy.cuda.memory.OutOfMemoryError: lambda n: cupy.empty(n, "uint8"),
        MemoryError: lambda n: numba.cuda.device_array(n, "uint8"),
        xr.OutOfMemoryError: lambda n: xr.empty(n, "uint8"),
    }
    manager.limit = 400 * MiB
    for error, make in [*makers.items()] * 2:
        array = make(size)
        assert manager.allocated_size == size, (error, manager.stats())
        with pytest.raises(error):
            make(size)
        make(0)
        del array
        gc.collect()
        assert manager.allocated_size == 0, error
    assert manager.stats().peak_reserved < 300 * MiB, manager.stats()
    assert torch.ones(8, device="cuda").sum().item() == 8 == cupy.ones(8).sum()
    assert numba.cuda.to_device(np.arange(8))[2:].copy_to_host().sum() == 27
    assert numba.cuda.current_context().get_memory_info().free > 0


def cupy_memory_waits_for_its_stream_even_a_dropped_one(manager, gate):
    side = cupy.cuda.Stream(non_blocking=True)
    [cupy.empty(MiB) for _ in range(10)]
    xr.Stream.from_external(side).wait_gate(gate)
    with side:
        array = cupy.empty(MiB)
    address = array.data.ptr
    del array
    assert address not in [each.data.ptr for each in [cupy.empty(MiB) for _ in range(8)]]
    gate.open()
    for turn in range(200):
        with cupy.cuda.Stream(non_blocking=True):
            assert (cupy.ones(1000) * turn).sum().get() == 1000 * turn
    manager.empty_cache()
    assert manager.stats().reserved == 0, manager.stats()


def torch_keeps_its_stream_rules(manager, gate):
    def fresh():
        return [torch.empty(MiB, device="cuda") for _ in range(8)]

    side = torch.cuda.Stream()
    source, out = torch.ones(MiB, device="cuda"), torch.zeros(MiB, device="cuda")
    # No copies: a held one would block a queue of the copy engines, which other streams share.
    [torch.neg(source, out=each) for each in fresh() + fresh()]
    torch.cuda.synchronize()
    xr.Stream.from_external(side).wait_gate(gate)
    with torch.cuda.stream(side):
        own = source.neg()
        torch.neg(own, out=out)
    source.record_stream(side)
    addresses = {source.data_ptr(), own.data_ptr()}
    del source, own
    others = [each.fill_(5) for each in fresh()]
    assert not addresses & {each.data_ptr() for each in others}
    gate.open()
    torch.cuda.synchronize()
    assert out.sum().item() == MiB
    del others
    torch.cuda.empty_cache()
    assert manager.cache_size < 32 * MiB, manager.stats()


def torch_trains(manager, gate):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv1d(4, 4, 3), torch.nn.Linear(14, 1)).cuda()
    optimizer, x = torch.optim.Adam(model.parameters(), 0.01), torch.randn(8, 4, 16).cuda()
    losses = []
    for _ in range(50):
        optimizer.zero_grad()
        losses.append(model(x).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2


def torch_graphs_keep_their_temporaries(manager, gate):
    def work(x):
        for _ in range(20):
            x = (x + 1) * 1
        return x + 0 * torch.rand_like(x)

    x = torch.zeros(MiB, device="cuda")
    work(x)
    before, graph = manager.allocated_size, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = work(x)
    assert manager.allocated_size - before < 8 * x.nbytes, manager.stats()
    for _ in range(2):
        later = [torch.full((MiB,), 7.0, device="cuda") for _ in range(16)]
        ours = [xr.zeros(MiB) for _ in range(16)]
        x += 1
        graph.replay()
        assert (y == x + 20).all()
        assert all((each == 7).all() for each in later)
        assert not any(each.numpy().any() for each in ours)
        del later, ours
        torch.cuda.empty_cache()
    del graph, y
    torch.cuda.empty_cache()
    assert manager.allocated_size - before < MiB, manager.stats()


def graphed_functions_keep_their_temporaries(manager, gate):
    forward = xr.graphed(lambda x: ((x + 1) @ x + torch.rand_like(x) * 0).sum(0))
    for n in range(4):
        x = torch.full((64, 64), float(n), device="cuda")
        later = [torch.ones(64, 64, device="cuda") for _ in range(8)]
        assert forward(x).tolist() == [4096 * n * (n + 1)] * 64
        assert all((each == 1).all() for each in later)
        manager.empty_cache()
    assert forward.replay_count == 3


# The first two count on an empty pool, and cuBLAS keeps its workspaces for good.
CASES = (
    memory_freed_by_one_library_serves_the_others_under_one_limit,
    cupy_memory_waits_for_its_stream_even_a_dropped_one,
    torch_keeps_its_stream_rules,
    torch_trains,
    torch_graphs_keep_their_temporaries,
    graphed_functions_keep_their_temporaries,
)


if __name__ == "__main__":
    for name in ("torch", "cupy", "numba") * 2:
        xr.interop.use_allocator(name)
    sys.exit(run_cases(CASES))
