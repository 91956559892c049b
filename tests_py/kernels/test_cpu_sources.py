"""What the CPU device does with host code, and with what it cannot run."""

import numpy as np
import pytest
from kernel_language import ints, launch
from numpy.testing import assert_array_equal

import xpuruntime as xr


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with xr.Device("cpu"):
        yield


PROGRAM = r"""
#include <cublas_v2.h>
#include <curand_kernel.h>
#include <thrust/sort.h>
#include <torch/extension.h>
#include <algorithm>
#include <iostream>
using namespace std;
using namespace thrust;

struct Loud { Loud() { cout << "ran"; abort(); } } loud;
cublasHandle_t out;
const int step = atoi(getenv("STEP"));
enum { FIRST = 3 };
namespace shapes {
template <class T> struct Box {
    T* data;
    cudaStream_t stream;
    Box(torch::Tensor t) : data{t.data_ptr<T>()} { cudaStreamCreate(&stream); }
    ~Box() { cudaFree(data); }
    void sort();
    __device__ T at(int i) const;
};
template <class T> void Box<T>::sort() { thrust::sort(data, data + 1); }
template <class T> __device__ T Box<T>::at(int i) const { return data[i]; }
typedef struct { int value; } Term;
__device__ Term operator+(Term a, Term b) { return {a.value + b.value}; }
__global__ void boxed(Box<int> box, int& out) { out = (Term{box.at(1)} + Term{FIRST}).value; }
}

int twice(torch::Tensor x) try { return 0; } catch (...) { throw; }
__host__ __device__ int twice(int x) { return 2 * x; }
__global__ void plain(int step, int* out) {
    out[threadIdx.x] = std::clamp(twice(step * threadIdx.x), 1, 9);
}
template <int N> __global__ void generic() {}
__global__ void textured(cudaTextureObject_t t, float* out) { *out = tex1Dfetch<float>(t, 0); }
__global__ void drawn(curandState* state, float* out) { *out = curand_uniform(state); }

int main() { plain<<<1, 4>>>(1, nullptr); }
PYBIND11_MODULE(name, m) { m.def("twice", &twice); }
"""


@pytest.fixture(scope="module")
def program():
    return xr.Module(PROGRAM, device="cpu")


def test_host_code_is_left_out(program):
    assert_array_equal(launch(program["plain"], 1, 4, 2, ints(4)), [1, 4, 8, 9])


def test_a_class_keeps_its_layout_and_its_device_members(program):
    data = xr.to_device(np.int32([5, 6]))
    box = np.array((data.ptr, 0), [("data", "u8"), ("stream", "u8")])[()]
    assert launch(program["shapes::boxed"], 1, 1, box, ints(1), reads=[data]) == 9


@pytest.mark.parametrize(
    ("name", "cause"), [("textured", "kernel.cu:37: textures"), ("drawn", "kernel.cu:38: cuRAND")]
)
def test_a_kernel_that_needs_a_gpu_fails_alone(program, name, cause):
    assert cause in program.log
    with pytest.raises(xr.CompileError, match=cause):
        launch(program[name], 1, 1, 0 if name == "textured" else None, np.zeros(1, "f4"))
    assert launch(program["plain"], 1, 1, 0, ints(1)) == 1


def test_an_extensions_host_functions_do_not_stop_its_traits():
    source = """#include <torch/extension.h>
    struct Sizes { int n; Sizes(const torch::Tensor& x); void operator=(at::Tensor); };
    template <class T> __device__ int scale(T x) { return std::is_convertible_v<T, float> * x; }
    template <class T> __device__ auto call(T x) -> decltype(scale(x)) { return scale(x); }
    __global__ void k(int* p) { *p = call(3) + sizeof(Sizes); }
    torch::Tensor scale(torch::Tensor x, int by = 2) { return x * by; }
    torch::Tensor get(int i, const at::Tensor& x) { return x[i]; }"""
    assert launch(xr.Kernel(source, "k"), 1, 1, ints(1)) == 7


DEDUCED = """
__device__ auto fetch(cudaTextureObject_t t) { return tex1Dfetch<float>(t, 0); }
__device__ auto fetch(int* p) { return *p + 3; }
struct Image { cudaTextureObject_t t; __device__ auto operator()() const; };
__device__ auto Image::operator()() const { return fetch(t); }
template <class T> __device__ auto twice(T image) { return 2 * image(); }
__global__ void textured(cudaTextureObject_t t, float* out) { *out = twice(Image{t}); }
__global__ void plain(int* p) { *p = fetch(p); }
"""


@pytest.mark.parametrize("host_code", ["", "int main() {}"], ids=["kernels", "host_code"])
def test_an_auto_function_that_needs_a_gpu_fails_only_its_callers(host_code):
    module = xr.Module(DEDUCED + host_code)
    assert launch(module["plain"], 1, 1, ints(1)) == 3
    with pytest.raises(xr.CompileError, match=r"kernel\.cu:7: textures"):
        launch(module["textured"], 1, 1, 0, np.zeros(1, "f4"))


def test_the_type_of_an_auto_function_that_needs_a_gpu_is_not_guessed():
    with pytest.raises(xr.CompileError, match=r"kernel.cu:2: .* fetch.*write its return type"):
        xr.Module(DEDUCED + "typedef decltype(fetch(1ull)) Texel;")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "int f() { return 1; }\nint main() {}\n__global__ void k(int* p) { *p = f(); }",
            "(?s)kernel.cu:3.*f belongs to the host",
        ),
        (
            "#include <absent/library.h>\n__global__ void k() {}",
            "Install the library that has <absent/library.h>",
        ),
        (
            "__device__ long start = clock64();\n__global__ void k(long* p) { *p = start; }",
            "start needs dynamic",
        ),
    ],
    ids=["host function", "header", "initializer"],
)
def test_errors_name_a_remedy(source, message):
    with pytest.raises(xr.CompileError, match=message):
        xr.Module(source, "k")


@pytest.mark.parametrize(
    "line",
    [
        "__global__ void k(int* p) { *p = wrong; }",
        "\t__global__ void k(int* p) {    /* p */ p[TWICE(1)]  = wrong; }",
        "__global__ void k(int* p) { assert(p);   *p = wrong; }",
        "__global__ void k(int* p) { __shared__ int s; *p = s + wrong_macro; }",
    ],
)
def test_an_error_has_the_sources_column(line):
    macros = "#define TWICE(x) ((x) + (x))\n#define wrong_macro absent\n"
    with pytest.raises(xr.CompileError, match=f"kernel.cu:3:{line.index('wrong') + 1}: error"):
        xr.Module(macros + line)


def test_a_build_with_system_headers_notices_an_edited_header(tmp_path):
    path = tmp_path / "program.cu"
    path.write_text(
        '#include <cstdarg>\n#include "kernel.cu"\n__global__ void k(int* p) { *p = VALUE; }'
    )
    for value in (1, 22):
        (tmp_path / "kernel.cu").write_text(f"#define VALUE {value}")
        assert launch(xr.Module.from_file(path)["k"], 1, 1, ints(1)) == value


def test_linked_sources_share_a_threads_indices_and_barriers():
    library = """
    __device__ int offset = 10;
    __device__ int mirrored(int value) {
        __shared__ int values[64];
        values[threadIdx.x] = value;
        __syncthreads();
        return values[blockDim.x - 1 - threadIdx.x];
    }"""
    user = """
    extern __device__ int offset;
    __device__ int mirrored(int), absent();
    __global__ void k(int* out) { out[threadIdx.x] = mirrored(threadIdx.x) + offset; }"""
    assert_array_equal(
        launch(xr.Module([library, user], "k")["k"], 1, 64, ints(64)), np.arange(73, 9, -1)
    )


def test_a_source_may_have_its_own_ulong():
    source = "typedef unsigned long long ulong; __global__ void k(int* p) { *p = sizeof(ulong); }"
    assert launch(xr.Kernel(source, "k"), 1, 1, ints(1)) == 8


def test_a_library_call_that_is_lacking_blocks_no_other_kernel():
    source = """#include <cuda/barrier>
    __global__ void other() { cuda::device::experimental::fence_proxy_async_shared_cta(); }
    __global__ void k(int* p) { *p = 3; }"""
    assert launch(xr.Kernel(source, "k"), 1, 1, ints(1)) == 3
