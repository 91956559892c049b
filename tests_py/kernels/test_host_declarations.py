"""What device code can learn of the host's declarations, which is what nvcc tells it."""

import numpy as np
import pytest
from kernel_files import HOST_CODE, require_host_code
from kernel_language import ints, launch

import xpuruntime as xr

PRELUDE = """
#include <cuda_runtime.h>
#include <iterator>
#include <string>
#include <type_traits>
using namespace std;
#define DETECT(name, ...) \\
    template <class T, class = void> struct name : false_type {}; \\
    template <class T> struct name<T, void_t<decltype(__VA_ARGS__)>> : true_type {};
DETECT(has_count, declval<T>().count())
"""

# Declarations, and what is true of them. The CPU device lacks cudaDeviceProp and cudaMemcpyKind.
FACTS = {
    "members": (
        """struct A { int count() const { return cudaDeviceSynchronize(); } static long make(); };
        struct B { int other(); };
        struct Hidden : A { void count(int); };
        template <class T> struct C { string count(); };
        template <class T> string C<T>::count() { return "c"; }
        DETECT(has_make, T::make())
        DETECT(has_address, &T::other)""",
        "has_count<A>::value; !has_count<B>::value; !has_count<Hidden>::value;"
        "has_count<C<int>>::value; has_make<A>::value; has_address<B>::value",
    ),
    "free functions": (
        """namespace n { struct A {}; short describe(A) { throw 1; } }
        struct B { friend int describe(B) { return 0; } };
        __device__ char pick(long);
        double pick(int) noexcept { return 0; }
        __device__ void gone(long);
        void gone(int) = delete;
        DETECT(described, describe(declval<T>()))
        DETECT(has_gone, gone(T()))""",
        "described<n::A>::value; described<B>::value; !described<int>::value;"
        "sizeof(pick(1)) == 8; noexcept(pick(1)); !has_gone<int>::value",
    ),
    "operators": (
        """struct A { int operator()(int) { return 0; } operator float() const; };
        struct B { void operator=(int); };
        bool operator==(B, B) { return true; }
        void swap(B&, int&); void swap(int&, B&);
        DETECT(equates, declval<T>() == declval<T>())""",
        "is_invocable_v<A, int>; is_convertible_v<A, float>; is_assignable_v<B, int>;"
        "equates<B>::value; is_swappable_with_v<B&, int&>",
    ),
    "special members": (
        """struct A { int v; A(int x) : v{x} { puts("a"); } };
        struct B { ~B() { cudaFree(0); } };
        struct C { C(const C&); };
        struct D { D& operator=(const D&) { return *this; } };""",
        "!is_default_constructible_v<A>; is_constructible_v<A, int>; !is_aggregate_v<A>;"
        "!is_trivially_destructible_v<B>; !is_trivially_copyable_v<C>; !is_trivially_copyable_v<D>",
    ),
    "layout": (
        """struct A { int i; char c; A(int); };
        struct B : A { char d; };
        struct Base { virtual int f() = 0; virtual ~Base(); };
        struct Derived : Base { int f() { return puts("f"); } };""",
        "sizeof(B) == 8; is_abstract_v<Base>; !is_abstract_v<Derived>; sizeof(Derived) == 8",
    ),
    "variables": (
        """int next_one() { return rand(); }
        static int table[] = {1, 2, next_one()};
        auto ratio_of = next_one() * 0.5;
        const int length = sizeof table / sizeof table[0];
        constexpr int again = size(table);
        const long seed = next_one();
        __device__ char shadowed;
        namespace n { double shadowed[2]; constexpr int bytes = sizeof(shadowed); }""",
        "length == 3; again == 3; sizeof(ratio_of) == 8; sizeof(seed) == 8; n::bytes == 16",
    ),
    "deduced types": (
        """short helper() { return cudaDeviceSynchronize(); }
        struct A { auto count() { return helper(); } };
        struct B { auto count(); };
        auto B::count() { return 1.0; }
        constexpr int twice(int x) { return x < 0 ? helper() : 2 * x; }""",
        "sizeof(A().count()) == 2; has_count<B>::value; sizeof(char[twice(2)]) == 4",
    ),
    "beside absent types": (
        """struct Settings { cudaDeviceProp properties; };
        struct A {
            A(cudaMemcpyKind);
            A(Settings&, int);
            ~A();
            int count();
            virtual void copy(cudaMemcpyKind) {}
        };""",
        "has_count<A>::value; !is_default_constructible_v<A>; is_copy_constructible_v<A>;"
        "sizeof(A) == 8",
    ),
    "a copy constructor with an absent default": (
        "struct A { int v; A(const A&, cudaMemcpyKind = cudaMemcpyDefault); };",
        "!is_trivially_copy_constructible_v<A>; is_copy_constructible_v<A>; sizeof(A) == 4",
    ),
    "traits that absent types cannot change": (
        """struct A {
            explicit A(cudaMemcpyKind);
            A(cudaMemcpyKind, int);
            cudaMemcpyKind size();
            virtual void copy(cudaMemcpyKind);
        };""",
        "!is_convertible_v<int, A>; is_convertible_v<int, float>",
    ),
    "a condition in a return type": (
        """struct A {
            auto count() -> conditional_t<true ? 1 : 0, int, long> { return 1; }
            __device__ A() : v(7) {}
            int v;
        };""",
        "has_count<A>::value; A().v == 7",
    ),
    "concepts": (
        """template <class T> concept Counted = requires(T t) { t.count(); };
        struct A { int count() { return 1; } };
        template <class T> constexpr int f(T) requires requires(T t) { t.count(); } { return 1; }
        constexpr int f(...) { return 0; }""",
        "Counted<A>; !Counted<int>; f(A()) == 1",
    ),
}

# The same, where the answer lies in a declaration that the CPU device cannot compile.
BEYOND_THE_CPU = {
    "return type": ("struct A { cudaMemcpyKind count(); };", "has_count<A>::value"),
    "body": (
        "struct A { auto count() { return cudaDeviceSynchronize(); } };",
        "has_count<A>::value",
    ),
    "constructor": (
        "struct A { A(int, cudaMemcpyKind = cudaMemcpyDefault); };",
        "is_constructible_v<A, int>",
    ),
    "conversion": (
        "struct A { A(int, cudaMemcpyKind = cudaMemcpyDefault); };",
        "is_convertible_v<int, A>",
    ),
    "pure function": ("struct A { virtual void f(cudaMemcpyKind) = 0; };", "is_abstract_v<A>"),
    "abstract class": (
        "struct A { virtual void f(cudaMemcpyKind) = 0; };",
        "!is_default_constructible_v<A>",
    ),
    "two floats": (
        "struct A { A(float, float, cudaMemcpyKind = cudaMemcpyDefault); };",
        "is_constructible_v<A, float&, float&>",
    ),
    "default constructor": (
        "struct A { A(cudaMemcpyKind = cudaMemcpyDefault); };",
        "is_default_constructible_v<A>",
    ),
    "operator": ("struct A { cudaMemcpyKind operator()(int); };", "is_invocable_v<A, int>"),
}


@pytest.fixture(autouse=True)
def _nvcc(device):
    require_host_code(device)


def source_of(declarations, facts):
    stores = "".join(f"*out++ = ({fact});\n" for fact in facts.split(";"))
    return f"{HOST_CODE}{PRELUDE}{declarations}\n__global__ void k(int* out) {{\n{stores}}}"


def untrue(declarations, facts):
    options = ["--std=c++20"] * ("concept" in declarations)
    kernel = xr.Kernel(source_of(declarations, facts), "k", options=options)
    answers = launch(kernel, 1, 1, ints(facts.count(";") + 1))
    return [fact for fact, answer in zip(facts.split(";"), answers, strict=True) if not answer]


@pytest.mark.parametrize("case", FACTS)
def test_device_code_sees_the_hosts_declarations(case):
    assert untrue(*FACTS[case]) == []


@pytest.mark.parametrize("case", BEYOND_THE_CPU)
def test_a_question_that_cannot_be_answered_is_refused(device, case):
    if device.kind == "cpu":
        with pytest.raises(xr.CompileError, match="CPU device cannot compile"):
            untrue(*BEYOND_THE_CPU[case])
    else:
        assert untrue(*BEYOND_THE_CPU[case]) == []


@pytest.mark.parametrize("host_code", ["", HOST_CODE], ids=["kernels", "host_code"])
def test_an_argument_is_copied_by_no_constructor(host_code):
    source = """struct A {
        int v;
        __host__ __device__ A(const A& other) : v(other.v + 100) {}
    };
    __global__ void k(A a, int* out) { out[threadIdx.x] = a.v += threadIdx.x; }"""
    if host_code:
        source = source.replace("__host__ __device__", "~A() { v = 0; }")
    a = np.array((5,), [("v", "i4")])[()]
    assert launch(xr.Kernel(host_code + source, "k"), 1, 3, a, ints(3)).tolist() == [5, 6, 7]


def test_an_argument_may_have_a_constructor_that_the_cpu_cannot_compile():
    source = """struct A { int v, w; A(cudaMemcpyKind, int); };
    __global__ void k(A a, int* out) { *out = a.w; }"""
    a = np.array((5, 6), "i4, i4")[()]
    assert launch(xr.Kernel(HOST_CODE + source, "k"), 1, 1, a, ints(1)) == 6


def test_an_object_with_a_host_override_can_be_made():
    source = """struct Base { virtual int host(); __device__ virtual int get() { return 1; } };
    struct Derived : Base { int host(); __device__ int get() { return 2; } };
    __global__ void k(int* out) { Derived d; Base* volatile b = &d; *out = b->get(); }"""
    assert launch(xr.Kernel(HOST_CODE + source, "k"), 1, 1, ints(1)) == 2


@pytest.mark.parametrize(
    ("declarations", "value"),
    [
        ("static int hosts[2] = {1, 2};", "hosts[sizeof(hosts) / 8]"),
        ("__device__ int hosts(long) { return 1; } int hosts(int) { return 2; }", "hosts(1)"),
        ("struct hosts { int v; hosts() { v = rand(); } };", "hosts().v"),
    ],
    ids=["variable", "overload", "constructor"],
)
def test_device_code_cannot_use_what_it_sees(declarations, value):
    with pytest.raises(xr.CompileError, match="hosts"):
        xr.Kernel(f"{HOST_CODE}{declarations}\n__global__ void k(int* p) {{ *p = {value}; }}", "k")


def test_a_qualified_name_is_no_question_about_a_host_function():
    source = """namespace n { template <int N> __device__ int sum(int x) { return N + x; } }
    struct Tile { static constexpr int rows = 2; };
    __global__ void k(int* p) { *p = n::sum<Tile::rows>(1); }
    void sum(cudaMemcpyKind) {}
    int rows(cudaDeviceProp&) { return 0; }"""
    assert launch(xr.Kernel(HOST_CODE + source, "k"), 1, 1, ints(1)) == 3


def test_a_launcher_may_have_its_kernels_name():
    source = "__global__ void k(int* p) { *p = 3; }\nvoid k(int* p, int n) { k<<<1, n>>>(p); }"
    assert launch(xr.Kernel(HOST_CODE + source, "k"), 1, 1, ints(1)) == 3


def test_a_definition_keeps_the_qualifier_of_its_declaration():
    source = """namespace n { __device__ int f(const int* __restrict__, int by = 2); }
    __device__ int g(int first);
    int n::f(const int* x, int factor) { return *x * factor; }
    int g(int second) { return second + 1; }
    int g(float) { return cudaDeviceSynchronize(); }
    __global__ void k(int* p) { *p = g(3); *p = n::f(p); }"""
    assert launch(xr.Kernel(HOST_CODE + source, "k", options=["-w"]), 1, 1, ints(1)) == 8
