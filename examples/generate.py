"""Generates text with GPT-2, eagerly and with a graphed `forward`, and compares the two.

    python examples/generate.py ["The prompt"] [--model NAME] [--tokens 128] [--random-weights]

The model comes from Hugging Face, or from a folder. With a static cache every token after the
first is the same work, so one graph serves them all. Without a GPU the model is simply called.
"""

import argparse
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

import xpuruntime as xr


def generate(model, prompt, count):
    """Returns the tokens, and how many it makes a second once it has warmed up."""
    for _ in range(2):
        torch.manual_seed(0)
        start = time.perf_counter()
        tokens = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=count,
            max_new_tokens=count,
            do_sample=True,
            pad_token_id=model.config.eos_token_id,
            cache_implementation="static",
            disable_compile=True,
        )[0].tolist()
    return tokens, count / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", default="The fastest way to cross the desert is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=128, help="how many to generate")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    options = parser.parse_args()
    if not options.prompt or options.tokens < 1:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")

    torch.manual_seed(0)
    if options.random_weights:
        model = AutoModelForCausalLM.from_config(GPT2Config())
        ids, decode = list(options.prompt.encode()), str
    else:
        try:
            tokenizer = AutoTokenizer.from_pretrained(options.model)
            model = AutoModelForCausalLM.from_pretrained(options.model)
        except (OSError, ValueError) as error:
            sys.exit(f"cannot load {options.model}: {error}\nWith no network, use --random-weights")
        ids, decode = tokenizer.encode(options.prompt), tokenizer.decode
    if len(ids) + options.tokens > (limit := model.config.max_position_embeddings):
        parser.error(f"the prompt's {len(ids)} tokens and --tokens must add up to at most {limit}")
    device = str(xr.current_device()) if torch.cuda.is_available() else "cpu"
    model, prompt = model.to(device).eval(), torch.tensor([ids], device=device)

    expected, eager_rate = generate(model, prompt, options.tokens)
    model.forward = forward = xr.graphed(model.forward)
    tokens, graphed_rate = generate(model, prompt, options.tokens)

    print(decode(tokens), end="\n\n")
    print(f"device:  {device}")
    print(f"calls:   {forward.replay_count} replayed, {forward.direct_count} direct")
    print(f"eager:   {eager_rate:,.1f} tokens a second")
    print(f"graphed: {graphed_rate:,.1f} tokens a second")
    if tokens != expected:
        sys.exit(f"the tokens differ from eager PyTorch's:\n{decode(expected)}")
    print("check:   the tokens match eager PyTorch's")


if __name__ == "__main__":
    main()
