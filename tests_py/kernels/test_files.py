"""Whole .cu files, as they are saved."""

import copy
import os
import pickle

import numpy as np
import pytest
from kernel_files import HOST_CODE, require_host_code
from kernel_language import ints, launch

import xpuruntime as xr

PROGRAM = """\
#include <cstdio>
#include <iostream>
#include <cuda_runtime.h>
#include "factor.h"

__constant__ int offset;
static int launches = 0;

__global__ void scale(const int* x, int* y, uint n) {
    uint i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = FACTOR * x[i] + offset;
}
template <class T> __global__ void fill(T* x, T value) { x[threadIdx.x] = value; }
namespace more { extern "C++" __global__ void one(int* x) { *x = 1; } }

int main() {
    int* x;
    cudaMalloc(&x, 64);
    fill<int><<<1, 16>>>(x, 3);
    scale<<<1, 16>>>(x, x, 16);
    std::cout << ++launches << cudaGetErrorString(cudaDeviceSynchronize()) << std::endl;
}
"""
PUT = "__global__ void put(int* x) { *x = VALUE; }\n"


@pytest.fixture
def program(device, tmp_path):
    require_host_code(device)
    (tmp_path / "factor.h").write_text("#define FACTOR 2\n")
    (tmp_path / "program.cu").write_text(PROGRAM)
    return tmp_path / "program.cu"


def scaled(module):
    return launch(module["scale"], 1, 4, np.arange(4, dtype=np.int32), ints(4), 4).tolist()


def put(module):
    return launch(module["put"], 1, 1, ints(1)).item()


def test_a_program_gives_every_kernel_that_is_no_template(program):
    module = xr.Module.from_file(program)
    assert sorted(module) == ["more::one", "scale"]
    assert module["scale"].signature == "(const int*, int*, unsigned int)"
    xr.current_stream().copy(module.symbol("offset"), np.int32([10]).view(np.uint8))
    assert scaled(module) == [10, 12, 14, 16]


def test_a_template_is_named(program):
    module = xr.Module.from_file(os.fspath(program), "fill<float>")
    assert list(module) == ["fill<float>"]
    assert launch(module["fill<float>"], 1, 2, np.zeros(2, np.float32), 1.5).tolist() == [1.5, 1.5]


def test_an_error_in_an_unused_template_blocks_nothing(device):
    source = "template <int N> __global__ void broken(int* x) { *x = undeclared; }\n"
    assert put(xr.Module(source + PUT, options=["-DVALUE=1"])) == 1
    with pytest.raises(xr.CompileError, match="undeclared"):
        xr.Module(source, "broken<1>")


def test_an_edit_of_a_header_beside_it_shows(program):
    for factor in (2, 3, 2):
        program.with_name("factor.h").write_text(f"#define FACTOR {factor}\n")
        assert scaled(xr.Module.from_file(program))[1] == factor


def test_a_string_may_have_host_code(device):
    require_host_code(device)
    assert put(xr.Module(HOST_CODE + PUT, options=["-DVALUE=7"])) == 7


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_line_ends_a_byte_order_mark_and_any_bytes_in_comments(device, tmp_path, ending):
    code = b"\xef\xbb\xbf// caf\xe9\n#define VALUE \\\n  5\n" + PUT.encode()
    (tmp_path / "k.cu").write_bytes(code.replace(b"\n", ending))
    assert put(xr.Module.from_file(tmp_path / "k.cu")) == 5


@pytest.mark.parametrize("host_code", ["", HOST_CODE], ids=["kernels", "host_code"])
def test_a_path_is_only_text(device, tmp_path, monkeypatch, host_code):
    if host_code:
        require_host_code(device)
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / os.fsdecode(b"-a b,'c' \"d\" $(touch made) `touch made` \\ \xff")
    folder.mkdir()
    (folder / "value.h").write_text("#define VALUE 4\n")
    (folder / "é $x.cu").write_text('#include "value.h"\n' + host_code + PUT)
    assert put(xr.Module.from_file(f"{folder.name}/é $x.cu")) == 4
    assert os.listdir() == [folder.name]


@pytest.mark.parametrize("host_code", ["", HOST_CODE], ids=["kernels", "host_code"])
def test_an_error_names_the_file_and_line(device, tmp_path, host_code):
    if host_code:
        require_host_code(device)
    (tmp_path / "my file.cu").write_text(host_code + "\n" + PUT)
    line = host_code.count("\n") + 2
    with pytest.raises(xr.CompileError, match=rf"my file\.cu[(:]{line}\b.*VALUE"):
        xr.Module.from_file(tmp_path / "my file.cu")


def test_overloaded_kernels_are_left_out_with_a_warning(device):
    source = "__global__ void k(int) {} __global__ void k(float) {} __global__ void other() {}"
    with pytest.warns(xr.CompileWarning, match="the kernel k is left out"):
        module = xr.Module(source)
    assert list(module) == ["other"] and module.log.count("left out") == 1


def test_a_missing_header_is_named_with_a_remedy(device):
    with pytest.raises(xr.CompileError, match=r"(?s)absent/thing\.h.*-I"):
        xr.Module("#include <absent/thing.h>\n")


def test_short_names_of_unsigned_types(device):
    kernel = xr.Kernel("__global__ void k(uint, ushort, ulong, uchar*) {}", "k")
    assert kernel.signature == "(unsigned int, unsigned short, unsigned long long, unsigned char*)"


def test_what_is_no_source_file(device, tmp_path):
    with pytest.raises(FileNotFoundError):
        xr.Module.from_file(tmp_path / "absent.cu")
    with pytest.raises(TypeError, match="path must be a path or a list"):
        xr.Module.from_file(0)
    with pytest.raises(ValueError, match="empty list"):
        xr.Module.from_file([])
    (tmp_path / "wide.cu").write_text(PUT, "utf-16")
    with pytest.raises(ValueError, match=r"wide\.cu.*save it as UTF-8"):
        xr.Module.from_file(tmp_path / "wide.cu")


def test_a_module_keeps_the_bytes_that_it_was_made_from(device, other_device, tmp_path):
    (tmp_path / "value.h").write_text("#define VALUE 6\n")
    (tmp_path / "k.cu").write_text('#include "value.h"\n' + PUT)
    module = xr.Module.from_file(tmp_path / "k.cu")
    pickled = pickle.dumps(module)
    (tmp_path / "k.cu").unlink()
    assert put(pickle.loads(pickled)) == put(copy.deepcopy(module)) == 6
    with other_device:
        assert put(module) == 6


def test_another_device_refuses_parameters_that_a_header_has_changed(
    device, other_device, tmp_path
):
    (tmp_path / "item.h").write_text("typedef int Item;\n")
    (tmp_path / "k.cu").write_text('#include "item.h"\n__global__ void put(Item* x) { *x = 1; }')
    module = xr.Module.from_file(tmp_path / "k.cu")
    (tmp_path / "item.h").write_text("typedef double Item;\n")
    with other_device, pytest.raises(xr.CompileError, match=r"no longer gives put\(int\*\)"):
        put(module)


@pytest.mark.parametrize("build", ["host_code", "linked", "relocatable"])
def test_only_a_kernel_that_waits_gets_a_programmatic_edge(on_gpu, build):
    source = "__global__ void step(int* x) { x[threadIdx.x] = 2 * x[threadIdx.x] + 1; }"
    if build == "host_code":
        require_host_code(on_gpu)
        source += HOST_CODE
    sources = [source, "__device__ int other;"] if build == "linked" else source
    step = xr.Module(sources, options=["-rdc=true"] * (build == "relocatable"))["step"]
    x = xr.zeros(32, "int32")
    with xr.GraphCapture() as graph:
        for _ in range(8):
            xr.current_stream().launch(step, 1, 32, x)
    graph.replay()
    assert x.numpy().tolist() == [255] * 32
    assert graph.programmatic_edges == []


@pytest.mark.parametrize("host_code", ["", HOST_CODE], ids=["kernels", "host_code"])
def test_a_header_of_the_same_name_elsewhere_is_not_taken(device, tmp_path, monkeypatch, host_code):
    if host_code:
        require_host_code(device)
    files = {
        "src/k.cu": '#include "a.h"\n#include "library.h"\n#include "../c.h"\n' + host_code + PUT,
        "lib/library.h": '#include "b.h"\n#define VALUE A + B + C\n',
        "include/a.h": "#define A 1\n",
        "include/b.h": "#define B 2\n",
        "c.h": "#define C 4\n",
        "a.h": "#define A 100\n",
        "src/b.h": "#define B 200\n",
        "temporary/c.h": "#define C 400\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    assert put(xr.Module.from_file("src/k.cu", options=["-Iinclude", "-Ilib"])) == 7


UNNAMED = """
#include <tuple>
struct T {}; struct right {}; // only the host has these
struct Number { int v; __device__ operator int() const { return v; } };
struct Sum { int v; __device__ operator int() const { return v; } };
template <class T> __device__ int operator*(Number, T) { return 1; }
__device__ int operator-(Number, Number right) { return 2; }
__device__ Sum operator+(Number, Number) { return {3}; }
struct Plain {};
struct View { __device__ View(Plain) {} };
__device__ int operator!(View) { return 4; }

template <class U> __device__ int special(U) { return 0; }
template <> int special<float>(float) { return 5; }
template <class U> struct Holder { U v; __device__ Holder(U x) : v(x) {} __device__ int get(); };
template <class U> int Holder<U>::get() { return 0; }
template <> int Holder<char>::get() { return 6; }
Holder(int) -> Holder<double>;

struct Pair { int a, b; template <int I> __device__ int get() const { return I ? a : b; } };
template <> struct std::tuple_size<Pair> { static constexpr size_t value = 2; };
namespace std { template <size_t I> struct tuple_element<I, Pair> { using type = int; }; }

__global__ void k(int* out) {
    Number n{10};
    auto [first, second] = Pair{9, 8};
    int results[] = {n * 2, n - n, n + n, !Plain(), special(1.f), Holder('c').get(),
                     int(Holder(7).v / 2 * 2), first, second};
    for (int result : results) *out++ = result;
}
int main() { k<<<1, 1>>>(nullptr); }
"""


def test_what_a_kernel_uses_without_naming_it_is_not_left_out_as_host_code(device):
    require_host_code(device)
    kernel = xr.Kernel(UNNAMED, "k", options=["-w"])
    assert launch(kernel, 1, 1, ints(9)).tolist() == list(range(1, 10))
