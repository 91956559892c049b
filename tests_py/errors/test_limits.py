"""Each limit in docs/robustness.md: what reaches it works, and what passes it is refused."""

import itertools

import numpy as np
import pytest

import xpuruntime as xr

NOP = "__global__ void nop() {}"


def test_dimensions(device):
    assert xr.empty((1,) * 64).ndim == 64
    for call in (xr.empty, xr.zeros(1).reshape, lambda shape: xr.Channel(shape, "int8")):
        for count in (65, 100_000):
            with pytest.raises(ValueError, match="64"):
                call((1,) * count)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: xr.Kernel(" " * ((64 << 20) + 1), "nop"), "source is longer .* 64 MiB"),
        (lambda: xr.Kernel(NOP, "n" * (1 << 20)), "name is longer .* 64 KiB"),
        (lambda: xr.Kernel(NOP, "nop", options=["-D" + "N" * (1 << 20)]), "option is longer"),
        (lambda: xr.Kernel(NOP, "nop", options=itertools.repeat("-DN")), "1024 options"),
        (lambda: xr.Module(NOP, *(f"k{i}" for i in range(100_000))), "4096 kernels"),
        (lambda: xr.Kernel.load(__file__, "nop", "int a, " * (1 << 20)), "signature is longer"),
        (lambda: xr.Kernel.load(__file__, "nop", ", ".join(["double"] * 4096)), "32764"),
    ],
)
def test_code(device, make, words):
    with pytest.raises(ValueError, match=words) as caught:
        make()
    assert len(str(caught.value)) < 1000


def test_a_binary(device, tmp_path):
    with open(tmp_path / "huge.cubin", "wb") as sparse:
        sparse.truncate(1 << 36)
    with pytest.raises(ValueError, match="256 MiB"):
        xr.Kernel.load(tmp_path / "huge.cubin", "nop", "")


def test_the_bytes_of_a_kernels_parameters(stream):
    source = """
        struct Blob { unsigned char bytes[SIZE]; };
        __global__ void last(int* out, Blob blob) { *out = blob.bytes[SIZE - 1]; }"""
    size = 32764 - 8
    blob, out = np.zeros((), [("bytes", "uint8", size)]), xr.zeros(1, "int32", stream=stream)
    blob["bytes"][-1] = 9
    stream.launch(xr.Kernel(source, "last", options=[f"-DSIZE={size}"]), 1, 1, out, blob[()])
    assert out.item() == 9
    with pytest.raises(xr.CompileError, match="32764"):
        xr.Kernel(source, "last", options=[f"-DSIZE={size + 1}"])


def test_a_flood_of_arguments(kernels, stream):
    with pytest.raises(TypeError, match="100000"):
        stream.launch(kernels.nop, 1, 1, *range(100_000))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: xr.StreamPool(n),
        lambda n: xr.StreamPool(1, max_size=n),
        lambda n: xr.Channel(1, "int8", slots=n),
        lambda n: xr.Pipeline(abs, depth=n),
    ],
)
def test_counts_of_streams_and_slots(device, make):
    for count in (10**6, 2**70, -1):
        with pytest.raises(ValueError, match=r"\d"):
            make(count)
