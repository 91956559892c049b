"""Graphs of PyTorch's and CuPy's work follow the program's state, and keep what they use."""

import contextlib
import copy
import ctypes
import gc
import sys
import threading
import types
import weakref

import pytest
from framework_support import driver_fill, kernel, shift
from graph_support import Unseen, tally
from libraries import require
from support import PATIENCE, in_thread, run_script, start_thread

import xpuruntime as xr


@pytest.fixture
def torch(on_gpu):
    module = require("torch")
    kernel("shift")
    with module.no_grad():
        yield module


@pytest.fixture
def cupy(on_gpu):
    return require("cupy")


@contextlib.contextmanager
def setting(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def removed(handle):
    return contextlib.closing(types.SimpleNamespace(close=handle.remove))


def with_lora(torch, model):
    peft = require("peft")
    config = peft.LoraConfig(target_modules=["0"], init_lora_weights=False)
    base = model[0]
    peft.inject_adapter_in_model(config, model)
    return contextlib.closing(types.SimpleNamespace(close=lambda: model.__setitem__(0, base)))


CHANGES = {
    "train": lambda torch, m: setting(m[1], "training", True),
    "data": lambda torch, m: setting(m[0].weight, "data", m[0].weight * 2),
    "layout": lambda torch, m: setting(m[0].weight, "data", m[0].weight.data.t()),
    "parameter": lambda torch, m: setting(m[0], "bias", torch.nn.Parameter(m[0].bias + 1)),
    "no bias": lambda torch, m: setting(m[0], "bias", None),
    "attribute": lambda torch, m: setting(m[2], "negative_slope", 0.5),
    "child": lambda torch, m: setting(m, "2", torch.nn.Tanh()),
    "hook": lambda torch, m: removed(m[0].register_forward_hook(lambda _, x, y: y * 3)),
    "global hook": lambda torch, m: removed(
        torch.nn.modules.module.register_module_forward_pre_hook(lambda _, x: x[0] + 1)
    ),
    "patched function": lambda torch, m: setting(
        torch.nn.functional, "leaky_relu", lambda x, *rest: x.sin()
    ),
    "TF32": lambda torch, m: setting(torch.backends.cuda.matmul, "allow_tf32", True),
    "autocast": lambda torch, m: torch.autocast("cuda"),
    "LoRA": with_lora,
}


@pytest.mark.parametrize("name", CHANGES)
def test_cuda_a_changed_model_gets_another_graph_and_goes_back_to_the_first(torch, name):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(64, 64), nn.Dropout(), nn.LeakyReLU()).cuda().eval()
    forward = xr.graphed(model)

    def check():
        for _ in range(3):
            x = torch.randn(64, 64, device="cuda")
            torch.manual_seed(1)
            expected = model(x)
            torch.manual_seed(1)
            assert torch.equal(forward(x), expected)
        return expected

    check()
    with CHANGES[name](torch, model):
        check()
    check()
    assert tally(forward) == (2, 7, 0), forward.explain()


def test_cuda_a_model_that_leaves_the_gpu_takes_its_memory_along(torch):
    model = torch.nn.Linear(4096, 4096, bias=False).cuda()
    forward, x = xr.graphed(model), torch.ones(1, 4096, device="cuda")
    forward(x), forward(x)
    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    model.cpu()
    assert before - torch.cuda.memory_allocated() >= 4096 * 4096 * 4
    model.cuda().weight.fill_(2)
    assert [forward(x)[0, 0].item() for _ in range(2)] == [8192] * 2


@pytest.mark.filterwarnings("ignore:graphed call")
def test_cuda_rebound_state_and_a_schedule_are_followed(torch, cupy):
    for zeros in (torch.zeros(1, device="cuda"), cupy.zeros(1)):
        state = types.SimpleNamespace(h=zeros)
        step = xr.graphed(lambda x, state=state: (setattr(state, "h", state.h + x), state.h)[1])
        assert [step(zeros + 1).item() for _ in range(4)] == [1, 2, 3, 4]

    def train(wrap):
        weight = torch.zeros(1, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=1.0, momentum=0.5)
        schedule, step = torch.optim.lr_scheduler.StepLR(optimizer, 3), wrap(optimizer.step)
        for turn in range(9):
            optimizer.zero_grad(set_to_none=turn < 4)
            (weight * (turn + 1)).sum().backward()
            step()
            schedule.step()
        return weight.item()

    with torch.enable_grad():
        assert train(xr.graphed) == train(lambda function: function)


def test_cuda_lazy_bits_count(torch):
    z = torch.tensor([1 + 2j, 3 + 4j], device="cuda")
    product, state = xr.graphed(lambda a, b: a * b), torch.nn.Parameter(z.clone())
    for _ in range(3):
        for a, b in ((z, z), (z, z.conj()), (z.conj(), z + 1), (z.imag, z.conj().imag)):
            assert torch.equal(product(a, b), a * b)
    assert tally(product) == (4, 8, 0)
    scale = xr.graphed(lambda a: a * state)
    for _ in range(4):
        state.data = state.data.conj()
        assert torch.equal(scale(z), z * state)
    norm = xr.graphed(lambda a: torch.linalg.vecdot(a, a))
    with torch.inference_mode():
        assert [norm(z).item() for _ in range(3)] == [30] * 3


def test_cuda_views_keep_their_sharing_and_their_strides(torch):
    @xr.graphed
    def step(x, gappy, broadcast):
        gappy.contiguous().add_(1)
        y = x * 2 + broadcast
        return x[1:], y[:2], y[1:], x.max(0)

    for n in range(3):
        x, gappy = torch.full((3,), float(n), device="cuda"), torch.zeros(3, 2 + n, device="cuda")
        tail, low, high, best = step(x, gappy[:, 0], x[:1].clone().expand(3))
        tail += 5
        low += 1
        assert (x.tolist(), high.tolist()) == ([n, n + 5, n + 5], [3 * n + 1, 3 * n])
        assert (gappy.any().item(), best.values.item()) == (False, n)
    assert tally(step) == (1, 2, 0)


def test_cuda_constants_from_the_host_are_part_of_the_graph(torch):
    step = xr.graphed(lambda x: x[[2, 0]] * torch.tensor([1.0, 10.0], device=x.device))
    for n in range(3):
        assert step(torch.arange(3.0, device="cuda") + n).tolist() == [2 + n, 10 * n]
    assert tally(step) == (1, 2, 0)


def test_cuda_small_cpu_tensors_are_followed_by_value(torch):
    scale, mean = torch.tensor(2.0), torch.tensor([1.0, 2.0])
    step = xr.graphed(lambda x: (x - mean.to(x.device)) * scale)
    x = torch.full((2,), 5.0, device="cuda")
    assert [step(x).tolist() for _ in range(2)] == [[8, 6]] * 2
    scale.fill_(3)
    assert step(x).tolist() == [12, 9]
    mean.numpy()[0] = 0
    assert [step(x).tolist() for _ in range(2)] == [[15, 9]] * 2
    assert tally(step) == (3, 2, 0)


def test_cuda_a_cpu_tensor_is_written_once_a_call(torch):
    count = torch.zeros(())
    step = xr.graphed(lambda x: x * count.add_(1))
    with pytest.warns(RuntimeWarning, match="CPU tensors"):
        assert [step(torch.ones((), device="cuda")).item() for _ in range(4)] == [1, 2, 3, 4]


def test_cuda_code_that_avoids_waits_in_a_capture_takes_its_plain_path(torch):
    @xr.graphed
    def step(x, mask):
        if not torch.cuda.is_current_stream_capturing() and mask.bool().all():
            return x + 1
        return x * mask

    x = torch.full((2,), 5.0, device="cuda")
    for last in (1, 1, 0, 0, 1, 0):
        mask = torch.tensor([1, last], device="cuda")
        assert step(x, mask).tolist() == ([6, 6] if last else [5, 0])
    assert tally(step) == (2, 4, 0)


UNCAPTURABLE = {
    "value to the host": lambda torch, x: x * x.sum().item(),
    "nonzero": lambda torch, x: x.nonzero().sum() * x,
    "synchronize": lambda torch, x: (torch.cuda.synchronize(), x + 1)[1],
    "default_generator": lambda torch, x: x + torch.rand([]).item(),
}


@pytest.mark.parametrize("cause", UNCAPTURABLE)
def test_cuda_what_cannot_be_captured_runs_directly(torch, cause):
    def run(wrap):
        torch.manual_seed(0)
        step = wrap(lambda x: UNCAPTURABLE[cause](torch, x.add_(1)))
        return [step(torch.arange(3.0, device="cuda") - n).tolist() for n in range(4)]

    with pytest.warns(RuntimeWarning, match=cause) as caught:
        assert run(xr.graphed) == run(lambda function: function)
    assert len(caught) == 1


OTHER_WORK = {
    "torch waits": lambda: require("torch").cuda.synchronize(),
    "torch draws": lambda: require("torch").randn(4, device="cuda"),
    "cupy waits": lambda: require("cupy").cuda.Device().synchronize(),
    "cupy's runtime waits": lambda: require("cupy").cuda.runtime.deviceSynchronize(),
}


@pytest.mark.parametrize("work", OTHER_WORK)
def test_cuda_another_threads_work_neither_fails_nor_spoils_a_capture(torch, work):
    stop = threading.Event()

    def work_all_the_time():
        while not stop.is_set():
            OTHER_WORK[work]()

    OTHER_WORK[work]()
    xr.graphed(lambda x: x + 1)(torch.ones(1, device="cuda"))
    worker = start_thread(work_all_the_time)
    try:
        for size in range(1, 20):
            step, x = xr.graphed(lambda x: (x + 1).relu() * 2), torch.ones(size, device="cuda")
            assert [step(x).sum().item() for _ in range(2)] == [4 * size] * 2
            assert tally(step) == (1, 1, 0)
    finally:
        stop.set()
    worker.result(PATIENCE)


@pytest.mark.parametrize("forks", [False, True])
def test_cuda_a_function_that_draws_after_other_work_gives_eagers_numbers(torch, forks):
    side, weight = torch.cuda.Stream(), torch.randn(64, 64, device="cuda")

    def plain(x):
        return torch.nn.functional.dropout((x @ weight).relu() * 2) @ weight

    def forking(x):
        side.wait_stream(main := torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = x * 3
        z = plain(x)
        main.wait_stream(side)
        return y + z

    def results(function):
        torch.manual_seed(0)
        return [function(weight + turn).tolist() for turn in range(4)]

    step = xr.graphed(function := forking if forks else plain)
    assert results(step) == results(function)
    assert tally(step) == (1, 3, 0), step.explain()


def test_cuda_a_capture_that_another_thread_spoils_is_made_again(torch, cupy):
    spoils = iter((False, True))

    def wait():
        cupy.cuda.runtime.free(0)  # which gives this thread a context
        ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()

    spoiler = Unseen(lambda: next(spoils, False) and in_thread(wait))
    step, x = xr.graphed(lambda x: (x.add_(1), print(spoiler), x * 2)[2]), torch.zeros(1).cuda()
    assert [step(x).item() for _ in range(4)] == [2, 4, 6, 8]
    assert tally(step) == (1, 2, 1)


def test_cuda_a_library_bound_to_the_callers_stream_is_part_of_the_graph(torch):
    stream = xr.Stream(non_blocking=True)
    bound = stream.handle

    @xr.graphed
    def step(x):
        y = xr.empty_like(x)
        driver_fill(bound, y, 7)
        xr.current_stream().launch(kernel("count_down"), 1, 1, y)
        return y

    with stream:
        assert [step(xr.zeros(1, "int32")).item() for _ in range(5)] == [6] * 5
    assert step.replay_count == 4, step.explain()


def test_cuda_a_library_bound_to_the_default_stream_runs_directly(torch):
    step = xr.graphed(lambda x: (xr.current_stream().fill(x, 1), driver_fill(0, x, 7), x)[2])
    with pytest.warns(RuntimeWarning, match="no stream"):
        assert [step(xr.zeros(1, "int32")).item() for _ in range(5)] == [7] * 5


def test_cuda_a_graph_keeps_cupys_arrays(cupy):
    x, weights, scratch = (cupy.full(4, n, "f4") for n in (1, 7, 0))
    cupy.add(x, weights, out=scratch), x + 1
    with xr.GraphCapture() as graph:
        cupy.add(x, weights, out=scratch)
        x = x + weights
    del weights, scratch
    others = [cupy.full(4, 99, "f4") for _ in range(50)]
    graph.replay()
    assert (x.tolist(), {each[0].item() for each in others}) == ([8] * 4, {99})


def test_cuda_a_graph_keeps_the_tensors_that_only_triton_uses(torch):
    require("triton")
    from triton_kernels import append_digit

    x = torch.zeros(4, device="cuda")
    append_digit[(1,)](x, 0.0, size=4)
    with xr.GraphCapture() as graph:
        append_digit[(1,)](x, 1.0, size=4)
    del x
    others = [torch.full((4,), 99.0, device="cuda") for _ in range(50)]
    graph.replay()
    assert {each[0].item() for each in others} == {99}


def test_cuda_what_cannot_be_kept_is_not_replayed(torch, cupy):
    x, array = torch.zeros(4, device="cuda"), cupy.zeros(4, "f4")
    with xr.GraphCapture() as graph:
        x += 1
    x.resize_(1 << 20)
    with pytest.raises(xr.CaptureError, match="resized"):
        graph.replay()
    array += 1
    with pytest.raises(xr.CaptureError, match="dropped"), xr.GraphCapture():
        array += 1
        del array


def test_cuda_an_array_that_outlives_its_capture_has_bytes_of_its_own(torch, cupy):
    torch.full((4096,), 6.0, device="cuda"), cupy.full(4096, 6, "f4")
    with xr.GraphCapture() as graph:
        torch.full((4096,), 6.0, device="cuda"), cupy.full(4096, 6, "f4")
        torch.empty(4096, device="cuda").fill_(6), cupy.empty(4096, "f4").fill(6)
        kept = torch.empty(4096, device="cuda"), cupy.empty(4096, "f4")
    for each in kept:
        each[:] = 1
    graph.replay()
    assert [each.max().item() for each in kept] == [1, 1]


def test_cuda_fft_plans_outlast_their_caches(torch, on_gpu):
    require("cupy")
    script = """
        import cupy, torch
        x, fft = cupy.ones((4, 131), "complex64"), xr.graphed(lambda a: cupy.fft.fft(a))
        fft(x), cupy.fft.fft(x[:2])
        with xr.GraphCapture() as graph:
            y = cupy.fft.fft(x[:2])
        for n in range(8, 28):
            cupy.fft.fft(cupy.ones(n, "complex64"))
        graph.replay()
        assert cupy.allclose(fft(x), cupy.fft.fft(x), atol=0.01) and fft.replay_count == 1
        assert cupy.allclose(y, cupy.fft.fft(x[:2]), atol=0.01)

        x, fft = torch.ones(4, 131, device="cuda"), xr.graphed(lambda a: torch.fft.fft(a))
        for _ in range(2):
            fft(x), fft(x)
            torch.backends.cuda.cufft_plan_cache.clear()
        assert torch.equal(fft(x), torch.fft.fft(x)) and fft.replay_count == 2
    """
    run_script(script, device=on_gpu)


def test_cuda_a_graph_goes_with_the_cache_that_it_was_keyed_on(torch):
    class Cache:
        def __init__(self):
            self.rows = torch.zeros(1 << 23, device="cuda")

    step, x = xr.graphed(lambda x, cache: x + cache.rows.add_(1)[:1]), torch.ones(1).cuda()
    for request in range(20):
        cache = Cache()
        assert [step(x, cache).item() for _ in range(12)] == [*range(2, 14)]
        gone = weakref.ref(cache.rows)
        del cache
        assert (gone(), step.has_graph) == (None, False)
        if request == 0:
            gc.collect()
            level = torch.cuda.memory_reserved()
    assert (torch.cuda.memory_reserved() - level <= 1 << 25, step.direct_count) == (True, 0)


def test_cuda_graphs_give_way_under_a_cap(torch, on_gpu):
    script = """
        import torch
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((2 << 30) / total)
        step = xr.graphed(lambda x: (x + 1).relu() * 2)
        for mib in [*range(13, 81, 3), 450, 20]:
            for _ in range(10):
                assert step(torch.ones(mib << 18, device="cuda"))[-1].item() == 4
        assert step.replay_count > 150, step.explain()
    """
    run_script(script, device=on_gpu)


def test_cuda_on_our_allocator_graphs_give_way_to_any_tensor(torch, on_gpu):
    script = """
        import torch
        xr.interop.use_allocator("torch")
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((2 << 30) / total)
        step = xr.graphed(lambda x: (x.repeat(1 << 27) + 1)[-1] * 2)
        for turn in range(2):
            for i in range(3):
                x = torch.full((1,), i, dtype=torch.int16, device="cuda")
                assert step(x).item() == 2 * i + 2
                torch.full((1 << 27,), 9, dtype=torch.int16, device="cuda")
            assert step.has_graph, step.explain()
            torch.empty(1900 << 20, dtype=torch.uint8, device="cuda")
            assert not step.has_graph
    """
    run_script(script, device=on_gpu)


def test_cuda_padding_a_softmax_over_rows_would_change_it(torch):
    across, within = (xr.graphed(lambda x, d=d: x.softmax(d), buckets=[8]) for d in (0, 1))
    for rows in (3, 3, 3, 5, 3, 2, 5):
        x = torch.randn(rows, 4, device="cuda")
        torch.testing.assert_close([across(x), within(x)], [x.softmax(0), x.softmax(1)])
    assert "exact shapes" in across.explain() and tally(within) == (1, 6, 0)


def test_cuda_our_kernel_may_write_state_by_its_address(torch):
    state = torch.zeros(1, device="cuda")
    step = xr.graphed(lambda x: (shift(state, 1), x + 0)[1])
    assert [step(each).item() for each in (state * 1, state, state, state)] == [0, 11, 111, 1111]


@pytest.mark.large
def test_cuda_a_compiled_models_state_is_followed_and_its_weights_kept(torch, on_gpu):
    script = """
        import torch
        torch.set_grad_enabled(False)
        model = torch.nn.Sequential(torch.nn.LayerNorm(64), torch.nn.LeakyReLU()).cuda()
        compiled, x = torch.compile(model), torch.randn(8, 64, device="cuda")
        forward, expected = xr.graphed(compiled), compiled(x)
        with xr.GraphCapture() as graph:
            y = compiled(x)
        for change in range(3):
            for _ in range(3):
                assert torch.equal(forward(x), compiled(x))
            model[0].weight.data = model[0].weight * 2
            model[1].negative_slope = 0.5
            others = [torch.full((64,), 99.0, device="cuda") for _ in range(50)]
        graph.replay()
        assert torch.equal(y, expected) and forward.replay_count >= 5, forward.explain()
    """
    run_script(script, device=on_gpu)


def test_cuda_dividing_by_the_batchs_length_is_not_taken_for_rounding(torch):
    executor = xr.graphed(lambda x: x / len(x), buckets=[16])
    for _ in range(4):
        x = torch.randn(15, 8, device="cuda", dtype=torch.bfloat16)
        assert torch.equal(executor(x), x / 15)


def test_cuda_an_rnn_keeps_its_weights_when_one_is_replaced(torch):
    model = torch.nn.LSTM(8, 8, 2).cuda().eval()
    twin, executor = copy.deepcopy(model), xr.graphed(model)
    twin.flatten_parameters()
    for step in range(8):
        if step == 3:
            weight = torch.randn_like(model.weight_hh_l0)
            for each in (model, twin):
                each.weight_hh_l0 = torch.nn.Parameter(weight.clone())
        x = torch.randn(5, 3, 8, device="cuda")
        assert torch.equal(executor(x)[0], twin(x)[0])
    assert executor.replay_count >= 4


def test_cuda_a_tensor_that_grows_keeps_its_values(torch):
    @xr.graphed
    def step(x, state):
        if state.values.numel() < 1024:
            state.values.resize_(1024)
        return state.values[:4] + x

    class State:
        def __init__(self, size):
            self.values = torch.full((size,), 7.0, device="cuda")

    for state in map(State, (1024, 4)):
        assert step(torch.ones(4, device="cuda"), state).tolist() == [8] * 4


def test_cuda_a_capture_gets_the_memory_that_pytorch_has_cached(torch):
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**30) / total)
    try:
        torch.empty(1000 << 20, dtype=torch.uint8, device="cuda")
        executor = xr.graphed(lambda x: x.repeat(1 << 21).max())
        for i in range(6):
            assert executor(torch.full((16,), float(i), device="cuda")).item() == i
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert executor.replay_count >= 3


def test_a_tensor_that_a_given_up_capture_rebound_is_put_back(device):
    torch = require("torch")
    place = "cuda" if device.kind == "cuda" else "cpu"
    front, back = torch.zeros(4, device=place), torch.ones(4, device=place)
    state = types.SimpleNamespace(started=False)

    @xr.graphed
    def step():
        if state.started:  # so that the second call is captured in place of being run
            front.data, back.data = back.data, front.data
        state.started = True
        return xr.zeros(1)

    with pytest.warns(RuntimeWarning, match="runs directly"):
        for i in range(5):
            step()
            assert front.tolist() == [i % 2] * 4


@pytest.mark.large
def test_a_compiled_function_may_lead_to_a_long_chain_of_others(device, monkeypatch):
    torch = require("torch")
    monkeypatch.setitem(sys.modules, "program", program := types.ModuleType("program"))
    space, program.amount = vars(program), 1
    chain = "".join(f"def f{i}(): return f{i + 1}()\n" for i in range(1000))
    exec(f"{chain}def start(x): return x if amount else f0()", space)
    compiled = torch.compile(space["start"], backend="eager")
    step = xr.graphed(lambda x: (compiled(torch.empty(1)), xr.zeros(1))[1])
    for _ in range(4):
        step(xr.zeros(1))
    assert step.replay_count >= 2, step.explain()


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_frameworks_event_is_recorded_by_each_call(on_gpu, name):
    framework = require(name)
    done = framework.cuda.Event()
    x = framework.zeros(4, **({"device": "cuda"} if name == "torch" else {}))

    @xr.graphed
    def step(x):
        y = x + 1
        done.record()
        return y

    with pytest.warns(RuntimeWarning, match="framework's event"):
        for _ in range(3):
            y = step(x)
            done.synchronize()
            assert y.tolist() == [1] * 4


def test_a_frameworks_event_in_the_result_is_new_in_each_call(torch):
    @xr.graphed
    def step(x):
        return x + 1, torch.cuda.current_stream().record_event()

    with pytest.warns(RuntimeWarning, match="cannot rebuild"):
        events = [step(torch.zeros(4, device="cuda"))[1] for _ in range(3)]
    for event in events:
        event.synchronize()
    assert len(set(map(id, events))) == 3
