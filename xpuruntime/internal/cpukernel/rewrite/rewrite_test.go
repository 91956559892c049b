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
		"extern __shared__ T\na[][4];":                                "static thread_local __attribute__((unused)) T (&a)[][4] = __xr::DynamicShared();",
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

func TestOnlyWhatDeviceCodeNamesStays(t *testing.T) {
	const kernel = " __global__ void k() { a; }"
	for code, want := range map[string]string{
		"int a; void b(Unknown) {} const int b = 1;":                        "",
		"void a(int) { Unknown u; } void a(at::Tensor) {}":                  "void a(int) ;",
		"const int b = 1, c = 2; const dim3 a(b, b);":                       "const int b = 1, c = 2; const dim3 a(b, b);",
		"int count(); const int a = count();":                               "",
		"enum { z = 1, a }; typedef struct { int b; } c;":                   "enum { z = 1, a };",
		"typedef int (*a)(int); typedef int (*b)(int);":                     "typedef int (*a)(int);",
		"namespace n { struct b {}; struct c {}; using a = b; }":            "namespace n { struct b {}; using a = b; }",
		"struct a { a(int x) : v{x} {} ~a(); public: int v; };":             "struct a { a(int x) ; ~a(); public: int v; };",
		"struct a { virtual int f() { g(); } virtual int h() = 0; };":       "struct a { virtual int f() { __builtin_trap(); }; virtual int h() = 0; };",
		"template <int I, If<I < N> = 0> void f() {} struct a {};":          "struct a {};",
		"struct b {}; __device__ b operator-(b); __device__ int f(int);":    "int f(int);",
		"using namespace std; using namespace thrust; static_assert(true);": "using namespace std; static_assert(true);",
	} {
		got, _, _ := strings.Cut(rewritten(t, code+kernel, true), "inline __attribute__")
		if strings.TrimSpace(got) != want {
			t.Errorf("%s\n got %s\nwant %s", code, got, want)
		}
	}
}

func TestMalformedCodePassesThrough(t *testing.T) {
	words := strings.Fields(`__global__ __device__ __shared__ extern __launch_bounds__ __noinline__ asm volatile for while
		if else template struct enum typedef using main virtual catch public : :: ~ <<< tex2D thrust "mov.b32" namespace operator alignas sizeof requires auto constexpr friend try decltype static_cast gridDim threadIdx int s k ( ( ) ) [ ] { { } } ; ; , . = += < > & * " ' R" #`)
	random := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		code := []string{"", "__global__ void k(int s) {", "__global__ void k(int s) { for (int k ="}[random.IntN(3)]
		for range random.IntN(25) {
			code += " " + words[random.IntN(len(words))]
		}
		rewritten(t, code, random.IntN(2) == 0)
	}
}

func TestMalformedStatementsWithVolatileMemoryPassThrough(t *testing.T) {
	words := strings.Fields(`v v[0] v[0] volatile auto T f case default goto do if else for while switch try catch struct return
		constexpr operator ; ; ; , : ? = += < > & * ( ( ( [ { {`)
	random := rand.New(rand.NewPCG(1, 2))
	var soup func(depth int) string
	soup = func(depth int) (code string) {
		for range random.IntN(2 * depth) {
			word := words[random.IntN(len(words))]
			if code += " " + word; strings.Contains("([{", word) {
				code += soup(max(depth-1, 1)) + map[string]string{"(": ")", "[": "]", "{": "}"}[word]
			}
		}
		return code
	}
	for range 10000 {
		rewritten(t, "__shared__ volatile int v[1]; template <class T> __device__ void f(T& p) {"+soup(5)+"}"+soup(2), false)
	}
}

func TestCodeThatReachesNoVolatileMemoryTakesNoStep(t *testing.T) {
	const code = `struct S { volatile int x; };
		template <class T> __device__ T larger(const T& a, T b) { return a < b ? b : a; }
		__device__ void sum(volatile int* s);
		__global__ void old(volatile int* s) { larger(s[0], s[1]); }
		__global__ void k() { __shared__ int s[1]; volatile int sum = threadIdx.x; int x = sum; s[0] += larger(s[x], x); }`
	if got := rewritten(t, code, false); strings.Count(got, "__xr::step") != 1 {
		t.Error(got)
	}
}

func TestNoStepFollowsAFallthroughAttribute(t *testing.T) {
	const code = `__shared__ volatile int v[1];
		__global__ void k(int n) { switch (n) { case 0: { v[0] = 1; [[fallthrough]]; } case 1: v[0] = 2; } }`
	if got := rewritten(t, code, false); !strings.Contains(got, "[[fallthrough]]; } case 1: __xr::step") {
		t.Error(got)
	}
}

func TestALoopThatOnlyTestsAVolatileFlagSeldomTakesAStep(t *testing.T) {
	const code = `__shared__ volatile int stop;
		__global__ void k(int* out) { for (int i = 0; i < 9; i++) { if (stop) break; out[i] += i; } }`
	if got := rewritten(t, code, false); strings.Count(got, "__xr::step(") != 1 || !strings.Contains(got, "step_seldom") {
		t.Error(got)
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
