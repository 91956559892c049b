"""Serves BERT-base on requests of random batch and length, with buckets on both axes.

    python benchmarks/model_requests.py

The model is unchanged, in half precision, with random weights. Each request is padded to its
longest text, as a tokenizer does, and is waited for before the next. Each draw of requests gets
a new executor, and its time includes every capture and every test of padding.
"""

import gc
import random
import time

from harness import at_least, at_most, describe_machine, interleaved, print_table, print_targets

import xpuruntime as xr

REQUESTS, SHORTEST = 300, 8
SEEDS = range(3)  # how many graphs are made depends on the order of the first requests
BUCKETS = {0: (1, 4, 16), 1: (64, 128, 256)}
LARGEST = BUCKETS[0][-1], BUCKETS[1][-1]
WAYS = {
    "eager": lambda model: model,
    "graphed": lambda model: xr.graphed(model, buckets=BUCKETS),
    "graphed, padding declared": lambda model: xr.graphed(model, buckets=BUCKETS, pad_value=0),
}


def request(rng, batch, length):
    import torch

    lengths = torch.tensor([length, *(rng.randint(SHORTEST, length) for _ in range(batch - 1))])
    mask = (torch.arange(length) < lengths[:, None]).long().cuda()
    ids = torch.randint(1000, 30000, (batch, length), device="cuda") * mask
    return {"input_ids": ids, "token_type_ids": torch.zeros_like(ids), "attention_mask": mask}


def draw_requests(seed):
    """Every batch and every length up to the largest bucket's is as likely as any other."""
    rng = random.Random(seed)
    shapes = [
        (rng.randint(1, LARGEST[0]), rng.randint(SHORTEST, LARGEST[1])) for _ in range(REQUESTS)
    ]
    return [request(rng, *shape) for shape in shapes]


def serve(forward, requests):
    import torch

    for each in requests:
        forward(**each)
        torch.cuda.synchronize()


def largest_error(model, forward, requests):
    """Returns the most by which a real token's results differ from eager's."""
    worst = 0.0
    for each in requests:
        got, expected, real = forward(**each), model(**each), each["attention_mask"].bool()
        assert [t.shape for t in got.values()] == [t.shape for t in expected.values()]
        hidden = got.last_hidden_state[real] - expected.last_hidden_state[real]
        pooled = got.pooler_output - expected.pooler_output
        worst = max(worst, hidden.abs().max().item(), pooled.abs().max().item())
    return worst


def speed(model):
    draws, graphs = [draw_requests(seed) for seed in SEEDS], {}

    def sampler(name):
        def sample():
            seconds, graphs[name] = 0.0, []
            for requests in draws:
                start = time.perf_counter()
                serve(forward := WAYS[name](model), requests)
                seconds += time.perf_counter() - start
                graphs[name].append(getattr(forward, "capture_count", 0))
            return seconds / len(draws)

        return sample

    # The first round is not counted, since the libraries choose kernels for each new shape.
    seconds = interleaved({name: sampler(name) for name in WAYS}, rounds=1, settle=gc.collect)
    rows = []
    for name, taken in seconds.items():
        error = None if name == "eager" else largest_error(model, WAYS[name](model), draws[0])
        rows.append((name, taken * 1e3, seconds["eager"] / taken, str(graphs[name]), error))
        if error is not None:
            label = f"BERT on {REQUESTS} requests, {name}"
            yield f"{label}: speed-up", seconds["eager"] / taken, at_least(3)
            # Half precision has 11 bits, and the results reach about 4.
            yield f"{label}: largest error", error, at_most(0.05)
    header = ("", "milliseconds", "speed-up", "graphs", "largest error")
    print_table(f"BERT on {REQUESTS} requests of random batch and length", header, rows)


def memory(model):
    import torch

    def reserved():
        gc.collect()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    def held(shapes):
        rng, forward, before = random.Random(0), WAYS["graphed"](model), reserved()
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
    model = transformers.BertModel(transformers.BertConfig()).cuda().half().eval()
    with torch.no_grad():
        figures = [*speed(model), *memory(model)]
    print_targets(f"Targets on {describe_machine()}", figures)


if __name__ == "__main__":
    main()
