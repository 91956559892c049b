"""Forward, backward and the optimizer's step as one graph."""

import copy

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


def adam(torch, model, lr=0.01):
    return torch.optim.AdamW(model.parameters(), lr, capturable=place() == "cuda", fused=True)


OPTIMIZERS = {
    "fused": adam,
    "foreach": lambda torch, model: torch.optim.Adam(model.parameters(), capturable=True),
    "sgd": lambda torch, model: torch.optim.SGD(model.parameters(), 0.1),
    "momentum": lambda torch, model: torch.optim.SGD(model.parameters(), 0.1, momentum=0.9),
}


def step_of(torch, model, optimizer, clear="before"):
    def step(x):
        if clear in ("before", "zeros"):
            optimizer.zero_grad(set_to_none=clear == "before")
        with autocast(torch):
            loss = model(x).float().square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        if clear == "after":
            optimizer.zero_grad()
        return loss

    return step


@pytest.mark.parametrize("clear", ["before", "after", "zeros", "outside"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_gives_eagers_weights_and_gradients(torch, name, clear):
    if name == "foreach" and place() != "cuda":
        pytest.skip("only a GPU's optimizers are capturable")

    def program(wrap):
        model = network(torch)
        optimizer = OPTIMIZERS[name](torch, model)
        step, seen = wrap(step_of(torch, model, optimizer, clear)), []
        for _ in range(STEPS):
            if clear == "outside":
                optimizer.zero_grad()
            seen.append((step(batch(torch)), None if clear == "zeros" else model[0].weight.grad))
        return seen, state_of(model), optimizer.state_dict()["state"]

    assert compare(torch, program, STEPS - 2).capture_count <= 2


def test_gradients_accumulate_over_calls(torch):
    def program(wrap):
        model = network(torch)
        optimizer = torch.optim.AdamW(model.parameters())
        accumulate = wrap(lambda x: model(x).square().mean().backward())
        for _ in range(6):
            for _ in range(4):
                accumulate(batch(torch))
            optimizer.step()
            seen = state_of(model)
            optimizer.zero_grad()
        return seen

    compare(torch, program, 12)


def test_an_earlier_plain_calls_graph_may_still_be_alive(torch):
    def program(wrap):
        model = network(torch)
        kept, step = model(batch(torch)), wrap(step_of(torch, model, adam(torch, model)))
        return kept, [step(batch(torch)) for _ in range(STEPS)], state_of(model)

    compare(torch, program, STEPS - 2)


def test_shapes_may_alternate(torch):
    def program(wrap):
        model = network(torch)
        step = wrap(step_of(torch, model, adam(torch, model)))
        return [(step(batch(torch, 4 + turn % 3)), model[0].weight.grad) for turn in range(12)]

    compare(torch, program, 8)


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("steps on the host", "capturable=True"),
        ("a schedule", "tensor for lr"),
        ("a schedule inside", "step the schedule outside"),
        ("a schedule of a tensor", None),
    ],
)
def test_state_on_the_host_is_right_and_explained(torch, case, remedy):
    def program(wrap):
        model = network(torch)
        lr = torch.tensor(0.01, device=place()) if remedy is None else 0.01
        plain = case == "steps on the host"
        optimizer = torch.optim.Adam(model.parameters()) if plain else adam(torch, model, lr)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 1 if plain else 0.8)
        inner, inside = step_of(torch, model, optimizer), case == "a schedule inside"
        step = wrap(lambda x: (inner(x), inside and schedule.step()))
        for _ in range(STEPS):
            step(batch(torch))
            inside or schedule.step()
        return state_of(model)

    step = compare(torch, program, 0 if remedy else STEPS - 2)
    assert_explains(step, remedy or "1 captured")


def test_a_scaler_with_a_fused_optimizer(torch):
    def program(wrap):
        model, scaler = network(torch), torch.amp.GradScaler(place(), init_scale=2.0**21)
        optimizer = adam(torch, model)

        def step(x):
            optimizer.zero_grad()
            with autocast(torch, dtype=torch.float16):
                loss = model(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

        step = wrap(step)
        for _ in range(STEPS):
            step(batch(torch))
        return state_of(model), scaler.get_scale()

    compare(torch, program, STEPS - 3)


def test_hooks_on_parameters_are_part_of_it(torch):
    def program(wrap):
        model = network(torch)
        step = wrap(step_of(torch, model, adam(torch, model)))
        for turn in range(12):
            if turn == 3:
                handle = model[0].weight.register_hook(lambda gradient: gradient * 0.5)
            if turn == 6:
                model[4].bias.register_post_accumulate_grad_hook(lambda p: (p.grad.neg_(), None)[1])
            if turn == 9:
                handle.remove()
            step(batch(torch))
        return state_of(model)

    compare(torch, program, 6)


def test_hooks_on_their_nodes_run_directly(torch):
    def program(wrap):
        model, calls = network(torch), torch.zeros((), device=place())
        node = torch.autograd.graph.get_gradient_edge(model[0].weight).node
        node.register_hook(lambda *_: (calls.add_(1), None)[1])
        step = wrap(step_of(torch, model, adam(torch, model)))
        return [step(batch(torch)) for _ in range(5)], calls

    assert_explains(compare(torch, program, 0), "hooks on its parameters' nodes")


def test_a_gradient_penalty_inside_is_replayed(torch):
    def program(wrap):
        model = network(torch)

        def penalty(x):
            x = x.detach().requires_grad_()
            (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
            return slope.square().sum()

        penalty = wrap(penalty)
        for _ in range(STEPS):
            model.zero_grad()
            penalty(batch(torch)).backward()
        return state_of(model)

    compare(torch, program, STEPS - 2, exact=False)


@pytest.mark.parametrize("history", [False, True])
def test_an_argument_gets_its_gradient(torch, history):
    def program(wrap):
        model, seen = network(torch).requires_grad_(False), []
        attack = wrap(lambda x: model(x).square().sum().backward())
        for _ in range(5):
            x = batch(torch).requires_grad_()
            attack(x * 2 if history else x)
            seen.append(x.grad)
        return seen

    compare(torch, program, 0 if history else 4)


def test_tied_weights_and_shared_gradients(torch):
    def program(wrap):
        one, other = (batch(torch).requires_grad_() for _ in range(2))

        def step(x):
            one.grad = other.grad = None
            ((one + other) * x + one.sin()).sum().backward()
            other.grad.mul_(2)

        step = wrap(step)
        return [(step(batch(torch)), one.grad, other.grad) for _ in range(5)]

    compare(torch, program, 3)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("dropout", [0, 0.5])
def test_checkpoints(torch, reentrant, dropout):
    checkpoint = require("torch.utils.checkpoint").checkpoint

    def program(wrap):
        first, model = torch.nn.Linear(8, 8).to(place()), network(torch, dropout)

        def step(x):
            checkpoint(model, first(x), use_reentrant=reentrant).square().sum().backward()

        step = wrap(step)
        return [(step(batch(torch)), state_of(first), state_of(model)) for _ in range(5)]

    compare(torch, program, 0)


def test_a_step_spoils_what_another_graph_has_saved(torch):
    model = network(torch)
    step = xr.graphed(step_of(torch, model, torch.optim.SGD(model.parameters(), 0.1)))
    for _ in range(4):
        step(batch(torch))
    loss = model(batch(torch)).sum()
    step(batch(torch))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_graphed_module_may_be_inside_a_graphed_step(torch):
    def program(wrap):
        model = wrap(network(torch))
        step = wrap(step_of(torch, model, adam(torch, model)))
        return [step(batch(torch)) for _ in range(STEPS)], state_of(model)

    compare(torch, program, STEPS - 2)


@pytest.fixture
def warmed(torch):
    """A model that has made one plain step, whose loss is still alive, with a copy of it."""
    if not holds_pytorch():
        pytest.skip("a graph holds PyTorch's operations only on a GPU")
    made, x = [], batch(torch)
    for model in (original := network(torch), copy.deepcopy(original)):
        torch.manual_seed(0)
        step = step_of(torch, model, optimizer := adam(torch, model))
        made.append((model, optimizer, step, step(x)))
    return x, *made


def test_a_capture_takes_a_whole_step(torch, warmed):
    x, (model, optimizer, step, _), (twin, _, twins_step, _) = warmed
    with xr.GraphCapture() as graph:
        loss = step(x)
    for seed in range(5):
        x.copy_(batch(torch))
        torch.manual_seed(seed)
        graph.replay()
        torch.manual_seed(seed)
        assert_same(torch, loss, twins_step(x))
    assert_same(torch, state_of(model), state_of(twin))

    optimizer.param_groups[0]["lr"] /= 2
    with pytest.raises(xr.CaptureError, match=r"lr has changed.*tensor for lr"):
        graph.replay()


def test_a_capture_refuses_what_an_optimizer_keeps_on_the_host(torch, warmed):
    x, (model, _, _, _), _ = warmed
    weights, fresh = state_of(model)[0], adam(torch, model)
    with pytest.raises(xr.CaptureError, match="one step before"), xr.GraphCapture():
        step_of(torch, model, fresh)(x)
    assert not any(fresh.state.values()) and model[0].weight.grad is None
    with pytest.raises(xr.CaptureError, match="capturable=True"), xr.GraphCapture():
        step_of(torch, model, torch.optim.Adam(model.parameters()))(x)
    loss = model.eval()(x).sum()
    with pytest.raises(xr.CaptureError, match="capture the forward pass too"), xr.GraphCapture():
        loss.backward()
    assert_same(torch, state_of(model)[0], weights)

    optimizer = adam(torch, model, torch.tensor(0.01, device=place()))
    schedule, step = torch.optim.lr_scheduler.StepLR(optimizer, 1), step_of(torch, model, optimizer)
    step(x)
    with pytest.raises(xr.CaptureError, match="step the schedule outside"), xr.GraphCapture():
        step(x)
        schedule.step()


@pytest.mark.parametrize("how", ["seed", "fork"])
def test_a_function_may_set_the_generator(torch, how):
    def noisy(x):
        with torch.random.fork_rng([0] * (place() == "cuda"), enabled=how == "fork"):
            if how == "seed":
                (torch.cuda if place() == "cuda" else torch).manual_seed(1)
            return x + torch.rand_like(x)

    def program(wrap):
        graphed = wrap(noisy)
        return [graphed(batch(torch)) for _ in range(5)]

    compare(torch, program, 0)
