"""Random functions, with random changes of state between their calls, against plain calls."""

import random
import types

import pytest
from graph_support import add, bump, ints, listed, plus

import xpuruntime as xr

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.filterwarnings("ignore:graphed call")]

PRELUDE = """
class Layer:
    scale = 1
    def __init__(self, shift):
        self.shift, self.hooks, self.weights, self.training = shift, [], ints(1, 2), False
    def __call__(self, x):
        for hook in self.hooks:
            x = hook(x)
        x = add(plus(x, self.shift * self.scale), self.weights)
        return plus(x, 3) if self.training else x

def make_cell():
    value = 0
    def write(new):
        nonlocal value
        value = new
    return (lambda: value), write

def helper(x):
    return plus(x, RATE)

RATE, config, layers, log = 1, {"a": 1, "b": 2, "unused": 0}, [Layer(1), Layer(2)], []
model = types.SimpleNamespace(head=Layer(3), total=ints(0, 0), spare=ints(5, 5), steps=0, note=0)
read_cell, write_cell = make_cell()
"""
STATEMENTS = [
    "x = helper(x)",
    "x = plus(x, config['a'])",
    "x = plus(x, config.get('c', 4))",
    "x = plus(x, read_cell())",
    "x = plus(x, k)",
    "x = model.head(x)",
    "for layer in layers: x = layer(x)",
    "x = layers[k % len(layers)](x)",
    "x = add(x, add(x, model.total, out=model.total))",
    "x = plus(x, getattr(model, 'extra', 0))",
    "if RATE > 1: x = add(x, model.spare)",
    "bump(y)",
    "x = add(x, y)",
]
EFFECTS = [
    "model.steps += 1; x = plus(x, model.steps)",
    "log.append(x)",
    "model.total = plus(model.total)",
    "x = plus(x, x.numpy()[0] % 7)",
    "if not hasattr(model, 'lazy'): model.lazy = ints(9, 9)",
]
CHANGES = [
    "RATE = {n}",
    "config['a'] = {n}",
    "config['c'] = {n}",
    "config.pop('c', None)",
    "config = dict(config, a={n})",
    "write_cell({n})",
    "Layer.scale = {n}",
    "layers[0].scale = {n}",
    "layers[-1].shift = {n}",
    "layers[0].training = not layers[0].training",
    "layers[0].weights = ints({n}, 7)",
    "bump(layers[-1].weights)",
    "layers.append(Layer({n}))",
    "layers.reverse()",
    "layers[0] = layers[-1]",
    "model.head = Layer({n})",
    "model.head.hooks.append(lambda x: plus(x, {n}))",
    "model.head.hooks.clear()",
    "model.total, model.spare = model.spare, model.total",
    "model.extra = {n}",
    "model.note = config['unused'] = {n}",
    "helper = lambda x: plus(x, RATE + {n})",
]


def world(body, wrap):
    space = {"ints": ints, "add": add, "plus": plus, "bump": bump, "types": types}
    exec(PRELUDE + "def step(x, y, k):\n" + "".join(f"    {line}\n" for line in body), space)
    return space, wrap(space["step"])


def observe(space, step, values, k, aliased):
    x = ints(*values)
    y = {"no": ints(1, 1), "argument": x, "state": space["model"].total}[aliased]
    result, model = step(x, y, k), space["model"]
    arrays = result, x, y, model.total, model.spare, *space["log"]
    return list(map(listed, arrays)), model.steps


@pytest.mark.parametrize("seed", range(30))
def test_a_graphed_call_gives_what_a_plain_call_gives(seed):
    rng = random.Random(seed)
    body = rng.choices(STATEMENTS, k=rng.randint(1, 6))
    pure = seed % 3 != 0
    if not pure:
        body.insert(rng.randint(0, len(body)), rng.choice(EFFECTS))
    body.append("return plus(x)")
    plain, graphed = world(body, lambda function: function), world(body, xr.graphed)
    step = graphed[1]
    for _ in range(12):
        for change in rng.choices(CHANGES, k=rng.randint(0, 2)):
            code = change.format(n=rng.randint(1, 3))
            exec(code, plain[0]), exec(code, graphed[0])
        k, aliased = rng.randint(0, 1), rng.choice(["no", "no", "argument", "state"])
        for turn in range(10):
            values, replays = (rng.randint(0, 9), turn), step.replay_count
            expected = observe(*plain, values, k, aliased)
            assert observe(*graphed, values, k, aliased) == expected, body
            assert not pure or turn == 0 or step.replay_count == replays + 1, step.explain()
