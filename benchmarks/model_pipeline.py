"""ResNet-50 fed from NumPy batches by a `Pipeline`, and by a `DataLoader` with `pin_memory`.

    python benchmarks/model_pipeline.py

Every contender calls the same graphed model, and ends with each batch's logits as a NumPy array.
It needs PyTorch and torchvision. With no GPU it runs a few small batches, as a check.
"""

import functools

import numpy as np
import torch
import torchvision
from harness import (
    at_least,
    describe_machine,
    interleaved,
    print_table,
    print_targets,
    ratio,
    wall_clock,
)
from torch.utils.data import DataLoader

import xpuruntime as xr

PIPELINE = "Pipeline"
RESIDENT = "the model alone, with its input on the device"
DEFERRED = "DataLoader, reading no result until the end"
WORKERS = (0, 4)


class Classifier(torch.nn.Module):
    """ResNet-50 as it is served: in half precision and channels-last, from float32 images."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype
        self.net = torchvision.models.resnet50().to(dtype, memory_format=torch.channels_last)
        for module in self.net.modules():  # or random weights would overflow half precision
            if isinstance(module, torchvision.models.resnet.Bottleneck):
                torch.nn.init.constant_(module.bn3.weight, 0.1)

    def forward(self, images):
        return self.net(images.to(self.dtype, memory_format=torch.channels_last))


def contenders(model, batches, place):
    """Returns, by name, functions that give the results of all the batches."""

    def loader(workers):
        return DataLoader(
            batches,
            batch_size=None,
            pin_memory=place == "cuda",
            num_workers=workers,
            persistent_workers=workers > 0,
        )

    def loop(images):
        return [model(x.to(place, non_blocking=True)).cpu().numpy() for x in images]

    def deferred(images):
        logits = [model(x.to(place, non_blocking=True)) for x in images]
        return [each.cpu().numpy() for each in logits]

    pipeline = xr.Pipeline(model, arrays="torch")
    ways = {PIPELINE: lambda: list(pipeline.map(batches))}
    for workers in WORKERS:
        ways[f"DataLoader, {workers} workers"] = functools.partial(loop, loader(workers))
    return ways | {DEFERRED: functools.partial(deferred, loader(0))}


@torch.no_grad()
def resnet():
    """Prints the rates, and returns the rows for `print_targets`."""
    place = xr.current_device().kind
    on_gpu = place == "cuda"
    rows, side, repeats, rounds = (64, 224, 8, 5) if on_gpu else (2, 32, 1, 1)
    torch.manual_seed(0)
    model = xr.graphed(Classifier(torch.float16 if on_gpu else torch.float32).to(place).eval())
    shape = (rows, 3, side, side)
    batches = [np.random.default_rng(i).random(shape, "float32") for i in range(8)] * repeats

    ways = contenders(model, batches, place)
    resident = torch.from_numpy(batches[0]).to(place)
    expected = [model(torch.from_numpy(x).to(place)).cpu().numpy() for x in batches[:8]] * repeats
    assert np.isfinite(expected).all() and not np.array_equal(expected[0], expected[1])
    for name, way in ways.items():
        assert np.array_equal(way(), expected), f"{name} gave other results"
    ways[RESIDENT] = lambda: [model(resident) for _ in batches]

    finish = xr.current_device().synchronize
    samplers = {name: wall_clock(way, finish) for name, way in ways.items()}
    took = interleaved(samplers, rounds=rounds, warmup=0)
    print_table(
        f"ResNet-50 on {len(batches)} NumPy batches of {rows} images",
        ("", "images a second", "Pipeline over it"),
        (
            (name, rows * len(batches) / seconds, ratio(seconds, took.get(PIPELINE)))
            for name, seconds in took.items()
        ),
    )
    loops = [took[name] for name in took if name not in (PIPELINE, DEFERRED, RESIDENT)]
    figure = ratio(min(loops, default=None), took.get(PIPELINE))
    return [("ResNet-50: Pipeline / the faster DataLoader loop", figure, at_least(1.3))]


def main():
    print(describe_machine())
    print_targets("Targets", resnet())


if __name__ == "__main__":
    main()
