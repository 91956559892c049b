"""A Pipeline whose stages are PyTorch's or CuPy's code."""

import copy
import itertools
import pickle

import libraries
import numpy as np
import pytest
from libraries import require

import xpuruntime as xr

LONG = 2_000_000  # turns of `spin`, in which the host gets several batches ahead
each_library = libraries.each("cpu-torch", "cuda-torch", "cuda-cupy")
pytestmark = pytest.mark.filterwarnings("ignore:.*runs directly.*works on CPU tensors")


@pytest.fixture
def torch(device):
    module = require("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def name(library):
    """What `arrays=` calls the library."""
    return "torch" if isinstance(library, libraries.Torch) else "cupy"


@pytest.fixture
def delay(kernels):
    """Keeps the current stream busy."""
    sink = xr.zeros(1)
    return lambda: xr.current_stream().launch(kernels.spin, 1, 1, sink, LONG)


def same(x):
    return x


def numbered(count, size=1000):
    return [np.full(size, i, "float32") for i in range(count)]


def only(stages, batch, arrays="torch"):
    (result,) = xr.Pipeline(*stages, arrays=arrays).map([batch])
    return result


@each_library
def test_stages_get_the_librarys_arrays_on_their_stream(library, name, device, kernels):
    kind = type(library.array(np.ones(1)))

    def mixed(x):
        assert type(x) is kind
        if device.kind == "cuda":
            module = getattr(library, name)
            current = module.cuda.current_stream if name == "torch" else None
            handle = current().cuda_stream if current else module.cuda.get_current_stream().ptr
            assert handle == xr.current_stream().handle
        y = xr.empty(x.shape)
        xr.current_stream().launch(kernels.add, 4, 256, x + 1, x, y, 1000)
        return {"y": y}

    def double(batch):
        assert type(batch["y"]) is kind
        return batch["y"] * 2

    results = list(xr.Pipeline(mixed, double, arrays=name).map(numbered(7)))
    assert [(type(r), r[0], r[-1]) for r in results] == [
        (np.ndarray, 4 * i + 2, 4 * i + 2) for i in range(7)
    ]


@each_library
@pytest.mark.parametrize("arrays", ["own", "buffer"])
def test_results_of_any_layout(library, name, arrays):
    def views(x):
        module = np if isinstance(x, np.ndarray) else getattr(library, name)
        wide = module.broadcast_to(x[:, :1], (2, 5, 4))
        return [x.swapaxes(0, 2), x[:, 1:, ::2], wide, x[1, 2, 3], x[:0], x[:, :0].swapaxes(0, 1)]

    def stage(x):
        return views(library.take(x) if arrays == "buffer" else x)

    batch = np.arange(24, dtype="float32").reshape(2, 3, 4)
    results = only([stage, same], batch, name if arrays == "own" else arrays)
    for result, expected in zip(results, views(batch), strict=True):
        assert result.shape == expected.shape and result.flags.c_contiguous
        np.testing.assert_array_equal(result, expected)


@each_library
def test_batches_of_any_shape_dtype_and_layout(library, name):
    grid = np.arange(12).reshape(3, 4)
    dtypes = ["bool", "uint8", "int64", "float16", ">f4", "complex64"]
    batches = [grid.T, grid[::-1, ::2], grid[:0], grid[1, 1], *(grid.astype(d) for d in dtypes)]
    names = np.array(["a.png", "b.png"])
    results = xr.Pipeline(same, arrays=name).map((batch, names) for batch in batches)
    for (result, passed), batch in zip(results, batches, strict=True):
        assert (result.shape, result.dtype.name) == (batch.shape, batch.dtype.name)
        np.testing.assert_array_equal(result, batch)
        assert passed.tolist() == ["a.png", "b.png"]


@each_library
@pytest.mark.parametrize("arrays", ["own", "buffer"])
@pytest.mark.parametrize("later", [0, 1])
def test_a_stage_may_refill_the_array_that_it_returned(library, name, delay, arrays, later):
    size = 1 << (22 if library.on else 10)  # a download that takes far longer than a fill
    kept = library.array(np.zeros(size, "float32"))

    def refill(x):
        nonlocal kept
        kept += 1
        return kept

    def slow(x):
        delay()
        return x

    stages = [refill, slow] if later else [slow, refill]
    pipeline = xr.Pipeline(*stages, depth=4, arrays=name if arrays == "own" else arrays)
    got = [(r.min(), r.max()) for r in pipeline.map(numbered(8))]
    assert got == [(i, i) for i in range(1, 9)]


@each_library
@pytest.mark.parametrize("arrays", ["own", "buffer"])
def test_a_dropped_results_memory_is_not_reused_before_its_download(library, name, delay, arrays):
    zeros = library.array(np.zeros(1 << (22 if library.on else 10), "float32"))

    def stage(x):
        delay()
        return zeros + (library.take(x) if arrays == "buffer" else x)

    pipeline = xr.Pipeline(stage, depth=4, arrays=name if arrays == "own" else arrays)
    assert [(r.min(), r.max()) for r in pipeline.map(numbered(8, 1))] == [(i, i) for i in range(8)]


@each_library
def test_a_stage_may_keep_its_input(library, name):
    kept = []

    def keep(x):
        kept.append(x)
        return x

    assert [r[0] for r in xr.Pipeline(keep, arrays=name).map(numbered(9))] == list(range(9))
    assert [library.read(x)[-1] for x in kept] == list(range(9))


@each_library
def test_stages_and_their_caller_share_state_in_the_programs_order(library, name, delay):
    def run(mapper):
        total = library.array(np.zeros(1, "float32"))

        def read(x):
            return x + total

        def write(x):
            nonlocal total
            delay()
            total += 1
            return x + total

        results = []
        for result in mapper(read, write):
            results.append(float(result[0]))
            total *= 2
        return results, library.read(total)[0]

    def waiting(stage):
        def call(x):
            xr.current_device().synchronize()
            y = stage(x)
            xr.current_device().synchronize()
            return y

        return call

    def through(*stages):
        return xr.Pipeline(*stages, arrays=name).map(numbered(8, 1))

    assert run(through) == run(lambda *stages: through(*map(waiting, stages)))


@pytest.mark.parametrize("arrays", ["torch", "buffer"])
def test_a_source_of_tensors(torch, device, arrays):
    grid = torch.arange(24.0).reshape(2, 3, 4)
    batches = [grid, grid.permute(2, 0, 1), grid[:, ::2], grid[0, 0].expand(5, 4), grid[0, 0, 1]]
    batches += [grid[:0], grid.clone().requires_grad_() * 2, torch.nn.Parameter(grid), grid > 3]
    batches += [grid.pin_memory()] if device.kind == "cuda" else []
    results = xr.Pipeline(same, arrays=arrays).map(batches)
    for result, batch in zip(results, batches, strict=True):
        assert torch.equal(torch.from_numpy(result), batch)


def test_cupy_takes_tensors_and_hands_them_on(on_gpu):
    torch, cupy = require("torch"), require("cupy")
    stages = [lambda x: torch.from_dlpack(x + 1).T, lambda x: cupy.negative(x)]
    assert only(stages, torch.tensor([[1, 2]]), "cupy").tolist() == [[-2], [-3]]


def test_a_tensor_reaches_the_stage_as_to_would_bring_it(torch, device):
    class Tagged(torch.Tensor):
        pass

    images = torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    tagged, lazy = torch.ones(2).as_subclass(Tagged), torch.tensor([1 + 2j]).conj()
    tagged.unit = "px"

    def stage(x, t, z):
        assert x.stride() == images.stride() and x.device.type == device.kind
        assert (type(t), t.unit) == (Tagged, "px")
        return x, t, z, z.conj(), z.conj().imag

    x, t, z, conjugate, negated = only([stage], (images, tagged, lazy))
    np.testing.assert_array_equal(x, images.numpy())
    assert (t.tolist(), z[0], conjugate[0], negated[0]) == ([1, 1], 1 - 2j, 1 + 2j, 2)


def test_a_stage_may_return_a_tensor_of_the_host(torch):
    results = xr.Pipeline(lambda x: (x.cpu()[::2], x.cpu()[:0]), arrays="torch").map(numbered(5))
    assert [(r[-1], empty.size) for r, empty in results] == [(i, 0) for i in range(5)]


@pytest.mark.parametrize("arrays", ["torch", "buffer"])
def test_bfloat16_keeps_its_dtype_and_every_bit(torch, arrays):
    ml_dtypes = require("ml_dtypes")
    bits = np.arange(1 << 16, dtype="uint16").reshape(256, 256)
    tensor = torch.from_numpy(bits.view("int16")).view(torch.bfloat16)
    for batch in (tensor.T, bits.T.view(ml_dtypes.bfloat16)):
        result = only([same], batch, arrays)
        assert result.dtype == ml_dtypes.bfloat16
        np.testing.assert_array_equal(result.view("uint16"), bits.T)


def test_bfloat16_comes_as_float32_without_ml_dtypes(torch, run_script):
    run_script("""
        import sys
        sys.modules["ml_dtypes"] = None
        import torch
        batch = torch.tensor([[1.0078125, 3e38], [-0.0, 1e-40]], dtype=torch.bfloat16)
        def stage(x):
            assert x.dtype == torch.bfloat16
            return x.T
        (result,) = xr.Pipeline(stage, stage, stage, arrays="torch").map([batch])
        assert result.tobytes() == batch.T.float().numpy().tobytes()
        """)


def test_tensors_that_are_refused(torch, device):
    with pytest.raises(TypeError, match=r"to_dense.*the input"):
        only([same], torch.eye(2).to_sparse())
    with pytest.raises(TypeError, match=r"to_dense.*stage 0"):
        only([lambda x: x.to_sparse()], torch.eye(2))
    if device.kind == "cuda":
        with pytest.raises(TypeError, match="leave it on the host"):
            only([same], {"x": torch.ones(2, device="cuda")})


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloader_with_ids_and_a_shorter_last_batch(torch, device, workers):
    model = torch.nn.Linear(4, 2).to(device.kind)
    rows = [{"x": torch.rand(4), "id": i, "file": f"{i}.png"} for i in range(11)]
    loader = torch.utils.data.DataLoader(
        rows, batch_size=4, num_workers=workers, pin_memory=device.kind == "cuda"
    )
    pipeline = xr.Pipeline(lambda x, **rest: {"y": model(x), **rest}, arrays="torch")
    for _ in range(2):  # the second time, workers are forked beside earlier results
        results = list(pipeline.map(loader))
        for result, batch in zip(results, loader, strict=True):
            assert result["file"] == batch["file"]
            assert result["id"].tolist() == batch["id"].tolist()
            assert result["y"].tolist() == model(batch["x"].to(device.kind)).tolist()


@pytest.mark.parametrize("graphed", [False, True])
@pytest.mark.parametrize("mode", ["no_grad", "inference_mode", "enable_grad"])
def test_a_model_is_a_stage(torch, device, graphed, mode):
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU()
    model = torch.nn.Sequential(*layers).to(device.kind, memory_format=torch.channels_last).eval()
    stage = xr.graphed(model) if graphed else model
    batches = [torch.rand(rows, 3, 8, 8).numpy() for rows in (4, 4, 4, 4, 4, 3)]
    with getattr(torch, mode)():
        results = list(xr.Pipeline(stage, arrays="torch").map(batches))
        for result, batch in zip(results, batches, strict=True):
            assert result.tolist() == model(torch.from_numpy(batch).to(device.kind)).tolist()
    assert not graphed or device.kind == "cpu" or stage.replay_count > 0


def test_a_graphed_models_results_need_no_copy_of_their_own(torch, device):
    step = xr.graphed(lambda x: x * 2, copy_outputs=False)
    results = xr.Pipeline(step, arrays="torch", depth=4).map(numbered(8, 1 << 20))
    assert [(r.min(), r.max()) for r in results] == [(2 * i, 2 * i) for i in range(8)]


def test_a_later_stage_may_train_an_earlier_one(torch, device):
    def losses(run):
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 1).to(device.kind)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def learn(y):
            loss = y.square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return [loss.item() for loss in run(model, learn)]

    batches = [torch.rand(8, 4) for _ in range(6)]
    expected = losses(lambda model, learn: [learn(model(x.to(device.kind))) for x in batches])
    assert losses(lambda *stages: xr.Pipeline(*stages, arrays="torch").map(batches)) == expected


def test_a_models_parameters_are_those_of_its_forward(torch, device):
    class Difference(torch.nn.Module):
        def forward(self, x, y):
            return (x - y).topk(1)

    class Wrapper(torch.nn.Module):
        def __init__(self, module):
            super().__init__()
            self.module = module

        def forward(self, *args, **kwargs):
            return self.module(*args, **kwargs)

    x, y, model = torch.tensor([1, 7]), torch.tensor([0, 2]), Difference()
    stages = [model, Wrapper(model), xr.graphed(Wrapper(model), mode="direct")]
    for stage, batch in itertools.product(stages, [[x, y], {"y": y, "x": x}]):
        best = only([stage], batch)
        assert (best.values.tolist(), best.indices.tolist()) == ([5], [1])
    with pytest.raises(TypeError, match=r"(?s)stage 0, ReLU.*whole list.*model\(batch\[0\]\)"):
        only([torch.nn.ReLU()], [x, y])


@pytest.mark.parametrize("graphed", [False, True])
@pytest.mark.parametrize("tensors", ["np", "pt"])
def test_a_transformer_is_fed_from_a_tokenizer(torch, device, graphed, tensors):
    transformers, tokenizers = require("transformers"), require("tokenizers")
    words = {word: i for i, word in enumerate(["[PAD]", "a", "b", "c", "d"])}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[PAD]"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="[PAD]")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=8, num_hidden_layers=1, **sizes)
    config.output_hidden_states = True
    model = transformers.BertModel(config).to(device.kind).eval()
    texts = [["a b c", "d"], ["c", "b b a"], ["d d d", "a"], ["a b c d"]]

    pipeline = xr.Pipeline(xr.graphed(model) if graphed else model, arrays="torch")
    with torch.no_grad():
        results = list(
            pipeline.map(tokenizer(t, padding=True, return_tensors=tensors) for t in texts)
        )
        for result, text in zip(results, texts, strict=True):
            encoded = tokenizer(text, padding=True, return_tensors="pt")
            expected = model(**copy.copy(encoded).to(device.kind))
            assert type(result) is type(expected) and list(result) == list(expected)
            assert result.pooler_output is result["pooler_output"] is result[1]
            assert result.last_hidden_state.tolist() == expected.last_hidden_state.tolist()
            assert result.hidden_states[0].tolist() == expected.hidden_states[0].tolist()

    back = only([same], encoded)
    assert type(back) is transformers.BatchEncoding and back.tokens(0) == ["a", "b", "c", "d"]
    assert back.input_ids.tolist() == [[1, 2, 3, 4]]


def test_a_language_models_cache_is_downloaded_too(torch, device):
    transformers = require("transformers")
    config = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config).to(device.kind).eval()
    ids = torch.tensor([[1, 2, 3]])
    result, expected = only([model], {"input_ids": ids}), model(ids.to(device.kind))
    assert result.logits.tolist() == expected.logits.tolist()
    keys = result.past_key_values.layers[0].keys
    assert type(keys) is np.ndarray
    assert keys.tolist() == expected.past_key_values.layers[0].keys.tolist()


def test_amap_and_pickles_keep_the_library(torch, run_async):
    pipeline = pickle.loads(pickle.dumps(xr.Pipeline(torch.nn.ReLU(), arrays="torch")))

    async def main():
        return [r.tolist() async for r in pipeline.amap([torch.tensor([-1, 2])] * 4)]

    assert (pipeline.arrays, run_async(main())) == ("torch", [[0, 2]] * 4)
