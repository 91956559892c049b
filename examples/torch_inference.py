"""Serves batches of varying size with a PyTorch transformer encoder behind `@graphed`.

    python examples/torch_inference.py [--layers 12] [--batches 60]

Each batch is padded up to a bucket, so four graphs serve all sizes. `@graphed` tests for itself
that padding changes no result, and learns which axes to cut back. Every result is also checked
against eager PyTorch. Without a GPU there is nothing to capture, and the model is simply called.
"""

import argparse
import random
import sys
import time

import xpuruntime as xr

try:
    import torch
except ImportError:
    sys.exit("this example needs PyTorch: pip install torch")

BUCKETS = (1, 2, 4, 8)
TOKENS, WIDTH = 32, 512


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def serve(model, batches, device):
    """Returns the results, and the mean time of a batch up to its result being ready."""
    results, start = [], time.perf_counter()
    for batch in batches:
        results.append(model(batch))
        device.synchronize()
    return results, (time.perf_counter() - start) / len(batches)


def main():
    device = xr.current_device() if torch.cuda.is_available() else xr.Device("cpu")
    on_gpu = device.kind == "cuda"
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--layers", type=positive, default=12 if on_gpu else 2)
    parser.add_argument("--batches", type=positive, default=60 if on_gpu else 8)
    options = parser.parse_args()

    torch.manual_seed(0)
    place = {"device": str(device), "dtype": torch.half} if on_gpu else {}
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True, **place)
    encoder = torch.nn.TransformerEncoder(layer, options.layers).eval()

    @xr.graphed(buckets=BUCKETS, mode="capture_and_replay" if on_gpu else "direct")
    def encode(tokens):
        states = encoder(tokens)
        return {"states": states, "pooled": states.mean(dim=1)}

    sizes = random.Random(0).choices(range(1, BUCKETS[-1] + 1), k=options.batches)
    batches = [torch.randn(size, TOKENS, WIDTH, **place) for size in sizes]
    eager = encode.__wrapped__
    with device, torch.inference_mode():
        for model in (eager, encode, encode):  # these capture the graphs, and test their padding
            serve(model, batches, device)
        expected, eager_time = serve(eager, batches, device)
        results, graphed_time = serve(encode, batches, device)

    # A padded batch may get other kernels than the exact one, which round differently.
    tolerance = 5e-2 if on_gpu else 1e-4
    torch.testing.assert_close(results, expected, atol=tolerance, rtol=tolerance)
    print(f"device:  {device.name} ({device})")
    print(f"batches: {len(sizes)} of {min(sizes)} to {max(sizes)} sequences")
    print(f"graphs:  {encode.capture_count}, replayed {encode.replay_count} times")
    print(f"direct:  {encode.direct_count} calls")
    print(f"eager:   {eager_time * 1e6:,.0f} µs a batch")
    print(f"graphed: {graphed_time * 1e6:,.0f} µs a batch")
    print("check:   every batch matches eager PyTorch")


if __name__ == "__main__":
    main()
