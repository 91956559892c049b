"""Unchanged models train to eager's bits, as a graphed module and as a graphed step."""

import pytest
from libraries import require
from training_support import autocast, compare, holds_pytorch, place, pytorch, state_of

torch = pytest.fixture(pytorch)

SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "vocab_size": 99}


def text_model(name, config, labels, **options):
    def make(torch):
        transformers = require("transformers")
        settings = getattr(transformers, config)(attn_implementation="eager", **options)

        def loss(model, tokens):
            return model(input_ids=tokens, labels=labels(tokens)).loss

        return getattr(transformers, name)(settings), loss, lambda: torch.randint(2, 99, (4, 16))

    return make


def image_model(build):
    def make(torch):
        def loss(model, images):
            return model(images).float().logsumexp(1).mean()

        return build(), loss, lambda: torch.randn(4, 3, 32, 32)

    return make


def with_adapters(torch):
    model, loss, inputs = MODELS["Llama"](torch)
    peft = require("peft")
    config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], lora_dropout=0.1)
    return peft.get_peft_model(model, config), loss, inputs


def with_checkpoints(torch):
    model, loss, inputs = MODELS["Llama"](torch)
    model.gradient_checkpointing_enable()
    model.config.use_cache = False
    return model, loss, inputs


MODELS = {
    "BERT": text_model(
        "BertForSequenceClassification",
        "BertConfig",
        lambda tokens: tokens[:, 0] % 2,
        num_hidden_layers=2,
        **SMALL,
    ),
    "GPT-2": text_model(
        "GPT2LMHeadModel", "GPT2Config", lambda tokens: tokens, n_layer=2, n_embd=64, n_head=2
    ),
    "Llama": text_model(
        "LlamaForCausalLM", "LlamaConfig", lambda tokens: tokens, num_hidden_layers=2, **SMALL
    ),
    "Llama with LoRA": with_adapters,
    "Llama with checkpoints": with_checkpoints,
    "ResNet-18": image_model(lambda: require("torchvision").models.resnet18(num_classes=4)),
    "EfficientNet": image_model(
        lambda: require("timm").create_model("test_efficientnet", drop_path_rate=0.2)
    ),
}


@pytest.fixture
def deterministic(torch, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.large
@pytest.mark.parametrize("whole", [False, True], ids=["module", "step"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_to_eagers_bits(torch, deterministic, name, whole):
    steps = 8 if holds_pytorch() else 3

    def program(wrap):
        model, loss_of, inputs = MODELS[name](torch)
        model = model.to(place()).train()
        forward = model if whole else wrap(model)
        options = {"capturable": place() == "cuda", "fused": True}
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3, **options)

        def step(given):
            optimizer.zero_grad()
            with autocast(torch):
                loss = loss_of(forward, given)
            loss.backward()
            optimizer.step()
            return loss

        step = wrap(step) if whole else step
        return [step(inputs().to(place())) for _ in range(steps)], state_of(model)

    compare(torch, program, steps - 3)
