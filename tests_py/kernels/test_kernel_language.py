"""Declarations, variables, options, printf, and the errors of kernels."""

import numpy as np
import pytest
from kernel_language import ints, launch, runner
from numpy.testing import assert_array_equal

import xpuruntime as xr

run = runner(
    r"""
extern "C" __global__ void c_linkage(int* out) { *out = 1; }
extern "C" {
__global__ void in_c_block(int* out) { *out = 2; }
}
namespace outer { namespace inner { __global__ void nested(int* out) { *out = 3; } } }
static __global__ void internal(int* out) { *out = 4; }
template <int N, class T> __global__ void constant(T* out) { *out = N; }
template <> __global__ void constant<0, int>(int* out) { *out = 6; }
template __global__ void constant<7, int>(int*);

struct __align__(16) Pair {
    int a, b;
    __host__ __device__ Pair(int a, int b) : a(a), b(b) {}
    __device__ __forceinline__ int operator()(int c) const { return a * b + c; }
};
__device__ int factorial(int n);
__noinline__ __device__ int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
template <class F> static __device__ __forceinline__ int twice(F f) { return f(f(0)); }

__global__ void functions(int n, int* __restrict__ out) {
    int sum = 0;
    #pragma unroll 4
    for (int i = 0; i < n; i++) sum += i;
    out[0] = sum, out[1] = factorial(n), out[2] = twice(Pair(n, 2)), out[3] = alignof(Pair);
    out[4] = twice([=](int x) { return x + n; });
}

struct Table { char tag; double scale; int values[4]; };
__global__ void by_value(char first, const __grid_constant__ Table table, short last, int* out) {
    out[threadIdx.x] = first + table.tag + table.scale * table.values[threadIdx.x] + last;
}

__global__ void own_copies(int n, int* out) {
    n += threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = n;
}

__global__ void heap(int* out) {
    int* numbers = new int[threadIdx.x + 1];
    numbers[threadIdx.x] = threadIdx.x;
    int* copy = (int*)malloc(sizeof(int));
    memcpy(copy, numbers + threadIdx.x, sizeof(int));
    out[threadIdx.x] = *copy;
    free(copy);
    delete[] numbers;
}

__global__ void address_spaces(int* out) {
    __shared__ int fixed[2];
    extern __shared__ int sized[];
    int* both[] = {fixed, sized};
    for (int* shared : both) {
        unsigned address = __cvta_generic_to_shared(shared);
        shared[threadIdx.x] = 0;
        __syncthreads();
        *(int*)__cvta_shared_to_generic(address + sizeof(int) * threadIdx.x) = 10 + threadIdx.x;
        __syncthreads();
        int* global = (int*)__cvta_global_to_generic(__cvta_generic_to_global(out));
        global[threadIdx.x] += shared[1 - threadIdx.x] * (__isShared(shared) && !__isShared(out));
    }
}

__global__ void architecture(int* out) {
#ifdef __CUDA_ARCH__
    *out = __CUDA_ARCH__;
#endif
}
""",
    *("c_linkage", "outer::inner::nested", "internal"),
    *("constant<5, int>", "constant<0, int>", "constant<7, int>"),
)

VARIABLES = """
__constant__ float weights[4];
__device__ int calls = 10;
namespace tables { __device__ short offsets[2] = {100, 200}; }

__global__ void weigh(float* out) {
    out[threadIdx.x] = weights[threadIdx.x] + tables::offsets[threadIdx.x % 2];
    if (threadIdx.x == 0) calls++;
}
"""


def test_ways_to_declare_a_kernel(run):
    names = ["c_linkage", "in_c_block", "outer::inner::nested", "internal"]
    names += ["constant<5, int>", "constant<0, int>", "constant<7, int>"]
    assert [run(name, 1, 1, ints(1))[0] for name in names] == [1, 2, 3, 4, 5, 6, 7]


def test_device_functions(run):
    assert_array_equal(run("functions", 1, 1, 5, ints(5)), [10, 120, 20, 16, 10])


def test_a_struct_by_value(run):
    layout = np.dtype([("tag", "i1"), ("scale", "f8"), ("values", "i4", 4)], align=True)
    table = np.array((2, 10.0, [1, 2, 3, 4]), layout)[()]
    assert_array_equal(run("by_value", 1, 4, 1, table, 300, ints(4)), [313, 323, 333, 343])


def test_each_thread_has_its_own_parameters(run):
    assert_array_equal(run("own_copies", 1, 70, 5, ints(70)), np.arange(70) + 5)


def test_the_device_heap(run):
    assert_array_equal(run("heap", 1, 40, ints(40)), np.arange(40))


def test_the_architecture_macro(run, device):
    major, minor = device.compute_capability
    assert 0 < run("architecture", 1, 1, ints(1))[0] <= 100 * major + 10 * minor


def test_each_module_has_its_own_variables(device):
    first, second = xr.Module(VARIABLES, "weigh"), xr.Module(VARIABLES, "weigh")
    xr.current_stream().copy(first.symbol("weights").view("float32"), np.float32([1, 2, 3, 4]))
    for _ in range(2):
        assert_array_equal(launch(first["weigh"], 1, 4, np.zeros(4, "f4")), [101, 202, 103, 204])
    assert_array_equal(launch(second["weigh"], 1, 4, np.zeros(4, "f4")), [100, 200, 100, 200])
    assert [m.symbol("calls").view("int32").item() for m in (first, second)] == [12, 11]
    assert_array_equal(first.symbol("tables::offsets").view("int16").numpy(), [100, 200])


def test_launch_bounds_limit_the_block(device):
    source = """template <int N> __global__ void __launch_bounds__(2 * N, 1) bounded(int* out) {
        out[threadIdx.x] = 1;
    }"""
    kernel = xr.Kernel(source, "bounded<32>")
    assert launch(kernel, 1, 64, ints(64)).all()
    with pytest.raises(ValueError, match="64"):
        launch(kernel, 1, 65, ints(65))


def test_options_and_headers_of_the_user(device, tmp_path):
    source = '#include "extra.h"\n__global__ void get(T* out) { *out = N + EXTRA; }'
    options = ["-DT=int", "-DN=4", f"-I{tmp_path}", "--std=c++17", "--use_fast_math", "-lineinfo"]
    for extra in (10, 20):
        (tmp_path / "extra.h").write_text(f"#define EXTRA {extra}\n")
        assert launch(xr.Kernel(source, "get", options=options), 1, 1, ints(1)) == 4 + extra


@pytest.mark.parametrize(
    ("source", "options", "pattern"),
    [
        ("\n\n__global__ void k() { undeclared(); }", [], r"kernel\.cu[:(]3\b.*undeclared"),
        ("__device__ void k() {}", [], r"\bk\b"),
        ("__global__ void other() {}", [], r"\bk\b"),
        ("__global__ int k() { return 0; }", [], "void"),
        ("#include <absent.h>\n__global__ void k() {}", [], "absent.h"),
        ("__global__ void k() {}", ["--no-such-option"], "no-such-option"),
        (
            "__global__ void k(int* p) { __shared__ int s[20000]; s[*p] = 1; *p = s[p[1]]; }",
            [],
            "too much shared",
        ),
    ],
    ids=["syntax", "not global", "absent", "not void", "header", "option", "shared"],
)
def test_compile_errors(device, source, options, pattern):
    with pytest.raises(xr.CompileError, match=pattern):
        xr.Kernel(source, "k", options=options)


def test_a_shared_address_fits_in_32_bits(run):
    assert_array_equal(run("address_spaces", 1, 2, ints(2), shared_mem=8), [22, 20])


def test_printf(run_script):
    result = run_script(
        r'''
        source = r"""#include <cstdio>
        __global__ void say(float x) {
            printf("%u: %5.2f %s %lld%%\n", threadIdx.x, x, "ok", 1ll << 40);
        }"""
        xr.current_stream().launch(xr.Kernel(source, "say"), 1, 2, 1.5)
        xr.current_device().synchronize()
        '''
    )
    assert sorted(result.stdout.splitlines()) == [f"{t}:  1.50 ok {2**40}%" for t in (0, 1)]


FAULT = """
source = '''#include <cassert>
__global__ void faulty(int* p) { if (blockIdx.x == 1 && threadIdx.x == 2) { %s; } }'''
kernel = xr.Kernel(source, "faulty")
xr.current_stream().launch(kernel, 3, 32, None)
for _ in range(2):
    try:
        xr.current_device().synchronize()
    except xr.CudaError as error:
        print(error.code, error.name)
"""


@pytest.mark.parametrize(
    ("statement", "errors"),
    [
        ("assert(p != 0)", ["710 CUDA_ERROR_ASSERT"]),
        # CUDA does not say which a trap gives, and GPUs differ.
        ("__trap()", ["719 CUDA_ERROR_LAUNCH_FAILED", "715 CUDA_ERROR_ILLEGAL_INSTRUCTION"]),
        ("p[1] = 1", ["700 CUDA_ERROR_ILLEGAL_ADDRESS"]),
    ],
    ids=["assert", "trap", "address"],
)
@pytest.mark.xpu_allow_faulty_kernels
def test_a_fault_is_a_sticky_error(run_script, statement, errors):
    result = run_script(FAULT % statement)
    first, second = result.stdout.splitlines()
    assert first == second and first in errors
    if "assert" in statement:
        assert "kernel.cu:2: " in result.stderr
        assert "block: [1,0,0], thread: [2,0,0] Assertion `p != 0` failed." in result.stderr
