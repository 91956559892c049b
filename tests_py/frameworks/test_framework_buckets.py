"""Buckets on the batch and the sequence, for tensors, CuPy arrays and unchanged models."""

import math
import random
from types import SimpleNamespace

import pytest
from graph_support import tally
from libraries import require
from model_zoo import tensors_of

import xpuruntime as xr
from xpuruntime._executor.padding import _size_follower
from xpuruntime._frameworks.registry import library_of
from xpuruntime._state.observer import Lesson, Observer

BUCKETS = {0: (4,), 1: (32,)}
SIZES = {"vocab_size": 99, "num_hidden_layers": 2, "num_attention_heads": 4}
# The hidden size equals a bucket, and the number of heads equals another.
BERT = {**SIZES, "hidden_size": 32, "intermediate_size": 64}


@pytest.fixture
def torch(on_gpu):
    module = require("torch")
    module.manual_seed(0)
    with module.no_grad():
        yield module


def shapes(count=60):
    rng = random.Random(0)
    chances = [(2, 16), (2, 16), (3, 3), (4, 32), (1, 1), (4, 1), (1, 32), (4, 4)]
    return chances + [(rng.randint(1, 4), rng.randint(1, 32)) for _ in range(count)]


def tokens(torch, batch, length):
    lengths = torch.randint(1, length + 1, (batch, 1), device="cuda")
    lengths[0] = length
    mask = (torch.arange(length, device="cuda") < lengths).long()
    ids = torch.randint(3, 99, (batch, length), device="cuda") * mask
    return {"input_ids": ids, "token_type_ids": torch.zeros_like(ids), "attention_mask": mask}


def make(kind, config, **settings):
    transformers = require("transformers")
    config = getattr(transformers, config)(**settings)
    return getattr(transformers, kind)(config).to("cuda").eval()


def assert_close(torch, got, expected):
    assert type(got) is type(expected)
    for pair in zip(tensors_of(torch, got), tensors_of(torch, expected), strict=True):
        if isinstance(pair[1], torch.Tensor):
            torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-4)


def counting_runs(function):
    """What is printed is no state, so it counts the runs without stopping replays."""
    return lambda *args, **kwargs: (print(end="."), function(*args, **kwargs))[1]


MODELS = {
    "BERT": ("BertModel", "BertConfig", BERT, {}),
    "attentions": (
        "BertModel",
        "BertConfig",
        {**BERT, "attn_implementation": "eager"},
        {"output_attentions": True, "output_hidden_states": True},
    ),
    "classifier": ("BertForSequenceClassification", "BertConfig", {**BERT, "num_labels": 4}, {}),
    "masked words": ("BertForMaskedLM", "BertConfig", BERT, {}),
    "RoBERTa": ("RobertaModel", "RobertaConfig", BERT, {}),
    "GPT-2": ("GPT2LMHeadModel", "GPT2Config", {**SIZES, "n_embd": 32}, {}),
}


@pytest.mark.large
@pytest.mark.parametrize("name", MODELS)
def test_cuda_a_model_is_padded_and_seldom_run(torch, name, capsys):
    kind, config, settings, options = MODELS[name]
    model = make(kind, config, **settings)
    forward = xr.graphed(counting_runs(model), buckets=BUCKETS)
    for shape in shapes():
        given = tokens(torch, *shape) | options
        assert_close(torch, forward(**given), model(**given))
    assert "exact shapes" not in forward.explain()
    assert forward.capture_count <= 2 and forward.direct_count <= 1, forward.explain()
    assert capsys.readouterr().out.count(".") <= 22


@pytest.mark.large
@pytest.mark.parametrize("name", ["no mask", "mean", "last logits", "over the length"])
def test_cuda_a_model_whose_results_padding_changes_stays_right(torch, name):
    bert = make("BertModel", "BertConfig", **BERT)
    gpt = make("GPT2LMHeadModel", "GPT2Config", **SIZES, n_embd=32)
    function = {
        "no mask": lambda input_ids, **_: bert(input_ids),
        "mean": lambda **given: bert(**given).last_hidden_state.mean(1),
        "last logits": lambda **given: gpt(**given).logits[:, -1],
        "over the length": lambda **given: bert(**given)[1] / given["input_ids"].shape[1],
    }[name]
    forward = xr.graphed(function, buckets=BUCKETS)
    for shape in [(3, 31)] * 3 + shapes(8):
        given = tokens(torch, *shape)
        assert_close(torch, forward(**given), function(**given))
    assert "axis 1 is not padded" in forward.explain()


@pytest.mark.large
def test_cuda_options_name_the_arguments_of_a_modules_forward(torch):
    model, names = make("BertModel", "BertConfig", **BERT), ("input_ids", "attention_mask")
    forward = xr.graphed(model, buckets=BUCKETS, batch_args=(0, names[1]), pad_value={names[0]: 1})
    for turn, shape in enumerate(shapes(8)):
        given = {name: each for name, each in tokens(torch, *shape).items() if name in names}
        got = forward(*given.values()) if turn % 2 else forward(**given)
        assert_close(torch, got, model(**given))
    assert "exact shapes" not in forward.explain() and forward.direct_count <= 1


@pytest.mark.parametrize("wrapper", ["none", "graphed", "compile"])
def test_a_name_that_a_modules_forward_lacks_is_refused(wrapper):
    torch = require("torch")
    wrap = {"none": lambda model: model, "graphed": xr.graphed, "compile": torch.compile}[wrapper]
    with pytest.raises(ValueError, match=r"arguments are \(input\)"):
        xr.graphed(wrap(torch.nn.Linear(2, 2)), buckets=[4], batch_args="x")


@pytest.mark.parametrize("options", [{}, {"pad_value": 0}], ids=["tested", "declared"])
def test_cuda_gradients_are_those_of_the_real_items(torch, options):
    model = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh()).to("cuda")
    forward = xr.graphed(model, buckets=BUCKETS, **options)
    for batch, length in shapes(8):
        x = torch.randn(batch, length, 4, device="cuda", requires_grad=True)
        with torch.enable_grad():
            losses = [each(x).square().sum() for each in (forward, model)]
        got, expected = (torch.autograd.grad(each, [x, *model.parameters()]) for each in losses)
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    assert ("exact shapes" in forward.explain()) != bool(options)
    assert not options or (forward.capture_count, forward.replay_count >= 12) == (1, True)


def after_a_pool(torch, x):
    pooled = torch.nn.functional.avg_pool1d(x, 2, ceil_mode=True, count_include_pad=False)
    return pooled.repeat_interleave(2, dim=1)[:, : x.shape[1]]


FACTORS = [3 if length == 13 else 2 for length in range(33)]
APART = {
    "equal": lambda torch, x: x * (3 if x.shape[1] == 13 else 2),
    "a pair": lambda torch, x: x * (3 if x.shape == (3, 13) else 2),
    "a product": lambda torch, x: x * (3 if x.numel() == 39 else 2),
    "a sum": lambda torch, x: x * (3 if x.size(0) + x.size(1) == 16 else 2),
    "each other": lambda torch, x: x * (3 if x.shape[0] == x.shape[1] else 2),
    "a range": lambda torch, x: x * (3 if 11 < x.shape[1] - 1 < 14 else 2),
    "a remainder": lambda torch, x: x * (3 if x.shape[1] % 13 == 0 else 2),
    "len": lambda torch, x: x * (3 if len(x.T) == 13 else 2),
    "len of the batch": lambda torch, x: x * (3 if len(x) == 3 else 2),
    "a dict": lambda torch, x: x * {13: 3}.get(x.shape[1], 2),
    "a list": lambda torch, x: x * FACTORS[x.size(1)],
    "a helper's list": lambda torch, x: x * (lambda n: FACTORS[n - 0])(x.shape[1]),
    "text": lambda torch, x: x * (3 if f"{x.shape[1]}" == "13" else 2),
    "a float": lambda torch, x: x * (3 if x.shape[1] / 2 == 6.5 else 2),
    "a stride": lambda torch, x: x * (3 if x.stride(0) == 13 else 2),
    "a result's": lambda torch, x: x * (3 if torch.cat([x, x], 1).shape[1] == 26 else 2),
    "on the device": lambda torch, x: x * (x.new_full((), x.shape[1]) == 13),
    "a slice": lambda torch, x: x * x[:, :9].exp().log1p().mean(1, keepdim=True),
    "squeeze": lambda torch, x: (x * 2).squeeze(),
    "an odd length": after_a_pool,
}


@pytest.mark.parametrize("name", APART)
def test_cuda_a_length_that_the_function_treats_apart(torch, name):
    def function(x):
        return APART[name](torch, x)

    executor = xr.graphed(function, buckets=BUCKETS)
    usual = [(2, 20), (2, 20), (4, 10), (2, 30), (4, 24), (2, 18), (4, 22)]
    for shape in [*usual, (3, 13), (3, 3), (1, 20), (3, 13)]:
        x = torch.randn(shape, device="cuda")
        assert_close(torch, executor(x), function(x))


def test_cuda_lengths_that_are_only_passed_on_need_no_test_each(torch, capsys):
    def function(x, mask):
        batch, length = x.shape
        assert length <= 32 and mask.shape == x.shape
        scores = x.view(batch, length, 1) * torch.arange(length, device="cuda")
        weights = scores.masked_fill(~mask[:, None], -1e9).softmax(-1)
        return (weights @ x[..., None]).reshape(batch * length) * (2 if length > 0 else 1)

    executor = xr.graphed(counting_runs(function), buckets=BUCKETS)
    for batch, length in shapes():
        x = torch.randn(batch, length, device="cuda")
        mask = tokens(torch, batch, length)["attention_mask"].bool()
        assert_close(torch, executor(x, mask), function(x, mask))
    assert executor.capture_count == 1
    assert capsys.readouterr().out.count(".") <= 10


@pytest.mark.parametrize("use", ["none", "in the run", "in a result"])
def test_sizes_are_followed_beside_a_framework_that_is_only_imported(use, monkeypatch):
    """Only a GPU captures tensors, so CuPy and the recording are stand-ins."""
    x, cupy = require("torch").ones(2), object()
    observer = Observer([], set(), [pytorch := library_of(x)], Lesson())
    observer.run(lambda x: x * 2, (x,), {}, capturing=False)
    if use == "in the run":
        monkeypatch.setattr(observer, "frameworks", lambda: [pytorch, cupy])
    outputs = [SimpleNamespace(library=cupy if use == "in a result" else pytorch)]
    results = SimpleNamespace(outputs=outputs)
    recording = SimpleNamespace(transparent=True, frameworks={pytorch, cupy}, results=results)
    assert (_size_follower(recording, observer) is not None) == (use == "none")


def test_cuda_one_buckets_tests_do_not_vouch_for_anothers_graph(torch):
    def function(x):
        return x * (3 if x.shape[1] > 20 else 2)

    executor = xr.graphed(function, buckets={1: (16, 32)})
    for length in (5, 5, 9, 14, 25, 25, 30, 18, 18):
        x = torch.randn(2, length, device="cuda")
        assert torch.equal(executor(x), function(x))


@pytest.mark.parametrize(("hidden", "dtype"), [(True, "bool"), (-math.inf, "float32")])
def test_cuda_a_mask_is_padded_by_its_own_value(torch, hidden, dtype):
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).to("cuda").eval()
    forward = xr.graphed(layer, buckets=BUCKETS, pad_value={"src_key_padding_mask": hidden})
    for batch, length in shapes(8):
        x = torch.randn(batch, length, 32, device="cuda")
        mask = torch.zeros(batch, length, dtype=getattr(torch, dtype), device="cuda")
        mask[1:, length // 2 + 1 :] = hidden
        assert_close(torch, forward(x, src_key_padding_mask=mask), layer(x, None, mask))
    assert forward.capture_count == 1 and forward.direct_count <= 1, forward.explain()


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 0, 1)], ids=str)
def test_cuda_arrays_of_any_layout_are_padded_and_written_back(torch, library, order):
    convert = require("cupy").from_dlpack if library == "cupy" else lambda x: x

    def function(x):
        x += 1
        return (x * 2).reshape(-1, 3), (x * 3).T if library == "cupy" else (x * 3).permute(2, 1, 0)

    executor = xr.graphed(function, buckets=BUCKETS)
    for shape in [(2, 5, 3), (3, 7, 3), (4, 2, 3), (1, 9, 3), (3, 1, 3), (1, 1, 3)] * 3:
        stored = torch.randint(1, 99, [shape[axis] for axis in order], device="cuda")
        views = (each.permute(*map(order.index, range(3))) for each in (stored, stored.clone()))
        x, twin = map(convert, views)
        got, expected = (*executor(x), x), (*function(twin), twin)
        assert [each.tolist() for each in got] == [each.tolist() for each in expected]
    assert "exact shapes" not in executor.explain()
    assert tally(executor)[1] >= 12
