"""Branches in a graph of PyTorch's operations give the bits of one stream."""

import random

import pytest
from framework_support import kernel, shift
from libraries import require
from training_support import assert_same, compare, pytorch, state_of

import xpuruntime as xr

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)
torch = pytest.fixture(pytorch)

SIDE = 256


def random_program(torch, seed, length=60):
    """Returns a function of two matrices. A long product lets other branches run ahead."""

    def slow(a, b):
        return (a.repeat(1, 16) @ b.repeat(16, 1) / (16 * SIDE)).tanh()

    steps = [
        lambda a, b: a.sin() + b,
        lambda a, b: (a @ b.t()).tanh(),
        slow,
        lambda a, b: a.t().contiguous().cos(),
        lambda a, b: a.mul_(0.5),
        lambda a, b: a[::2].add_(b[1::2].cos()).repeat(2, 1),
        lambda a, b: a.t()[3].copy_(b.mean(0)).expand(SIDE, SIDE).clone(),
        lambda a, b: torch.add(b.cos(), 1, out=a),
        lambda a, b: torch.mul(a, b.sin(), out=torch.empty(0, device="cuda")),
        lambda a, b: a / (1 + b.abs().amax(1, keepdim=True)),
        lambda a, b: torch.cat([a[:100], b[100:]]).softmax(0),
        lambda a, b: torch.empty_like(a).copy_(b),
        lambda a, b: a + torch.rand_like(b),
    ]

    def program(x, y):
        choose, live = random.Random(seed), [x.clone(), y.clone(), x + y, x - y, x * y, y.sin()]
        for _ in range(length):
            a, b, dropped = (choose.randrange(len(live)) for _ in range(3))
            live[dropped] = choose.choice(steps)(live[a], live[b])
        return live

    return program


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_give_the_serial_bits(torch, seed):
    program = random_program(torch, seed)
    graphed, inputs = xr.graphed(program, parallel=True), torch.randn(3, 2, SIDE, SIDE).cuda()
    expected = []
    for index, pair in enumerate(inputs):
        torch.cuda.manual_seed(index)
        expected.append(torch.stack(program(*pair)))
    wrong = torch.zeros((), dtype=torch.long, device="cuda")
    for turn in range(1001):
        torch.cuda.manual_seed(turn % 3)
        wrong += (torch.stack(graphed(*inputs[turn % 3])) != expected[turn % 3]).any()
    assert (wrong.item(), graphed.replay_count) == (0, 1000), graphed.explain()
    assert "has branches" in graphed.explain()


def chains(x, between=lambda _: None):
    parts = [x + index for index in range(4)]
    for turn in range(6):
        parts = [part.sin().mul_(3) for part in parts]
        between(parts[turn % 4])
    return sum(parts)


@pytest.mark.parametrize("copied", [True, False])
def test_the_default_times_both_ways_and_says_what_it_found(torch, copied):
    graphed, x = xr.graphed(chains, copy_outputs=copied), torch.randn(32, device="cuda")
    for _ in range(24):
        expected, x = chains(x), graphed(x)
        assert_same(torch, x, expected)
    assert (graphed.capture_count, graphed.replay_count, graphed.direct_count) == (1, 23, 0)
    assert "a gain of" in graphed.explain()


@pytest.mark.parametrize(
    ("function", "options"), [(chains, {"parallel": False}), (lambda x: x.sin().cos().exp(), {})]
)
def test_nothing_is_tried_where_it_is_off_or_cannot_gain(torch, function, options):
    graphed = xr.graphed(function, **options)
    for _ in range(24):
        graphed(torch.ones(32, device="cuda"))
    assert "branches" not in graphed.explain()


def by_triton(torch):
    append_digit = require("triton_kernels").append_digit
    return lambda part: append_digit[(1,)](part, 1, 32)


def by_cupy(torch):
    cupy = require("cupy")
    return lambda part: cupy.sin(view := cupy.from_dlpack(part), out=view)


def by_custom_operation(torch):
    hidden = torch.zeros(32, device="cuda")

    @torch.library.custom_op(
        "xpu_tests::stir", mutates_args=["part"], schema="(Tensor(a!) part) -> ()"
    )
    def stir(part):
        part.add_(hidden.copy_(part).cos())

    return stir


def by_our_kernel(torch):
    kernel("shift")
    return lambda part: shift(part, 1)


def by_own_stream(torch):
    side = torch.cuda.Stream()

    def on_side(part):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            part.add_(1)
        torch.cuda.current_stream().wait_stream(side)

    return on_side


def by_alias(torch):
    return lambda part: torch.from_dlpack(torch.utils.dlpack.to_dlpack(part)).add_(1)


@pytest.mark.parametrize(
    "make", [by_triton, by_cupy, by_custom_operation, by_our_kernel, by_own_stream, by_alias]
)
def test_other_work_stays_in_order(torch, make):
    between = make(torch)
    graphed = xr.graphed(lambda x: chains(x, between), parallel=True)
    for _ in range(100):
        x = torch.randn(32, device="cuda")
        assert_same(torch, graphed(x), chains(x, between))
    assert graphed.replay_count >= 97, graphed.explain()
    if make not in (by_own_stream, by_alias):
        assert "has branches" in graphed.explain(), graphed.explain()


@pytest.mark.parametrize("parallel", [True, None])
@pytest.mark.parametrize("whole", [False, True], ids=["module", "step"])
def test_training_with_branches_gives_eagers_weights(torch, whole, parallel):
    nn = torch.nn

    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm2d(8)  # which every tower updates
            self.towers = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1) for _ in range(4))

        def forward(self, x):
            for _ in range(3):
                x = sum(nn.functional.dropout(self.norm(each(x)).relu_()) for each in self.towers)
            return x.square().mean()

    def program(wrap):
        model = Towers().cuda()
        forward, optimizer = model if whole else wrap(model), torch.optim.SGD(model.parameters())

        def step(x):
            optimizer.zero_grad()
            forward(x).backward()
            optimizer.step()

        step = wrap(step) if whole else step
        for _ in range(40):
            step(torch.randn(4, 8, 16, 16, device="cuda"))
        return state_of(model)

    explained = compare(torch, program, 37, parallel=parallel).explain()
    assert ("has branches" if parallel else "a gain of") in explained, explained


def test_a_graph_notices_that_its_workspace_may_be_gone(torch):
    x = torch.randn(64, 64, device="cuda")
    for _ in range(2):  # the second has the first one's streams
        product = xr.graphed(lambda x: x @ x)
        assert_same(torch, [product(x) for _ in range(2)], [x @ x] * 2)
        product.reset()
    product(x)
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    assert_same(torch, [product(x) for _ in range(3)], [x @ x] * 3)
    assert "workspaces were cleared" in product.explain()
