"""Helpers for the tests of training, whose programs must give the same plain and graphed."""

import contextlib
import copy
import warnings

from libraries import require

import xpuruntime as xr


def pytorch(device):
    """A fixture's body: PyTorch, with repeatable convolutions."""
    module = require("torch")
    with module.backends.cudnn.flags(enabled=True, deterministic=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "graphed call")
        warnings.filterwarnings("ignore", "This instance was constructed with capturable")
        yield module


def place():
    return xr.current_device().kind


def holds_pytorch():
    """Says whether the device's graphs can hold PyTorch's operations."""
    return place() == "cuda"


def network(torch, dropout=0.25):
    nn = torch.nn
    layers = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Dropout(dropout), nn.Linear(16, 4)
    return nn.Sequential(*layers).to(place())


def batch(torch, rows=6, columns=8):
    return torch.randn(rows, columns, device=place())


def state_of(model):
    gradients = {name: copy.deepcopy(each.grad) for name, each in model.named_parameters()}
    return copy.deepcopy(dict(model.state_dict())), gradients


def assert_same(torch, got, expected, exact=True):
    tolerance = {"rtol": 0, "atol": 0} if exact else {"rtol": 1e-4, "atol": 1e-5}
    torch.testing.assert_close(got, expected, equal_nan=True, **tolerance)


def compare(torch, program, replays, exact=True, **options):
    """Runs `program(wrap)` from one seed, plain and graphed, and returns its last executor.

    That must have replayed at least `replays` calls, where graphs can hold PyTorch's operations.
    """
    made, results = [], []

    def graphed(fn):
        made.append(xr.graphed(fn, **options))
        return made[-1]

    for wrap in (lambda fn: fn, graphed):
        torch.manual_seed(0)
        results.append((program(wrap), batch(torch)))  # which shows the generator's state
    assert_same(torch, results[1], results[0], exact)
    assert made[-1].replay_count >= replays * holds_pytorch(), made[-1].explain()
    return made[-1]


def assert_explains(executor, text):
    assert text in executor.explain() or not holds_pytorch(), executor.explain()


def autocast(torch, enabled=True, dtype=None):
    if not enabled or place() != "cuda":
        return contextlib.nullcontext()
    return torch.autocast("cuda", dtype or torch.bfloat16)
