package rewrite

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func rewritten(t *testing.T, code string, drop bool) string {
	t.Helper()
	result := Source("# 1 \"builtin/math.h\"\nfloat sqrtf(float), update;\n# 1 \"kernel.cu\"\n"+code, Settings{BuiltinDir: "builtin/", DropHostCode: drop})
	_, text, _ := strings.Cut(result.Code, "\"kernel.cu\"\n")
	if strings.Count(text, "\n") != strings.Count(code, "\n") {
		t.Errorf("lines have moved:\n%s", text)
	}
	return strings.Join(strings.Fields(text), " ")
}

func TestRewrites(t *testing.T) {
	for code, want := range map[string]string{
		`const char* s = "__shared__ asm", *r = R"x(" __device__)x";`: `const char* s = "__shared__ asm", *r = R"x(" __device__)x";`,
		"__device__ Pair<(1 > 0), int> f() {}":                        "inline Pair<(1 > 0), int> f() {}",
		"inline __host__ __device__ __forceinline__ int f() {}":       "inline int f() {}",
		"struct S { __device__ S operator+(S) {} };":                  "struct S { S operator+(S) {} };",
		"__device__ int (*f)(int) = g;":                               "__attribute__((used)) int (*f)(int) = g;",
		"extern __shared__ T\na[][4];":                                "static thread_local T (&a)[][4] = __xr::DynamicShared();",
		"void f(int* __restrict__ p) { asm(\"\"\n: \"=r\"(*p)); }":    "void f(int* p) { __threadfence_block() ; }",
		"void f() { while (x) {} }":                                   "void f() { while (x) {} }",
		"void f(volatile int* p) { while (*p) {} do {} while (0); }":  "void f(volatile int* p) { while (__xr::poll(), *p) {} do {} while (0); }",
		"void f(volatile int* p) { while (int x = *p) {} }":           "void f(volatile int* p) { while (int x = *p) {} }",
		"void f() { int s = gridDim.x; for (;; i += s) {} }":          "void f() { int s = gridDim.x; for (;; i += s, __xr::stride()) {} }",
	} {
		if got := rewritten(t, code, false); got != want {
			t.Errorf("%s\n got %s\nwant %s", code, got, want)
		}
	}
}

func TestMalformedCodePassesThrough(t *testing.T) {
	words := strings.Fields(`__global__ __device__ __shared__ extern __launch_bounds__ __noinline__ asm volatile for while
		if else template struct enum typedef using main virtual catch public : :: ~ <<< tex2D thrust "mov.b32" namespace operator alignas decltype static_cast gridDim threadIdx int s k ( ( ) ) [ ] { { } } ; ; , . = += < > & * " ' R" #`)
	random := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		code := []string{"", "__global__ void k(int s) {", "__global__ void k(int s) { for (int k ="}[random.IntN(3)]
		for range random.IntN(25) {
			code += " " + words[random.IntN(len(words))]
		}
		rewritten(t, code, random.IntN(2) == 0)
	}
}

// The rewriter sees code before any compiler has, so it meets every kind of mistake.
func FuzzSource(f *testing.F) {
	f.Add(`extern __shared__ T a[][4]; __device__ int (*f)(int) = g; void h() { asm volatile("" ::: "memory"); }`)
	f.Add(`__global__ void __launch_bounds__(64) k(volatile int* __restrict__ p) { while (*p) {} do {} while (0); }`)
	f.Add(`template <int N> __global__ void k(float* y, int n) {
		for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] = R"x(a)x"[0];
	}`)
	f.Fuzz(func(_ *testing.T, code string) {
		Source("# 1 \"kernel.cu\"\n"+code, Settings{BuiltinDir: "builtin/", DropHostCode: true})
	})
}
