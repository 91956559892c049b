"""What it costs `@graphed` to be right: checking state, getting ready, and calls with no graph.

    python benchmarks/graphed_state.py [ROW...]

The models are unchanged ones from Transformers and torchvision, with random weights.
"""

import argparse
import statistics
import time
import warnings

from harness import (
    at_least,
    at_most,
    describe_machine,
    interleaved,
    per_call,
    print_table,
    print_targets,
    wall_clock,
)

import xpuruntime as xr
from xpuruntime._executor.call import Call

TOKENS = 128


def check_microseconds(executor, *args):
    """Times the guards of the graph that a call takes. No public name reaches them alone."""
    cache = executor._cache
    call = Call(executor._fn, args, {}, cache._roles, xr.current_stream())
    names = {"check": cache.table.entries[call.key][0].guards.check, "leaves": call.leaves}
    assert names["check"](call.leaves) is not None
    sample = per_call("check(leaves)", names, calls=1000)
    return statistics.median(sample() for _ in range(21)) * 1e6


def llama():
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=32000,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=32,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    return transformers.LlamaForCausalLM(config).cuda().bfloat16().eval()


def small():
    source = """
    __global__ void add(const float* x, const float* w, float a, float* y) { *y = *x + *w + a; }"""
    add, weights, settings = xr.Kernel(source, "add"), xr.zeros(1), {"amount": 1.0}

    @xr.graphed
    def step(x):
        y = xr.empty_like(x)
        xr.current_stream().launch(add, 1, 1, x, weights, settings["amount"], y)
        return y

    step(x := xr.zeros(1))
    yield "check of a small function of Buffers, µs", check_microseconds(step, x), at_most(2)


def check():
    import torch

    forward, ids = xr.graphed(llama()), torch.ones(1, 1, dtype=torch.long, device="cuda")
    forward(ids), forward(ids)
    yield "check of a 32-layer Llama, µs", check_microseconds(forward, ids), at_most(25)


def ready():
    import torch
    import torchvision
    import transformers

    ids, rows = torch.ones(1, 32, dtype=torch.long, device="cuda"), []
    bert = transformers.BertModel(transformers.BertConfig())
    for name, model, x in (
        ("Llama, 32 layers", llama(), ids),
        ("BERT", bert.cuda().half().eval(), ids),
        (
            "ResNet-50",
            torchvision.models.resnet50().cuda().eval(),
            torch.ones(1, 3, 224, 224).cuda(),
        ),
    ):

        def first_replay(model=model, x=x):
            forward = xr.graphed(model)
            while not forward.replay_count:
                forward(x)
                assert forward.direct_count < 3, forward.explain()

        samplers = {"eager": lambda model=model, x=x: model(x), "ready": first_replay}
        samplers = {key: wall_clock(work, torch.cuda.synchronize) for key, work in samplers.items()}
        samplers["eager"]()
        cold = samplers["ready"]()
        seconds = interleaved(samplers, rounds=5)
        rows.append((name, seconds["eager"] * 1e3, seconds["ready"] * 1e3, cold * 1e3))
        yield f"{name}: eager calls to be ready", seconds["ready"] / seconds["eager"], at_most(20)
    header = ("", "eager", "to the first replay", "the first time in the process")
    print_table("Getting ready, milliseconds", header, rows)


def generate():
    import torch

    model, prompt = llama(), torch.randint(3, 32000, (1, 16), device="cuda")
    plain, rows = model.forward, []
    for cache in ("static", "dynamic"):
        options = {"cache_implementation": cache, "disable_compile": True, "do_sample": False}
        tokens = {}

        def generating(name, forward, options=options, tokens=tokens):
            def work():
                model.forward = forward
                made = model.generate(
                    prompt, min_new_tokens=TOKENS, max_new_tokens=TOKENS, **options
                )
                tokens[name] = made.tolist()

            return wall_clock(work)

        ways = {"eager": plain, "graphed": xr.graphed(plain)}
        seconds = interleaved({n: generating(n, f) for n, f in ways.items()}, rounds=2)
        assert tokens["eager"] == tokens["graphed"]
        rows.append((cache, TOKENS / seconds["eager"], TOKENS / seconds["graphed"]))
        if cache == "static":
            yield (
                "generate, static cache: speed-up",
                seconds["eager"] / seconds["graphed"],
                at_least(3),
            )
        else:
            yield (
                "generate, dynamic cache: time",
                seconds["graphed"] / seconds["eager"],
                at_most(1.1),
            )
    print_table(f"Generating {TOKENS} tokens, a second", ("cache", "eager", "@graphed"), rows)


def unused():
    import torch
    import transformers

    model = transformers.BertModel(transformers.BertConfig()).cuda().half().eval()
    requests = [torch.ones(1, length, dtype=torch.long, device="cuda") for length in range(8, 308)]

    def serve(wrap):
        forward, start = wrap(model), time.perf_counter()
        for request in requests:
            forward(request)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    ways = {"eager": lambda: serve(lambda f: f), "graphed": lambda: serve(xr.graphed)}
    seconds = interleaved(ways, rounds=1)
    yield (
        "BERT on 300 lengths, each once: time",
        seconds["graphed"] / seconds["eager"],
        at_most(1.5),
    )


def main():
    rows = {row.__name__: row for row in (small, check, ready, generate, unused)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(rows)} (all)")
    chosen = parser.parse_args().rows or list(rows)
    if unknown := set(chosen) - set(rows):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    warnings.filterwarnings("ignore", "graphed call")
    if chosen != ["small"]:
        import torch

        torch.set_grad_enabled(False)
    figures = [figure for name in chosen for figure in rows[name]()]
    print_targets(f"Targets on {describe_machine()}", figures)


if __name__ == "__main__":
    main()
