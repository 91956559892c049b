"""@graphed over functions of PyTorch tensors and CuPy arrays."""

import collections
import types

import pytest
from framework_support import kernel, shift
from libraries import require
from support import opening_soon, run_script

import xpuruntime as xr


@pytest.fixture(params=["torch", "cupy"])
def arrays(request, on_gpu):
    """Either library, by the calls that both spell alike."""
    module = require(request.param)
    kernel("shift")
    if request.param == "cupy":
        make, kind = (lambda values: module.asarray(values, "float32")), module.ndarray
    else:
        make, kind = (lambda values: module.tensor(values, device="cuda").float()), module.Tensor
    return types.SimpleNamespace(make=make, kind=kind, module=module, name=request.param)


@pytest.fixture
def torch(on_gpu):
    return require("torch")


def counts(executor):
    return executor.capture_count, executor.replay_count


def test_cuda_results_are_the_frameworks_own_in_any_nest(arrays):
    Pair = collections.namedtuple("Pair", "low high")

    @xr.graphed
    def spread(batch, scale):
        x, y = batch["x"], batch["more"][0]
        total = (x + y) * scale
        return {"total": total, "again": total, "ends": Pair(x.min(), y.max()), "given": [x, None]}

    results = []
    for n in range(3):
        x = arrays.make([n, n + 1])
        results.append((x, spread({"x": x, "more": [arrays.make([10, 20 + n])]}, 2)))
    for n, (x, result) in enumerate(results):
        assert type(result["total"]) is arrays.kind and result["again"] is result["total"]
        assert result["total"].tolist() == [2 * n + 20, 4 * n + 42]
        assert (result["ends"].low.item(), result["ends"].high.item()) == (n, 20 + n)
        assert result["given"][0] is x
    assert counts(spread) == (1, 2)


def test_cuda_each_call_writes_its_arguments_once(arrays):
    @xr.graphed
    def step(x):
        x *= 10
        x += 1
        shift(x, 2)

    for start in range(4):
        step(x := arrays.make([start] * 3))
        assert x.tolist() == [start * 100 + 12] * 3
    assert counts(step) == (1, 3)


def test_cuda_an_argument_that_torch_only_reads_is_not_copied_back(torch, monkeypatch):
    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).cuda().eval()
    forward, copied_back = xr.graphed(layer), []
    monkeypatch.setattr(
        "xpuruntime._frameworks.torch.library.LIBRARY.write_back",
        lambda target, *rest: copied_back.append(target),
    )
    with torch.no_grad():
        layer(torch.randn(1, 8, 32, device="cuda"))  # a process's first attention changes a setting
        for _ in range(4):
            x = torch.randn(1, 8, 32, device="cuda")
            torch.testing.assert_close(forward(x), layer(x), atol=1e-4, rtol=1e-4)
    assert (counts(forward), copied_back) == ((1, 3), [])


def test_cuda_arguments_that_overlap_still_do(arrays):
    @xr.graphed
    def bump(a, b):
        a += 1
        return b * 1

    for _ in range(3):
        x, y = arrays.make([0, 0, 0]), arrays.make([0, 0])
        assert bump(y, y).tolist() == [1, 1]
        assert bump(x[:2], x[1:]).tolist() == [1, 0]
        assert bump(y, x[1:]).tolist() == [1, 0]


def test_cuda_layouts_and_static_arguments(arrays):
    scale = xr.graphed(lambda x, weights: x * weights, static_args="weights")
    weights = arrays.make([1, 1])
    for n in range(3):
        weights += 1
        x = arrays.make([[1, 2], [3, n]])
        for view in (x, x.T, x[:, :1]):
            assert scale(view, weights).tolist() == (view * weights).tolist()
    assert counts(scale) == (3, 6)


def test_cuda_buckets_pad_and_cut(arrays):
    @xr.graphed(buckets=(2, 4), batch_outputs=0, pad_value=100)
    def total(x):
        x += 1
        return x * 2, x.sum()

    for rows, padding in [(3, 1), (4, 0), (3, 1), (1, 1), (2, 0), (5, 0)]:
        doubled, everything = total(x := arrays.make([1] * rows))
        assert (x.tolist(), doubled.tolist()) == ([2] * rows, [4] * rows)
        assert everything.item() == 2 * rows + 101 * padding
    assert counts(total) == (2, 3)


def test_cuda_a_result_that_is_not_copied_can_be_the_next_argument(arrays):
    @xr.graphed(copy_outputs=False)
    def grow(x):
        y = x + 0
        shift(y, 1)
        return y

    x = arrays.make([0])
    for _ in range(4):
        x = grow(x)
    assert x.tolist() == [1111]


@pytest.mark.parametrize("gated", ["theirs", "ours"])
def test_cuda_a_call_is_ordered_with_both_current_streams(arrays, gate, gated):
    @xr.graphed
    def step(x):
        shift(x, 2)
        return x * 10 + 3

    ours, theirs = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    if arrays.name == "torch":
        current = arrays.module.cuda.stream(arrays.module.cuda.ExternalStream(theirs.handle))
    else:
        lent = types.SimpleNamespace(__cuda_stream__=lambda: (0, theirs.handle))
        current = arrays.module.cuda.Stream.from_external(lent)
    with ours, current:
        for stalled in (False, False, True):
            x = arrays.make([0])
            ours.device.synchronize()
            with {"ours": ours, "theirs": theirs}[gated] as first:
                closed = gate(first) if stalled else xr.Gate()
                shift(x, 1)
            y = step(x) + 0
            closed.open()
            assert y.tolist() == [123]


def test_cuda_a_call_notices_that_torch_has_left_our_stream(torch, gate):
    step, theirs = xr.graphed(lambda x: x * 10 + 2), xr.Stream(non_blocking=True)
    kernel("shift")
    x = torch.zeros(1, device="cuda")
    for _ in range(3):
        assert step(x).tolist() == [2]
    with torch.cuda.stream(torch.cuda.ExternalStream(theirs.handle)):
        closed = gate(theirs)
        with theirs:
            shift(x, 1)
        with opening_soon(closed):
            y = step(x)
        assert y.tolist() == [12]


def test_cuda_buffers_tensors_arrays_and_params_mix(torch):
    cupy = require("cupy")
    require("triton")
    from triton_kernels import append_digit

    @xr.graphed
    def step(tensor, array, buffer, digit):
        y = tensor + 1
        append_digit[(1,)](y, 2.0, size=4)
        shift(y, digit)
        xr.current_stream().launch(kernel("count_down"), 1, 1, buffer)
        return y, array * 2, buffer

    for n in range(3):
        buffer, tensor = xr.to_device([n], "int32"), torch.full((4,), float(n), device="cuda")
        y, z, same = step(tensor, cupy.full(2, n), buffer, xr.Param(float(n)))
        assert y.tolist() == [(n + 1) * 100 + 20 + n] * 4
        assert (z.tolist(), same.item()) == ([2 * n] * 2, n - 1)
    assert counts(step) == (1, 2)


def test_cuda_a_function_with_no_arguments_draws_anew(torch):
    draw = xr.graphed(lambda: torch.nn.functional.dropout(torch.rand(64, device="cuda")))
    assert len({tuple(draw().tolist()) for _ in range(5)}) == 5
    assert counts(draw) == (1, 4)


def test_cuda_state_that_is_also_an_argument_is_used_in_place(torch):
    state = torch.zeros(2, device="cuda")

    @xr.graphed
    def advance(x):
        state.add_(1)
        return x + 0

    for count in (1, 3, 5, 7):
        assert advance(state).tolist() == [count] * 2
        assert advance(torch.zeros(2, device="cuda")).tolist() == [0] * 2


def test_cuda_modes_of_torch_get_graphs_of_their_own(torch):
    model = torch.nn.Linear(8, 8).cuda()
    forward, x = xr.graphed(lambda x: model(x)), torch.randn(2, 8, device="cuda")
    for _ in range(3):
        for mode in (torch.no_grad, torch.inference_mode):
            for half in (False, True):
                with mode(), torch.autocast("cuda", enabled=half):
                    torch.testing.assert_close(forward(x), model(x))
        with torch.no_grad():
            model.weight.mul_(2)
    assert counts(forward) == (4, 8)


def test_cuda_graphs_of_one_function_share_their_temporaries(torch):
    @xr.graphed
    def wasteful(x):
        return x + torch.ones(1 << 26, device="cuda").sum()

    def reserved_after(*sizes):
        for size in sizes:
            assert wasteful(torch.zeros(size, device="cuda"))[0].item() == 1 << 26
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    one = reserved_after(1)
    assert reserved_after(2, 3, 4, 1, 2, 3) < one + (1 << 27)


def test_cuda_one_graphed_function_calls_another(torch):
    inner = xr.graphed(lambda x: x + 1, buckets=(4,))
    outer = xr.graphed(lambda x: inner(x) * 2)
    for n in range(3):
        assert outer(torch.full((3,), n, device="cuda")).tolist() == [2 * n + 2] * 3


def test_cuda_tensors_on_the_host_run_directly(torch):
    with pytest.warns(RuntimeWarning, match="tensor on cpu cannot be part of a graph on cuda"):
        assert xr.graphed(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]


def test_unusual_tensors_run_directly(device):
    torch = require("torch")
    x = torch.ones(2, device=device.kind)
    with pytest.warns(RuntimeWarning, match="sparse"):
        assert xr.graphed(lambda x: x * 2)(x.to_sparse()).to_dense().tolist() == [2, 2]


def test_our_kernels_on_tensors_are_replayed(device):
    torch = require("torch")
    kernel("shift")

    @xr.graphed(buckets=(4,))
    def step(x, same):
        shift(x, 1)
        shift(same, 2)
        return {"x": x}

    plain = xr.graphed(step.__wrapped__)
    for executor, rows in [(plain, 4)] * 3 + [(step, 3), (step, 2), (step, 4)]:
        x = torch.full((rows,), 7.0, device=device.kind)
        assert executor(*([x, x] if executor is plain else [x, x + 0]))["x"] is x
        assert x.tolist() == [712 if executor is plain else 71] * rows
    assert counts(plain) == (1, 2)


def test_cpu_torch_work_runs_directly_with_a_warning():
    torch = require("torch")
    double = xr.graphed(lambda x: x.mul_(2) + 1, buckets=(4,))
    with xr.Device("cpu"):
        with pytest.warns(RuntimeWarning, match=r"aten\.mul_"):
            double(torch.ones(3))
        for n in range(3):
            assert double(x := torch.full((3,), n)).tolist() == [2 * n + 1] * 3
            assert x.tolist() == [2 * n] * 3
        assert counts(double) == (0, 0)
        with pytest.raises(xr.CaptureError, match="CPU tensors"):
            xr.graphed(lambda x: x + 1, mode="graph_only").capture(torch.ones(3))


def test_tensors_go_straight_to_our_kernels(device, kernels):
    torch = require("torch")

    @xr.graphed(buckets=(4,), batch_args=(0, 1))
    def scale(x, y):
        total = torch.empty_like(x)
        xr.current_stream().launch(kernels.axpy, 1, 4, 2.0, x, y, len(x))
        xr.current_stream().launch(kernels.add, 1, 4, x, y, total, len(x))
        return total

    for rows in (3, 4, 2):
        x, y = (torch.full((rows,), float(n), device=device.kind) for n in (rows, 1))
        assert scale(x, y).tolist() == [3 * rows + 1] * rows
        assert y.tolist() == [2 * rows + 1] * rows
    assert counts(scale) == (1, 2)


def test_a_familiar_call_is_still_checked_in_full(device, kernels):
    torch = require("torch")

    def full(value, *shape):
        return torch.full(shape or (4,), float(value), device=device.kind)

    @xr.graphed(static_args="weights")
    def step(x, y, weights, scale=1.0):
        xr.current_stream().launch(kernels.axpy, 1, 4, scale, weights, x, 4)
        xr.current_stream().launch(kernels.axpy, 1, 4, 1.0, x, y, 4)
        return y

    def after_familiar_calls(*args, **kwargs):
        for n in range(3):
            assert step(full(n), full(10), ones).tolist() == [11 + n] * 4
        return step(*args, **kwargs).unique().item()

    ones, twos = full(1), full(2)
    for n in range(3):
        assert after_familiar_calls(full(1), full(10), twos) == 13
        assert after_familiar_calls(x := full(1), x, ones) == 4
        assert after_familiar_calls(full(1, 5)[1:], full(10), ones) == 12
        assert after_familiar_calls(full(1), full(10), ones, 3.0 + n % 2) == 14 + n % 2
        assert after_familiar_calls(full(1), scale=5.0, weights=ones, y=full(10)) == 16
        assert after_familiar_calls(full(1), full(10), ones, xr.Param(float(n))) == 11 + n
    assert step.capture_count == 7
    with pytest.raises((BufferError, RuntimeError), match="gradient"):
        after_familiar_calls(full(1).requires_grad_(), full(10), ones)
    with pytest.warns(RuntimeWarning, match="sparse"), pytest.raises((BufferError, RuntimeError)):
        after_familiar_calls(full(1).to_sparse(), full(10), ones)
    step.reset()
    assert after_familiar_calls(full(1), full(10), ones) == 12
    assert counts(step) == (1, 3)


def test_familiar_calls_keep_their_graph_from_eviction(device):
    torch = require("torch")
    kernel("shift")
    step = xr.graphed(lambda x: shift(x, 1), max_graphs=2)
    for rows in (1, 1, 1, 2, 2, 1, 3, 1, 2):
        step(x := torch.zeros(rows, device=device.kind))
        assert x.tolist() == [1] * rows
    assert counts(step) == (4, 5)


def test_cuda_a_function_of_buffers_may_use_torch_inside(torch):
    @xr.graphed
    def double(buffer):
        result = xr.empty_like(buffer)
        torch.mul(torch.from_dlpack(buffer).add_(1), 2, out=torch.from_dlpack(result))
        return result

    for n in range(3):
        given = xr.to_device([n], "float32")
        assert (double(given).item(), given.item()) == (2 * n + 2, n + 1)
    assert counts(double) == (1, 2)


@pytest.mark.large
def test_cuda_a_compiled_function_keeps_its_temporaries(torch, on_gpu):
    script = """
        import torch
        compiled = torch.compile(lambda x: (x.sin() @ x).cos().sum(0))
        x = torch.randn(64, 64, device="cuda")
        compiled(x)
        with xr.GraphCapture() as graph:
            y = compiled(x)
        forward = xr.graphed(compiled)
        for _ in range(3):
            torch.cuda.empty_cache()
            later = [torch.ones(64, 64, device="cuda") for _ in range(8)]
            x.normal_()
            graph.replay()
            torch.testing.assert_close([y, forward(x)], [compiled(x)] * 2)
            assert all((each == 1).all() for each in later)
        assert forward.replay_count == 2
    """
    run_script(script, device=on_gpu)
