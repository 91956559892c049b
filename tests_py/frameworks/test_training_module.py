"""A graphed module in an ordinary training loop gives the plain module's bits."""

import gc
import threading
import weakref

import numpy as np
import pytest
from libraries import require
from training_support import (
    assert_explains,
    assert_same,
    autocast,
    batch,
    compare,
    holds_pytorch,
    network,
    place,
    pytorch,
    state_of,
)

import xpuruntime as xr

torch = pytest.fixture(pytorch)

STEPS = 8


def loop(torch, make, body, steps=STEPS):
    """Returns a program that calls `body(model, turn)` and then steps an optimizer."""

    def program(wrap):
        original = make(torch)
        model, seen = wrap(original), []
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        for turn in range(steps):
            optimizer.zero_grad()
            seen.append(body(model, turn))
            optimizer.step()
        return seen, state_of(original)

    return program


def plain_step(torch):
    def body(model, _):
        loss = model(batch(torch)).square().mean()
        loss.backward()
        return loss

    return body


def test_dropout_and_batch_norm(torch):
    model = compare(torch, loop(torch, network, plain_step(torch)), STEPS - 1)
    assert model.capture_count == holds_pytorch()
    assert_explains(model, "in a backward pass")


def test_beside_other_threads(torch):
    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    try:
        compare(torch, loop(torch, network, plain_step(torch)), STEPS - 1)
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_autocast_with_a_scaler_clipping_and_a_schedule(torch, dtype):
    def program(wrap):
        model = wrap(network(torch))
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        scaler = torch.amp.GradScaler(place(), init_scale=2.0**21)  # which overflows at first
        for _ in range(STEPS):
            with autocast(torch, dtype=getattr(torch, dtype)):
                loss = model(batch(torch)).float().square().mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
        return state_of(model), scaler.get_scale()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)  # of a skipped first step
        compare(torch, program, STEPS - 1)


def test_gradients_accumulate_and_may_be_kept(torch):
    def body(model, _):
        kept = []
        for _ in range(3):
            model(batch(torch)).sum().backward()
            kept.append(model[0].weight.grad.clone())
        return kept, model[4].bias.grad

    compare(torch, loop(torch, network, body, 4), 11)


def test_frozen_parameters_get_no_gradient(torch):
    def body(model, turn):
        model[0].requires_grad_(turn >= 4)
        return plain_step(torch)(model, turn)

    compare(torch, loop(torch, network, body), STEPS - 2)


@pytest.mark.parametrize("calls", [2, 3, 12])
def test_several_forward_calls_before_one_backward(torch, calls):
    def body(model, _):
        outputs = [model(batch(torch)) for _ in range(calls)]
        sum((index + 1) * each.square().mean() for index, each in enumerate(outputs)).backward()
        return outputs

    compare(torch, loop(torch, network, body, 4), 3 * min(calls, 8))


def test_backward_passes_in_any_order_around_other_calls(torch):
    def body(model, turn):
        first, second = model(batch(torch)), model(batch(torch, 5))
        with torch.no_grad():
            model(batch(torch))
        for each in (first, second)[:: 1 if turn % 2 else -1]:
            each.square().sum().backward()

    compare(torch, loop(torch, network, body), 2 * STEPS)


def test_a_recurrent_cell_passes_gradients_to_its_arguments(torch):
    def body(model, _):
        x, state = batch(torch).requires_grad_(), batch(torch)
        for _ in range(3):
            state = model(x * 2, state)
        state.sum().backward()
        return x.grad

    cell = loop(torch, lambda torch: torch.nn.GRUCell(8, 8).to(place()), body)
    compare(torch, cell, 2 * STEPS, exact=False)


def test_a_forward_call_needs_no_backward(torch):
    def program(wrap):
        model, seen = wrap(network(torch)), []
        for turn in range(12):
            output = model(batch(torch))
            if turn in (6, 8, 10):  # the first of these comes as a surprise
                output.square().sum().backward()
            seen.append(output.detach())
        return seen, state_of(model)

    assert compare(torch, program, 8).capture_count <= 3


def two_heads(torch):
    class TwoHeads(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head, self.spare = network(torch), *map(torch.nn.Linear, (4, 4), (2, 2))

        def forward(self, x):
            hidden = self.body(x)
            return {"hidden": hidden, "head": self.head(hidden), "spare": self.spare(hidden).sqrt()}

    return TwoHeads().to(place())


@pytest.mark.parametrize(
    "turns", [["head"], ["hidden"], ["head hidden"], ["head", "hidden", "hidden head"]], ids=str
)
def test_only_the_results_that_are_used_give_gradients(torch, turns):
    def body(model, turn):
        results = model(batch(torch))
        sum(results[name].square().sum() for name in turns[turn % len(turns)].split()).backward()
        assert model.spare.weight.grad is None
        return state_of(model)

    compare(torch, loop(torch, two_heads, body), STEPS - 1)


def test_a_gradient_may_come_in_any_layout(torch):
    losses = [lambda y: (y.t() @ batch(torch)).square(), lambda y: y, lambda y: y.sum(0).square()]

    def body(model, turn):
        losses[turn % 3](model(batch(torch))).sum().backward()

    compare(torch, loop(torch, network, body), STEPS - 1)


def spectral(torch):
    model = network(torch)
    torch.nn.utils.parametrizations.spectral_norm(model[0])
    return model


@pytest.mark.parametrize("make", [network, spectral])
@pytest.mark.parametrize("start", [0, 3])
def test_a_second_derivative_runs_directly(torch, make, start):
    def body(model, turn):
        x = batch(torch).requires_grad_()
        with autocast(torch, make is network):
            loss, other = model(x).float().tanh().sum(), model(batch(torch)).float().sum()
        if turn >= start:
            (slope,) = torch.autograd.grad(loss, x, create_graph=True)
            loss = slope.square().sum()
        (loss + other).backward()
        return x.grad, state_of(model)

    def program(wrap):
        model = wrap(make(torch))
        return [(body(model, turn), model.zero_grad()) for turn in range(6)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "bfloat16", torch.float32)  # so that the order of sums hardly shows
        model = compare(torch, program, start, exact=False)
    assert_explains(model, "create_graph=True")


@pytest.mark.parametrize("start", [0, 3])
def test_a_graph_may_be_retained_for_another_pass(torch, start):
    def body(model, turn):
        output = model(batch(torch))
        output.square().sum().backward(retain_graph=True)
        if turn >= start:
            output.abs().sum().backward()

    assert_explains(compare(torch, loop(torch, network, body), start), "more than one backward")


def test_results_with_nothing_in_common_each_have_a_pass(torch):
    def program(wrap):
        one, other = network(torch), network(torch)
        both = wrap(lambda x: (one(x).sum(), other(x).sum()))
        for turn in range(6):
            first, second = both(batch(torch))
            (first + second).backward() if turn < 3 else (first.backward(), second.backward())
        return state_of(one), state_of(other)

    compare(torch, program, 3)


@pytest.mark.parametrize("start", [0, 3])
def test_the_gradient_of_an_inner_result_can_be_looked_at(torch, start):
    def body(model, turn):
        results, seen = model(batch(torch)), []
        if turn >= start:
            results["hidden"].register_hook(lambda gradient: seen.append(gradient) or gradient * 2)
            results["hidden"].retain_grad()
        results["head"].square().sum().backward()
        return seen, results["hidden"].grad if seen else None

    compare(torch, loop(torch, two_heads, body), start)


def test_misuse_raises_as_it_does_in_a_plain_call(torch):
    model = xr.graphed(network(torch))
    for _ in range(3):
        (loss := model(batch(torch)).sum()).backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()
    loss = model(batch(torch)).sum()
    with torch.no_grad():
        model[4].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_hooks_on_parameters_run_once_a_pass(torch):
    def program(wrap):
        model, seen = wrap(two_heads(torch)), []
        for turn in range(STEPS):
            if turn in (0, 4):
                for each in (model.head if turn == 0 else model.spare).parameters():
                    each.register_hook(lambda gradient: gradient.clamp(-1, 1))
                    each.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.clone()))
            model(batch(torch))["head"].square().sum().backward()
        return seen, state_of(model)

    compare(torch, program, 0)


def test_python_in_the_backward_pass_is_state(torch):
    settings, log = {"factor": -1.0, "logs": False}, []

    class Reversal(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.view_as(x)

        @staticmethod
        def backward(context, gradient):
            if settings["logs"]:
                log.append(gradient.sum())
            return gradient * settings["factor"]

    def program(wrap):
        model = network(torch)
        forward = wrap(lambda x: Reversal.apply(model(x)))
        log.clear()
        for turn in range(12):
            settings.update(factor=-1.0 - turn // 4, logs=turn >= 8)
            forward(batch(torch)).square().sum().backward()
        return state_of(model), list(log)

    assert_explains(compare(torch, program, 6), "it changes `log`")


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("dropout", [0, 0.5])
def test_checkpoints(torch, reentrant, inside, dropout):
    checkpoint = require("torch.utils.checkpoint").checkpoint

    def program(wrap):
        model = network(torch, dropout)
        inner = model if inside else wrap(model)

        def forward(x):
            return checkpoint(inner, x, use_reentrant=reentrant)

        forward = wrap(forward) if inside else forward
        for _ in range(5):
            forward(batch(torch).requires_grad_()).square().sum().backward()
        return state_of(model)

    compare(torch, program, 0)


def test_function_transforms_and_forward_mode_run_directly(torch):
    def program(wrap):
        model, x = wrap(network(torch).eval().requires_grad_(False)), batch(torch)
        seen = [model(x) for _ in range(3)]
        seen.append(torch.func.grad(lambda x: model(x).sum())(x))
        seen.append(torch.vmap(model)(torch.stack([x, x])))
        with torch.autograd.forward_ad.dual_level():
            dual = model(torch.autograd.forward_ad.make_dual(x, x))
            return seen, torch.autograd.forward_ad.unpack_dual(dual).tangent

    compare(torch, program, 2)


@pytest.mark.parametrize("options", [{}, {"pad_value": 0}], ids=["tested", "declared"])
def test_padding_leaves_gradients_alone(torch, options):
    def program(wrap):
        model, seen = wrap(torch.nn.Sequential(*network(torch)[::2]).to(place())), []
        for rows in (8, 5, 6, 5, 8, 6, 5, 6, 8):
            x = batch(torch, rows).requires_grad_()
            model(x).square().sum().backward()
            seen.append(x.grad)
        return seen, state_of(model)

    compare(torch, program, 3, exact=False, buckets=[8], **options)


def test_it_can_be_captured_ahead_of_time(torch, device):
    model = xr.graphed(original := network(torch, 0), mode="graph_only")
    if not holds_pytorch():
        with pytest.raises(xr.CaptureError, match="CPU tensors"):
            model.capture(batch(torch))
        return
    model.capture(x := batch(torch)).sum().backward()
    expected = state_of(original)[1]
    model.zero_grad()
    model(x).sum().backward()
    assert_same(torch, state_of(original)[1], expected, exact=False)
    assert model.replay_count == 1


@pytest.mark.parametrize("unused", [False, True])
def test_distributed_data_parallel_reduces_its_gradients(torch, tmp_path, unused):
    distributed, reduced = torch.distributed, []

    def halve(_, bucket):
        reduced.append(bucket.index())
        (future := torch.futures.Future()).set_result(bucket.buffer() / 2)
        return future

    def program(wrap):
        module = wrap(two_heads(torch) if unused else network(torch))
        model = torch.nn.parallel.DistributedDataParallel(module, find_unused_parameters=unused)
        model.register_comm_hook(None, halve)
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        reduced.clear()
        for _ in range(STEPS):
            optimizer.zero_grad()
            output = model(batch(torch))
            (output["head"] if unused else output).square().mean().backward()
            optimizer.step()
        return state_of(model), len(reduced)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        compare(torch, program, STEPS - 1)
    finally:
        distributed.destroy_process_group()


def test_nothing_keeps_the_model_or_a_batch(torch):
    model, losses, batches = xr.graphed(network(torch)), [], []
    for _ in range(4):
        losses.append(model(x := batch(torch)).sum())
        losses[-1].backward()
        batches.append(weakref.ref(x))
    del x
    assert [each() for each in batches[2:]] == [None, None]
    weight = weakref.ref(model[0].weight)
    del model, losses
    gc.collect()
    assert weight() is None


def test_our_own_kernels_train_in_a_graph(torch):
    source = """__global__ void product(const float* a, const float* b, float* c) {
        c[threadIdx.x] = a[threadIdx.x] * b[threadIdx.x];
    }"""
    kernel = xr.Kernel(source, "product")

    def product(a, b):
        c = torch.empty_like(a)
        xr.current_stream().launch(kernel, 1, 8, a.detach(), b.detach(), c)
        if place() == "cpu" and not xr.current_stream().is_capturing:
            xr.current_stream().synchronize()
        return c

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, a, b):
            context.save_for_backward(a, b)
            return product(a, b)

        @staticmethod
        def backward(context, gradient):
            a, b = context.saved_tensors
            return product(gradient, b), product(gradient, a)

    weight = torch.arange(8.0, device=place(), requires_grad=True)
    scale = xr.graphed(lambda x: Product.apply(x, weight))
    for _ in range(5):
        x, weight.grad = batch(torch, 1)[0].requires_grad_(), None
        scale(x).backward(gradient := batch(torch, 1)[0])
        assert_same(torch, (x.grad, weight.grad), (gradient * weight, gradient * x))
    assert scale.replay_count >= 3, scale.explain()


@pytest.mark.xpu_allow_races
def test_a_backward_pass_that_shares_an_array_with_the_host_runs_directly():
    torch, factor = require("torch"), np.zeros(1, "float32")
    source = "__global__ void scale(const float* a, const float* by, float* c) { *c = *a * *by; }"

    def scaled(a, by):
        xr.current_stream().launch(kernel, 1, 1, a.detach(), by, c := torch.empty_like(a))
        if not xr.current_stream().is_capturing:
            xr.current_stream().synchronize()
        return c

    class Sixfold(torch.autograd.Function):
        @staticmethod
        def forward(_, a):
            return scaled(a, six)

        @staticmethod
        def backward(_, gradient):
            for factor[0] in (2, 3, 1):
                gradient = scaled(gradient, factor)
            factor[0] = 0
            return gradient

    with xr.Device("cpu"), pytest.warns(RuntimeWarning, match="shares an array with the host"):
        kernel, six = xr.Kernel(source, "scale"), xr.to_device(np.float32([6]))
        step = xr.graphed(lambda x: Sixfold.apply(x))
        for _ in range(4):
            step(x := torch.ones(1, requires_grad=True)).backward()
            assert x.grad.item() == 6
