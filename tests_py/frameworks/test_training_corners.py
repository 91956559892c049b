"""Unusual uses of autograd around a graphed call give eager's gradients, or a clear error."""

import gc
import inspect
import weakref

import numpy as np
import pytest
from support import in_thread
from training_support import (
    assert_explains,
    autocast,
    batch,
    compare,
    holds_pytorch,
    place,
    pytorch,
)

import xpuruntime as xr

torch = pytest.fixture(pytorch)

TURNS = 5


def parameter(torch):
    return batch(torch).requires_grad_()


def taken(*leaves):
    gradients = [each.grad for each in leaves]
    for each in leaves:
        each.grad = None
    return gradients


def turns(torch, make, body):
    """Returns a program that graphs `make(weight)`, and calls `body(graphed, turn)` on it."""

    def program(wrap):
        weight = parameter(torch)
        graphed = wrap(make(weight))
        return [(body(graphed, turn), taken(weight)) for turn in range(TURNS)]

    return program


def with_logits(weight):
    def forward(x):
        logits = x * weight
        return (logits + 1).square().sum(), logits

    return forward


def test_a_threads_first_node_has_its_gradient(torch):
    def body(graphed, turn):
        x = batch(torch)
        in_thread(lambda: graphed(x).sum().backward()) if turn == 1 else graphed(x).sum().backward()

    compare(torch, turns(torch, lambda weight: lambda x: (x * weight).sin(), body), TURNS - 1)


@pytest.mark.parametrize("start", [0, 3])
def test_a_hook_outlives_its_result(torch, start):
    def loss_of(graphed, turn):
        loss, logits = graphed(batch(torch))
        if turn >= start:
            logits.register_hook(lambda gradient: gradient / 2)
        return loss

    compare(torch, turns(torch, with_logits, lambda *both: loss_of(*both).backward()), start)


def test_a_loss_may_use_an_inner_result_too(torch):
    def body(graphed, _):
        loss, logits = graphed(batch(torch))
        (loss + logits.sin().sum()).backward()

    assert compare(torch, turns(torch, with_logits, body), TURNS - 1).capture_count <= 1


@pytest.mark.parametrize(
    ("results", "replays"),
    [
        (lambda h: (h, h[0]), TURNS - 1),
        (lambda h: (h[:4], h[2:]), 0),
        (lambda h: (h[:3], h[3:]), 4),
    ],
    ids=["a view", "overlapping", "apart"],
)
def test_results_that_share_memory_may_be_written(torch, results, replays):
    def body(graphed, _):
        first, second = graphed(batch(torch))
        first.mul_(2)
        (first.sum() + second.square().sum()).backward()

    program = turns(torch, lambda weight: lambda x: results(x * weight), body)
    compare(torch, program, replays, exact=False)


def test_state_written_through_data_is_put_back_for_a_second_run(torch):
    def make(weight):
        scale = batch(torch)
        return lambda x: (x * weight * scale.clone(), scale.data.mul_(2))[0]

    def body(graphed, turn):
        (loss := graphed(batch(torch)).square().sum()).backward(retain_graph=True)
        if turn == 3:
            loss.backward()

    compare(torch, turns(torch, make, body), 3)


def test_a_second_run_that_gives_other_results_is_refused(torch):
    if not holds_pytorch():
        pytest.skip("a graph holds PyTorch's operations only on a GPU")
    weight, factor = parameter(torch), np.ones(1)
    graphed = xr.graphed(lambda x, factor: (x * weight * float(factor[0])).sum())
    for _ in range(3):
        (loss := graphed(batch(torch), factor)).backward(retain_graph=True)
    factor[0] = 2
    with pytest.raises(xr.CaptureError, match="gives other results"):
        loss.backward()


def test_an_unused_arguments_history_is_left_alone(torch):
    def program(wrap):
        weight, other = parameter(torch), parameter(torch)
        graphed, seen = wrap(lambda x, y: (x * weight, y.sin())), []
        for _ in range(TURNS):
            y = other.square()
            graphed(batch(torch), y)[0].sum().backward()
            y.sum().backward()
            seen.append(taken(weight, other))
        return seen

    assert_explains(compare(torch, program, 0), "does not depend on an argument")


def test_a_write_by_a_replay_counts_in_the_version(torch):
    state = batch(torch)
    bump = xr.graphed(lambda: state.add_(1).sum())
    for _ in range(3):
        loss = (parameter(torch) * state).sum()
        bump()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("setting", ["autocast", "tf32"])
def test_the_backward_pass_has_its_own_settings(torch, setting):
    def body(graphed, _):
        torch.backends.cuda.matmul.allow_tf32 = setting == "tf32"
        try:
            loss = graphed(batch(torch)).square().sum()
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False
        with autocast(torch, setting == "autocast"):
            loss.backward()

    program = turns(torch, lambda weight: lambda x: x @ weight.t(), body)
    compare(torch, program, (TURNS - 1) * (setting == "autocast"))


def test_inference_tensors_and_sparse_gradients(torch):
    def body(graphed, turn):
        with torch.inference_mode(turn < 3):
            x = batch(torch)
        rows = torch.tensor([0, 2], device=place())
        torch.nn.functional.embedding(rows, graphed(x), sparse=turn == 4).sum().backward()

    def program(wrap):
        seen = turns(torch, lambda weight: lambda x: x + weight, body)(wrap)
        return [gradient.to_dense() for _, (gradient,) in seen]

    compare(torch, program, 2)


def test_a_seed_that_is_set_in_any_way_counts(torch):
    generator = torch.cuda.default_generators[0] if place() == "cuda" else torch.default_generator

    def program(wrap):
        noisy = wrap(lambda x: (generator.manual_seed(3), x + torch.rand_like(x))[1])
        return [noisy(batch(torch)) for _ in range(TURNS)]

    assert "manual_seed" in compare(torch, program, 0).explain()


@pytest.mark.parametrize("dropouts", [(0.5, 0), (0,)], ids=["after dropout", "alone"])
def test_recurrent_networks(torch, dropouts):
    def program(wrap):
        torch.manual_seed(1)  # which also has cuDNN's state made anew
        seen = []
        for dropout in dropouts:
            model = wrap(torch.nn.LSTM(8, 8, 2, dropout=dropout).to(place()))
            for _ in range(TURNS):
                model(batch(torch))[0].square().sum().backward()
                seen.append(taken(*model.parameters()))
        return seen

    compare(torch, program, (TURNS - 1) * (place() == "cuda"))


def test_results_with_nothing_in_common_keep_no_batch(torch):
    one, other, losses, batches = parameter(torch), parameter(torch), [], []
    graphed = xr.graphed(lambda x: ((x * one).sum(), (x * other).sum()))
    for _ in range(TURNS):
        losses.append(sum(graphed(x := batch(torch))))
        losses[-1].backward()
        batches.append(weakref.ref(x))
    del x
    gc.collect()
    assert [each() for each in batches] == [None] * TURNS


@pytest.fixture
def strict(torch):
    name = "disallow_implicit_grad_accumulation"
    if name not in inspect.signature(torch.autograd.backward).parameters:
        pytest.skip(f"this PyTorch has no {name}")
    return {name: True}


@pytest.mark.parametrize("uses", ["one", "of the weight", "of an inner result"])
@pytest.mark.parametrize("inside", [False, True])
def test_summing_gradients_may_be_disallowed(torch, strict, uses, inside):
    weight = parameter(torch)

    def forward(x, **options):
        hidden = x * weight
        other = {"one": x, "of the weight": weight, "of an inner result": hidden}[uses]
        loss = (hidden * other).sum()
        return loss.backward(**options) if inside else loss

    def step(fn, x, **options):
        fn(x, **options) if inside else fn(x).backward(**options)
        return taken(weight)

    graphed = xr.graphed(forward)
    for options in [{}] * TURNS + [strict] * TURNS + [{}]:
        x = batch(torch)
        if options and uses != "one":
            with pytest.raises(RuntimeError, match="disallow_implicit_grad_accumulation"):
                step(graphed, x, **options)
            taken(weight)
        else:
            torch.testing.assert_close(step(graphed, x, **options), step(forward, x))
