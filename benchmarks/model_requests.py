"""Serves BERT-base on requests of random batch and length, with buckets on both axes.

    python benchmarks/model_requests.py

The model is unchanged, in half precision, with random weights. Each request is padded to its
longest text, as a tokenizer does, and is waited for before the next. Each pass over the requests
has a new executor, and its time includes every capture and every test of padding.

The first pass is timed apart, because cuDNN plans its attention anew for each shape that the
process has not seen. That costs an eager call far more than its work does.
"""

import gc
import math
import random
import statistics
import time

from harness import at_least, at_most, describe_machine, print_table, print_targets

import xpuruntime as xr

REQUESTS, SHORTEST = 300, 8
ORDERS = 3  # how many graphs are made depends on which requests come first
BUCKETS = {0: (1, 4, 16), 1: (64, 128, 256)}
LARGEST = BUCKETS[0][-1], BUCKETS[1][-1]
EAGER, DEFAULT, DECLARED = "eager", "default options", "padding declared"
WAYS = {
    EAGER: lambda model: model,
    DEFAULT: lambda model: xr.graphed(model, buckets=BUCKETS),
    DECLARED: lambda model: xr.graphed(model, buckets=BUCKETS, pad_value=0),
}


def request(rng, batch, length):
    import torch

    lengths = torch.tensor([length, *(rng.randint(SHORTEST, length) for _ in range(batch - 1))])
    mask = (torch.arange(length) < lengths[:, None]).long().cuda()
    ids = torch.randint(1000, 30000, (batch, length), device="cuda") * mask
    return {"input_ids": ids, "token_type_ids": torch.zeros_like(ids), "attention_mask": mask}


def draw_requests():
    """Every batch and every length up to the largest bucket's is as likely as any other."""
    rng, (batch, length) = random.Random(0), LARGEST
    shapes = [(rng.randint(1, batch), rng.randint(SHORTEST, length)) for _ in range(REQUESTS)]
    return [request(rng, *shape) for shape in shapes]


def serve(forward, arguments):
    """Returns the result, and the seconds until it was there."""
    import torch

    start, result = time.perf_counter(), forward(**arguments)
    torch.cuda.synchronize()
    return result, time.perf_counter() - start


def error_of(got, expected, mask):
    """Returns the most by which a real token's results differ."""
    assert [each.shape for each in got.values()] == [each.shape for each in expected.values()]
    hidden = (got.last_hidden_state - expected.last_hidden_state)[mask.bool()]
    errors = hidden, got.pooler_output - expected.pooler_output
    return max(each.abs().nan_to_num(nan=math.inf).max().item() for each in errors)


def first_pass(model, requests):
    """Default options go first on each request, so no other contender has planned for them."""
    serve(model, request(random.Random(0), 1, SHORTEST - 1))  # which loads the libraries
    forwards = {name: WAYS[name](model) for name in (DEFAULT, DECLARED, EAGER)}
    seconds, errors = dict.fromkeys(forwards, 0.0), dict.fromkeys((DEFAULT, DECLARED), 0.0)
    for each in requests:
        results = {}
        for name, forward in forwards.items():
            results[name], taken = serve(forward, each)
            seconds[name] += taken
        for name, worst in errors.items():
            errors[name] = max(
                worst, error_of(results[name], results[EAGER], each["attention_mask"])
            )
    rows = [(name, seconds[name] * 1e3) for name in (EAGER, DEFAULT)]
    print_table(f"BERT on {REQUESTS} requests, new to the process", ("", "milliseconds"), rows)
    yield "BERT on new requests: speed-up", seconds[EAGER] / seconds[DEFAULT], at_least(3)
    for name, worst in errors.items():
        # Half precision has 11 bits, and the results reach about 4.
        yield f"BERT, {name}: largest error", worst, at_most(0.05)


def later_passes(model, requests):
    seconds, graphs = {name: [] for name in WAYS}, {name: [] for name in WAYS}
    for seed in range(ORDERS):
        shuffled = random.Random(seed).sample(requests, len(requests))
        for name, wrap in WAYS.items():
            gc.collect()
            forward = wrap(model)
            seconds[name].append(sum(serve(forward, each)[1] for each in shuffled))
            graphs[name].append(getattr(forward, "capture_count", 0))
    mean = {name: statistics.mean(taken) for name, taken in seconds.items()}
    rows = [(name, mean[name] * 1e3, str(graphs[name])) for name in WAYS]
    print_table(f"The same requests in {ORDERS} more orders", ("", "milliseconds", "graphs"), rows)
    for name in (DEFAULT, DECLARED):
        yield f"BERT on known shapes, {name}: speed-up", mean[EAGER] / mean[name], at_least(3)


def memory(model):
    import torch

    def reserved():
        gc.collect()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    def held(shapes):
        rng, forward, before = random.Random(0), WAYS[DEFAULT](model), reserved()
        for batch, length in shapes:
            forward.capture(**request(rng, batch, length - 1))
        assert forward.capture_count == len(shapes), forward.explain()
        return (reserved() - before) / 2**20

    ascending = sorted(((b, n) for b in BUCKETS[0] for n in BUCKETS[1]), key=lambda s: s[0] * s[1])
    orders = {"largest first": ascending[::-1], "smallest first": ascending}
    alone, together = held([LARGEST]), {name: held(order) for name, order in orders.items()}
    rows = [("the largest alone", alone), *((f"all nine, {n}", mib) for n, mib in together.items())]
    print_table("Memory that the buckets' graphs hold", ("", "reserved MiB"), rows)
    for name, mebibytes in together.items():
        yield f"nine buckets / the largest alone, {name}", mebibytes / alone, at_most(1.5)


def main():
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.BertModel(transformers.BertConfig()).half().eval()
    requests = draw_requests()
    with torch.no_grad():
        figures = [*first_pass(model, requests), *later_passes(model, requests), *memory(model)]
    print_targets(f"Targets on {describe_machine()}", figures)


if __name__ == "__main__":
    main()
