"""Fine-tunes DistilGPT-2 on a text file, with the whole training step as one graph.

    python examples/finetune.py [FILE] [--model NAME] [--output FOLDER] [--random-weights]

With no file it learns from Python's language reference, which comes with Python. To try the result,
run `generate.py --model FOLDER`. Without a GPU the step is simply called.
"""

import argparse
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

import xpuruntime as xr


def train(model, ids, options):
    model, on_gpu = model.to(ids.device).train(), ids.is_cuda
    # A capturable optimizer counts its steps on the device, where a replay advances them.
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True, capturable=on_gpu)

    @xr.graphed
    def step(batch):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu):
            loss = model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    windows = ids.unfold(0, options.length, 1)
    for number in range(1, options.steps + 1):
        batch = windows[torch.randint(len(windows), (options.batch,))]
        start = time.perf_counter()
        loss = step(batch).item()
        if number <= 5 or number % 20 == 0 or number == options.steps:
            print(f"step {number}: loss {loss:.4f}, {(time.perf_counter() - start) * 1e3:,.1f} ms")
    print(f"calls: {step.replay_count} replayed, {step.direct_count} direct")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", nargs="?", type=Path, help="text in UTF-8")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--output", type=Path, help="a folder to save the result in")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=4, help="sequences in a step")
    parser.add_argument("--length", type=int, default=128, help="tokens in a sequence")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    options = parser.parse_args()
    if min(options.steps, options.batch) < 1 or options.length < 2:
        parser.error("--steps and --batch must be at least 1, and --length at least 2")
    try:
        text = options.file.read_text("utf-8-sig") if options.file else "\n".join(topics.values())
        if options.output:
            options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"cannot use '{error.filename}': {error.strerror}")
    except UnicodeDecodeError as error:
        sys.exit(f"cannot read '{options.file}': {error}. Save it as UTF-8")

    torch.manual_seed(0)
    if options.random_weights:
        model = AutoModelForCausalLM.from_config(GPT2Config(n_layer=6))
        tokenizer, ids = None, list(text.encode())
    else:
        try:
            tokenizer = AutoTokenizer.from_pretrained(options.model)
            model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
        except (OSError, ValueError) as error:
            sys.exit(f"cannot load {options.model}: {error}\nWith no network, use --random-weights")
        ids = tokenizer.encode(text, verbose=False)
    if options.length > min(len(ids), limit := model.config.max_position_embeddings):
        parser.error(f"--length must fit the text's {len(ids)} tokens and the model's {limit}")
    device = str(xr.current_device()) if torch.cuda.is_available() else "cpu"
    print(f"device: {device}\ntext: {len(ids):,} tokens")

    train(model, torch.tensor(ids, device=device), options)
    if options.output:
        model.save_pretrained(options.output)
        if tokenizer is not None:
            tokenizer.save_pretrained(options.output)


if __name__ == "__main__":
    main()
