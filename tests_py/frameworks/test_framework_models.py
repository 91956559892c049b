"""Unchanged models from Transformers, timm and torchvision, as `xr.graphed(model)`."""

import re
import warnings

import pytest
from graph_support import tally
from libraries import require
from model_zoo import MODELS, tensors_of

import xpuruntime as xr

# What `explain()` must say of those that cannot be replayed.
DIRECT = {
    "wav2vec2": "torch.default_generator",  # it draws on the host whether to skip each layer
    "Faster R-CNN": "waits for the GPU|value to the host",
}


@pytest.fixture
def torch(device):
    module = require("torch")
    module.manual_seed(0)
    with module.no_grad():
        yield module


def assert_identical(torch, got, expected):
    for one, other in zip(tensors_of(torch, got), tensors_of(torch, expected), strict=True):
        if isinstance(other, torch.Tensor):
            torch.testing.assert_close(one, other, rtol=0, atol=0, equal_nan=True)
        else:
            assert one == other


@pytest.mark.large
@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_eagers_bits(torch, device, name):
    make, inputs = MODELS[name]
    on_gpu = device.kind == "cuda"
    dtype = torch.bfloat16 if on_gpu and name != "Faster R-CNN" else torch.float32
    model = make().to(device.kind, dtype).eval()
    forward, calls = xr.graphed(model), 6 if on_gpu else 3
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "graphed call")
        for turn in range(calls):
            given = {
                key: value.to(device.kind, dtype if value.is_floating_point() else None)
                for key, value in inputs(torch, turn).items()
            }
            assert_identical(torch, forward(**given), model(**given))
    if not on_gpu or name in DIRECT:
        assert tally(forward) == (0, 0, calls)
        assert re.search(
            DIRECT[name] if on_gpu else "CPU tensors|default_generator", forward.explain()
        ), forward.explain()
    else:
        # A process's first call sets PyTorch up, and a mask of all ones takes a second graph.
        assert forward.direct_count <= 1 and forward.capture_count <= 2, forward.explain()
        assert forward.replay_count >= 3, forward.explain()


GENERATION = {
    "dynamic": {},
    "static": {"cache_implementation": "static", "disable_compile": True},
    "static, compiled by generate": {"cache_implementation": "static"},
    "offloaded": {"cache_implementation": "offloaded"},
    "none": {"use_cache": False},
    "beams": {"num_beams": 2, "cache_implementation": "static", "disable_compile": True},
    "sampled": {"do_sample": True, "cache_implementation": "static", "disable_compile": True},
}


@pytest.mark.large
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cache", GENERATION)
@pytest.mark.parametrize("name", ["Llama", "Mistral", "GPT-2", "T5"])
def test_generate_gives_eagers_tokens(torch, device, name, cache, monkeypatch):
    if device.kind == "cpu" and (name != "Llama" or cache not in ("dynamic", "static")):
        pytest.skip("the CPU device runs PyTorch's work directly, which two cases cover")
    if cache == "offloaded":
        if name == "T5":
            pytest.skip("Transformers cannot offload T5's cache")
        # With two layers, Transformers fetches one back before its own copy out has finished.
        kind = require("transformers").Cache
        prefetch = kind.prefetch
        monkeypatch.setattr(kind, "prefetch", lambda *a: (torch.cuda.synchronize(), prefetch(*a)))
    model = MODELS[name][0]().to(device.kind).eval()
    model.generation_config.update(decoder_start_token_id=0, pad_token_id=0, eos_token_id=None)
    prompts = [torch.randint(3, 512, (2, 8), device=device.kind) for _ in range(2)]

    def generate(**options):
        torch.manual_seed(1)
        return [model.generate(each, max_new_tokens=24, **options).tolist() for each in prompts]

    expected = generate(**GENERATION[cache] | {"disable_compile": True})
    model.forward = xr.graphed(model.forward)
    assert generate(**GENERATION[cache]) == expected
    # Mistral's static cache counts in Python, and a beam search replaces the cache's tensors.
    if (
        device.kind == "cuda"
        and name in ("Llama", "GPT-2")
        and cache.startswith(("static", "samp"))
    ):
        assert model.forward.replay_count >= 40, model.forward.explain()
