"""Every byte of every argument arrives, whatever its size and alignment."""

import dataclasses
import random

import numpy as np
import pytest
from marks import gpu_only

import xpuruntime as xr

NUMBERS = {"unsigned char": "u1", "short": "i2", "int": "i4", "long long": "i8", "double": "f8"}
VECTORS = {"uchar3": ("u1", 3), "int2": ("i4", 2), "float4": ("f4", 4), "double2": ("f8", 2)}
ALIGNMENTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
KERNELS_PER_SEED = 8

PRELUDE = """
template <int size, int alignment> struct alignas(alignment) Bytes { unsigned char at[size]; };

template <class T> __device__ void put(unsigned char*& out, const T& value) {
    for (int i = 0; i < sizeof(T); i++) *out++ = ((const unsigned char*)&value)[i];
}
"""


@dataclasses.dataclass
class Parameter:
    spelling: str
    value: object
    expected: bytes


def struct(rng, size, alignment):
    data = rng.randbytes(size)
    qualifier = rng.choice(["", "const __grid_constant__ "])
    return Parameter(f"{qualifier}Bytes<{size}, {alignment}>", np.void(data), data)


def random_parameter(rng):
    kind = rng.random()
    if kind < 0.5:
        alignment = rng.choice(ALIGNMENTS)
        return struct(rng, alignment * rng.randint(1, 2 if alignment > 16 else 5), alignment)
    if kind < 0.8:
        spelling, dtype = rng.choice(list(NUMBERS.items()))
        number = rng.randrange(1, 200)
        return Parameter(spelling, number, np.array(number, dtype).tobytes())
    spelling, (dtype, lanes) = rng.choice(list(VECTORS.items()))
    numbers = tuple(rng.randrange(1, 200) for _ in range(lanes))
    return Parameter(spelling, numbers, np.array(numbers, dtype).tobytes())


class Echo:
    """A kernel that writes its arguments' bytes, and then a tag, to a buffer among them."""

    def __init__(self, name, rng, parameters):
        self.name, self.parameters = name, parameters
        self.out_at, self.tag_at = (rng.randint(0, len(parameters) + n) for n in (0, 1))

    def arrange(self, others, out, tag):
        others.insert(self.out_at, out)
        others.insert(self.tag_at, tag)
        return others

    def source(self):
        declared = [f"{p.spelling} p{i}" for i, p in enumerate(self.parameters)]
        listed = ", ".join(self.arrange(declared, "unsigned char* out", "short tag"))
        body = "".join(f"put(out, p{i}); " for i in range(len(self.parameters)))
        return f"__global__ void {self.name}({listed}) {{ {body}put(out, tag); }}\n"

    def expected(self, tag):
        return b"".join(p.expected for p in self.parameters) + np.int16(tag).tobytes()

    def output(self):
        return xr.zeros(len(self.expected(0)), "uint8")

    def launch(self, module, out, tag):
        arguments = self.arrange([p.value for p in self.parameters], out, tag)
        xr.current_stream().launch(module[self.name], 1, 1, *arguments)


@pytest.fixture(params=range(3))
def echoes(request, device):
    rng = random.Random(request.param)
    lists = [[struct(rng, 128, 64)]]  # as a CUtensorMap
    while len(lists) < KERNELS_PER_SEED:
        lists.append([random_parameter(rng) for _ in range(rng.randint(1, 6))])
    made = [Echo(f"echo{i}", rng, parameters) for i, parameters in enumerate(lists)]
    source = PRELUDE + "".join(echo.source() for echo in made)
    return xr.Module(source, *(echo.name for echo in made)), made


def test_in_a_launch(echoes):
    module, made = echoes
    for echo in made:
        out = echo.output()
        echo.launch(module, out, 7)
        assert out.numpy().tobytes() == echo.expected(7), echo.source()


@pytest.mark.parametrize("conditional", [False, True], ids=["top", "in_a_body"])
def test_in_a_graph_and_after_its_updates(echoes, conditional):
    module, made = echoes
    tag, flag = xr.Param(1), xr.to_device([1], "int32")
    first, second = ([echo.output() for echo in made] for _ in range(2))

    def launch_all():
        for echo, out in zip(made, first, strict=True):
            echo.launch(module, out, tag)

    def check(outputs, value):
        for echo, out in zip(made, outputs, strict=True):
            assert out.numpy().tobytes() == echo.expected(value), echo.source()

    with xr.GraphCapture() as graph:
        if conditional:
            with graph.if_(flag):
                launch_all()
        else:
            launch_all()
    graph.replay()
    check(first, 1)
    tag.value = 2
    graph.replay()
    graph.replace(dict(zip(first, second, strict=True)))
    tag.value = 3
    graph.replay()
    check(first, 2)
    check(second, 3)


LAST_WORD_PTX = """
.version 7.0
.target sm_70
.address_size 64
.visible .entry last_word(.param .u64 out, .param .align 64 .b8 map[128], .param .u32 added) {
    .reg .b32 %r<2>;
    .reg .b64 %out;
    ld.param.u64 %out, [out];
    ld.param.u32 %r0, [map+124];
    ld.param.u32 %r1, [added];
    add.u32 %r0, %r0, %r1;
    st.u32 [%out], %r0;
    ret;
}
"""


@gpu_only
def test_in_a_loaded_kernel(device, tmp_path):
    path = tmp_path / "last_word.ptx"
    path.write_text(LAST_WORD_PTX)
    kernel = xr.Kernel.load(path, "last_word", "int* out, struct<128, 64> map, int added")
    out, words = xr.zeros(1, "int32"), np.void(np.arange(32, dtype="int32").tobytes())
    xr.current_stream().launch(kernel, 1, 1, out, words, 100)
    assert out.item() == 131
    with xr.GraphCapture() as graph:
        xr.current_stream().launch(kernel, 1, 1, out, words, 200)
    graph.replay()
    assert out.item() == 231
