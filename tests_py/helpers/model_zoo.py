"""Unchanged public models, built small from their configs, each with a maker of its arguments."""

import functools

from libraries import require

TEXT = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
ENCODER = TEXT | {"num_attention_heads": 2}
DECODER = ENCODER | {"num_key_value_heads": 1, "initializer_range": 0.2}
SEQUENCES = {"vocab_size": 512, "d_model": 128, "encoder_layers": 2, "decoder_layers": 2} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("attention_heads", 2), ("ffn_dim", 256))
}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def text(torch, turn, **more):
    ids = torch.randint(3, 512, (2, 16))
    mask = torch.ones_like(ids)
    mask[1, 12:] = turn < 3  # some calls have padding, for which other kernels are chosen
    return {"input_ids": ids, "attention_mask": mask, **more}


def translation(torch, turn):
    return text(torch, turn, decoder_input_ids=torch.randint(3, 512, (2, 8)))


def speech(torch, turn):
    features = torch.randn(1, 80, 3000)
    return {"input_features": features, "decoder_input_ids": torch.randint(3, 512, (1, 8))}


def sound(torch, turn):
    return {"input_values": torch.randn(1, 4000)}


def image(torch, turn, name="x"):
    return {name: torch.randn(1, 3, 224, 224)}


pixels = functools.partial(image, name="pixel_values")


def from_transformers(model, config, **sizes):
    transformers = require("transformers")
    return getattr(transformers, model)(getattr(transformers, config)(**sizes))


def hugging_face(model, config, inputs, sizes):
    return functools.partial(from_transformers, model, config, **sizes), inputs


def timm(name):
    return lambda: require("timm").create_model(name), image


def torchvision(name, inputs=image, **options):
    return lambda: require("torchvision").models.get_model(name, **options), inputs


MODELS = {
    "BERT": hugging_face("BertModel", "BertConfig", text, ENCODER),
    "RoBERTa": hugging_face("RobertaForMaskedLM", "RobertaConfig", text, ENCODER),
    "DistilBERT": hugging_face(
        "DistilBertModel", "DistilBertConfig", text, {"vocab_size": 512, "n_layers": 2}
    ),
    "DeBERTa": hugging_face(
        "DebertaV2Model",
        "DebertaV2Config",
        text,
        ENCODER | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
    ),
    "T5": hugging_face(
        "T5ForConditionalGeneration",
        "T5Config",
        translation,
        {"vocab_size": 512, "d_model": 128, "d_ff": 256, "num_layers": 2, "num_heads": 2},
    ),
    "BART": hugging_face("BartForConditionalGeneration", "BartConfig", translation, SEQUENCES),
    "GPT-2": hugging_face(
        "GPT2LMHeadModel",
        "GPT2Config",
        text,
        {"vocab_size": 512, "n_embd": 128, "n_layer": 2, "n_head": 2} | TOKENS,
    ),
    "Llama": hugging_face("LlamaForCausalLM", "LlamaConfig", text, DECODER),
    "Mistral": hugging_face("MistralForCausalLM", "MistralConfig", text, DECODER),
    "Mixtral": hugging_face("MixtralForCausalLM", "MixtralConfig", text, DECODER),
    "Qwen2": hugging_face("Qwen2ForCausalLM", "Qwen2Config", text, DECODER),
    "Gemma2": hugging_face("Gemma2ForCausalLM", "Gemma2Config", text, DECODER | {"head_dim": 64}),
    "Whisper": hugging_face(
        "WhisperForConditionalGeneration",
        "WhisperConfig",
        speech,
        SEQUENCES | TOKENS | {"decoder_start_token_id": 1},
    ),
    "wav2vec2": hugging_face("Wav2Vec2ForCTC", "Wav2Vec2Config", sound, ENCODER),
    "ViT": hugging_face("ViTForImageClassification", "ViTConfig", pixels, ENCODER),
    "DINOv2": hugging_face("Dinov2Model", "Dinov2Config", pixels, ENCODER),
    "YOLOS": hugging_face("YolosForObjectDetection", "YolosConfig", pixels, ENCODER),
    "convnext_atto": timm("convnext_atto"),
    "efficientnet_b0": timm("efficientnet_b0"),
    "swin_tiny": timm("swin_tiny_patch4_window7_224"),
    "vit_tiny": timm("vit_tiny_patch16_224"),
    "resnet18": torchvision("resnet18"),
    "mobilenet_v3": torchvision("mobilenet_v3_small"),
    "LR-ASPP": torchvision(
        "lraspp_mobilenet_v3_large", functools.partial(image, name="input"), weights_backbone=None
    ),
    "Faster R-CNN": torchvision(
        "fasterrcnn_mobilenet_v3_large_320_fpn",
        lambda torch, turn: {"images": torch.rand(1, 3, 224, 224)},
        weights_backbone=None,
    ),
}


def tensors_of(torch, result):
    """Lists the types and the tensors in a result, caches included."""
    if isinstance(result, torch.Tensor):
        return [result]
    if isinstance(result, (dict, list, tuple)):
        parts = result.values() if isinstance(result, dict) else result
    elif type(result).__module__.startswith("transformers"):
        parts = vars(result).values()
    else:
        return [result]
    return [type(result), *(each for part in parts for each in tensors_of(torch, part))]
