"""Profiles a pipeline that uploads, computes and downloads at once, and draws its timeline.

    python examples/profile_pipeline.py timeline.png [--trace trace.json] [--serial]

Each batch is a run of samples that a moving average smooths. With --serial, one stream does it all,
which gives the same results and a very different picture.
"""

import argparse
import sys

import numpy as np

import xpuruntime as xr

SOURCE = """
__global__ void smooth(const float* in, float* out, int n, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float sum = 0;
    for (int k = 0; k < width; k++) sum += in[min(i + k, n - 1)];
    out[i] = sum / width;
}
"""
BATCHES, SLOTS, BLOCK = 10, 3, 256


class Smoother:
    """Three stages that pass batches on through a few slots. Shared bytes order them."""

    def __init__(self, samples: int, width: int, serial: bool) -> None:
        self.kernel, self.samples, self.width = xr.Kernel(SOURCE, "smooth"), samples, width
        if serial:
            self.streams = [xr.Stream(non_blocking=True, name="everything")] * 3
        else:
            names = "upload", "compute", "download"
            self.streams = [xr.Stream(non_blocking=True, name=name) for name in names]
        self.inputs = xr.empty((BATCHES, samples), kind="pinned")
        self.outputs = xr.empty((BATCHES, samples), kind="pinned")

    def run(self) -> None:
        upload, compute, download = self.streams
        slots = [(xr.empty(self.samples), xr.empty(self.samples)) for _ in range(SLOTS)]
        grid = -(-self.samples // BLOCK)
        for batch in range(BATCHES):
            raw, smoothed = slots[batch % SLOTS]
            upload.copy(raw, self.inputs[batch])
            compute.launch(self.kernel, grid, BLOCK, raw, smoothed, self.samples, self.width)
            download.copy(self.outputs[batch], smoothed)

    def matches_numpy(self) -> bool:
        head = self.inputs.host_view()[:, : 1000 + self.width - 1]
        windows = np.lib.stride_tricks.sliding_window_view(head, self.width, axis=1)
        return np.allclose(self.outputs.host_view()[:, :1000], windows.mean(axis=2), atol=1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", help="where to save the timeline, such as timeline.png")
    parser.add_argument("--trace", help="where to save a trace for Perfetto")
    parser.add_argument("--serial", action="store_true", help="use one stream")
    options = parser.parse_args()

    device = xr.current_device()
    samples, width = (1 << 24, 256) if device.kind == "cuda" else (1 << 20, 2)
    smoother = Smoother(samples, width, options.serial)
    smoother.inputs.host_view()[:] = np.random.default_rng(0).random((BATCHES, samples), "float32")
    smoother.run()  # the first run pays for memory and for the driver's own warm-up
    device.synchronize()  # so that none of it is left to hold up the profiled run
    with xr.profile() as profile:
        smoother.run()
    if not smoother.matches_numpy():
        sys.exit("the results differ from NumPy's")

    print(profile.summary())
    title = f"{BATCHES} batches of {samples * 4 >> 20} MiB on {device.name}"
    try:
        if options.trace:
            profile.export_chrome_trace(options.trace)
        profile.plot(options.picture, title=title)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"cannot save: {error}")


if __name__ == "__main__":
    main()
