package cpukernel

import (
	"fmt"
	"testing"
)

func TestAWarpMovesInStepOverVolatileSharedMemory(t *testing.T) {
	const kernel = `
typedef volatile int vint;
using pointer = volatile int*;
__global__ void sum(int* out) {
	__shared__ int s[64];
	int t = threadIdx.x, mine = t;
	s[t] = t;
	__syncthreads();
	if (t < 32) {
		%s;
		for (int d = 32; d; d /= 2) %s
	}
	if (t == 0) *out = s[0];
}`
	for name, c := range map[string]struct{ declaration, turn string }{
		"indexed":        {"volatile int* v = s", "v[t] += v[t + d];"},
		"chained":        {"volatile int* v = s", "v[t] = mine = mine + v[t + d];"},
		"in a register":  {"volatile int* v = s", "{ mine += v[t + d]; v[t] = mine; }"},
		"in a new local": {"volatile int* v = s", "{ const int other = v[t + d]; v[t] += other; }"},
		"own element":    {"volatile int* v = s + t", "*v += v[d];"},
		"arithmetic":     {"volatile int* v = s", "*(v + t) += *(v + t + d);"},
		"typedef":        {"vint* v = s", "v[t] += v[t + d];"},
		"alias":          {"pointer v = s", "v[t] += v[t + d];"},
		"auto":           {"auto v = (volatile int*)s", "v[t] += v[t + d];"},
		"cast":           {"", "((volatile int*)s)[t] += ((volatile int*)s)[t + d];"},
		"cast element":   {"", "*(volatile int*)&s[t] += *(volatile int*)&s[t + d];"},
		"named cast":     {"", "const_cast<vint*>(s)[t] += const_cast<vint*>(s)[t + d];"},
	} {
		t.Run(name, func(t *testing.T) {
			out := array[int32](t, 1)
			load(t, fmt.Sprintf(kernel, c.declaration, c.turn), "sum").run(t, "sum", 1, 64, out)
			wantEach(t, out, func(int) int32 { return 63 * 64 / 2 })
		})
	}
}

// runEach builds one module with a kernel for each name and body, and checks each one's results in blocks of 64.
func runEach(t *testing.T, source, kernel string, bodies map[string]string, blocks uint32, results int, want func(int) int32) {
	names := ""
	for name, body := range bodies {
		names += " " + name
		source += fmt.Sprintf(kernel, name, body)
	}
	p := load(t, source, names)
	for name := range bodies {
		t.Run(name, func(t *testing.T) {
			out := array[int32](t, results)
			p.run(t, name, blocks, 64, out)
			wantEach(t, out, want)
		})
	}
}

// Each kernel leaves in s the inclusive scan of ones, which a lane that runs ahead or behind gets wrong.
func TestLanesThatPartMeetAgain(t *testing.T) {
	const helpers = `
#include <cuda_fp16.h>
#define BOTH(a, b) (a, b)
#define SCAN for (int d = 1; d < 32; d *= 2)
struct Cell { volatile int n; };
struct Pair {
	int n;
	__device__ void operator+=(const volatile Pair& other) volatile { n += other.n; }
};
struct Scanner {
	volatile int* cells;
	__device__ void add(int t, int d);
};
__device__ void Scanner::add(int t, int d) { if (t < d) return; cells[t] += cells[t - d]; }
__device__ int later(volatile int* p, int t, int d);
__device__ void add(volatile int* p, int t, int d) { p[t] += later(p, t, d); }
__device__ int later(volatile int* p, int t, int d) { if (t < d) return 0; return p[t - d]; }
__device__ void recurse(volatile int* p, int t, int d) { if (d > 1) recurse(p, t, d / 2); if (t >= d) p[t] += p[t - d]; }
__device__ void increase(int* p, int n) { *p += n; }
__device__ volatile int& element(int* p, int t) { return p[t]; }
template <class P> __device__ void deduced(P p, int t) { SCAN if (t >= d) p[t] += p[t - d]; }
template <class T> __device__ void add_to(T& a, T& b) { a += b; }
template <class F> __device__ void repeat(int times, F f) { for (int i = 0; i < times; i++) f(i); }
`
	bodies := map[string]string{
		"uneven_loop":   "v[t] = 0; for (int i = 0; i < 3 * t; i++) v[t] = i; v[t] = 1; SCAN if (t >= d) v[t] += v[t - d];",
		"long_while":    "int i = 0; while (i < 1000 * t) i++; v[t] = 1 + i - 1000 * t; SCAN if (t >= d) v[t] += v[t - d];",
		"while_loop":    "int d = 1; while (d <= t) { v[t] += v[t - d]; d *= 2; }",
		"continues":     "SCAN { if (t < d) continue; v[t] += v[t - d]; }",
		"returns":       "SCAN { if (t < d) return; v[t] += v[t - d]; }",
		"increment":     "for (int d = 1; d <= t; v[t] += v[t - d], d *= 2) {}",
		"jumps":         "int d = 1; again: if (t < d) goto next; v[t] += v[t - d]; next: if ((d *= 2) < 32) goto again;",
		"switches":      "SCAN switch (t < d ? 0 : 1 + t % 2) { case 0: v[t] += 0; break; case 1: v[t] += 0; default: v[t] += v[t - d]; }",
		"commas":        "v[32 + t] = 1, v[t] = 0, BOTH(v[32 + t] += v[31 + t], v[32 + t] += v[30 + t]); for (int d = 4; d < 32; d *= 2) v[32 + t] += v[32 + t - d]; v[t] = v[32 + t];",
		"references":    "volatile int& mine = s[t]; SCAN { volatile int& other = s[t < d ? 32 : t - d]; mine += other; }",
		"auto_names":    "auto p = v + t; auto& mine = *p; SCAN if (t >= d) mine += p[-d];",
		"members":       "Cell* c = (Cell*)s; SCAN if (t >= d) c[t].n += c[t - d].n;",
		"operators":     "volatile Pair* p = (Pair*)s; SCAN if (t >= d) p[t] += p[t - d];",
		"halves":        "volatile __half* h = (__half*)(s + 32); h[t] = __half_raw{(unsigned short)(t + 2)}; if (t) h[t] = h[t - 1]; v[t] = __half_raw(h[t]).x - !t;",
		"method":        "Scanner scanner = {s}; SCAN scanner.add(t, d);",
		"calls":         "SCAN add(s, t, d);",
		"recursion":     "recurse(s, t, 16);",
		"returned":      "SCAN if (t >= d) element(s, t) += element(s, t - d);",
		"templates":     "deduced(v, t);",
		"template_refs": "SCAN if (t >= d) add_to(v[t], v[t - d]);",
		"lambda":        "auto turn = [&](int d) { if (t >= d) v[t] += v[t - d]; }; SCAN turn(d);",
		"callback":      "repeat(5, [&](int i) { if (t >= 1 << i) v[t] += v[t - (1 << i)]; });",
		"condition":     "if (t) v[t] = 0; while (int missing = !v[t]) if (v[t - 1]) v[t] = v[t - 1] + missing;",
		"scalar":        "__shared__ volatile int total; total = 0; for (int i = 0; i < 32; i++) if (i == 31 - t) v[31 - t] = ++total;",
		"reading_loop":  "int n = 1; for (int i = 0; i < 100 * t; i++) if (v[i % 32] == 1) n++; v[t] = n / 100 + 1;",
		"atomics":       "SCAN { int x = v[t < d ? 32 : t - d]; x = atomicAdd(s + t, x); }",
		"plain_call":    "SCAN { int x = v[t < d ? 32 : t - d]; increase(s + t, x); }",
		"plain_name":    "int& own = s[t]; SCAN { int x = v[t < d ? 32 : t - d]; own += x; }",
		"tagged":        "unsigned n; v[32] = 0; do { n = v[32] & 255; n = t << 8 | n + 1; v[32] = n; } while (v[32] != n); v[(n & 255) - 1] = n & 255;",
	}
	const kernel = `
__global__ void %s(int* out) {
	__shared__ int all[2][64];
	int t = threadIdx.x %% 32, *s = all[threadIdx.x / 32];
	volatile int* v = s;
	s[t] = 1, s[32 + t] = 0;
	%s
	__syncthreads();
	if (t == 31) for (int i = 0; i < 32; i++) out[threadIdx.x - 31 + i] = s[i];
}`
	runEach(t, helpers, kernel, bodies, 1, 64, func(i int) int32 { return int32(i%32 + 1) })
}

func TestLanesThatSpinLetTheRestOfTheirWarpGoOn(t *testing.T) {
	bodies := map[string]string{
		"lock":      "while (atomicCAS(s + 1, 0, 1)) {} v[0] += 1; atomicExch(s + 1, 0);",
		"relay":     "while (v[0] != 63 - t) {} v[0] = 64 - t;",
		"no_poll":   "if (t < 32) { for (int seen = -1; seen != 31 - t;) seen = v[0]; v[0] = t ? 32 - t : 64; }",
		"jumps":     "if (t < 32) { again: if (v[0] != 31 - t) goto again; v[0] = t ? 32 - t : 64; }",
		"votes":     "if (t / 16 == 1) { for (int done = 0; !done;) done = __any_sync(0xffff0000, flag); } if (t == 0) v[0] = 64, flag = 1;",
		"in_a_call": "wait_for(s, 63 - t); v[0] = 64 - t;",
	}
	const helpers = "__device__ volatile int flag;\n__device__ void wait_for(volatile int* p, int n) { while (*p != n) {} }"
	const kernel = `
__global__ void %s(int* out) {
	__shared__ int s[2];
	volatile int* v = s;
	int t = threadIdx.x;
	s[0] = s[1] = 0;
	__syncthreads();
	%s
	__syncthreads();
	out[blockIdx.x] = s[0];
}`
	runEach(t, helpers, kernel, bodies, 4, 4, func(int) int32 { return 64 })
}

func TestALoopThatReadsVolatileMemoryKeepsAllLanesActive(t *testing.T) {
	const kernel = `
#include <cooperative_groups.h>
__device__ int active() { return %s; }
__global__ void k(int* out) {
	__shared__ volatile int one[32];
	int total = 0;
	one[threadIdx.x] = 1;
	for (int i = 0; i < 1000; i++) total += one[i %% 32] * active();
	out[threadIdx.x] = total;
}`
	for _, count := range []string{"__popc(__activemask())", "cooperative_groups::coalesced_threads().size()"} {
		out := array[int32](t, 32)
		load(t, fmt.Sprintf(kernel, count), "k").run(t, "k", 1, 32, out)
		wantEach(t, out, func(int) int32 { return 32000 })
	}
}

func TestKeepingInStepLeavesOtherStatementsValid(t *testing.T) {
	const kernel = `
struct Queue {
	volatile int* v;
	static constexpr int size = sizeof(v[0]);
	void operator=(volatile int* v);
	template <class T = int> void push(volatile T* v);
};
constexpr int first(const int* v) { int copy = v[0]; return copy; }
constexpr int second(const volatile int* v, int n) { for (int i = 0; i < n; i++) if (!v) n--; return n; }
template <int A, int B> constexpr int sum(int n) { return A + B + n; }
template <int... I> __device__ void fold(volatile int* v) { ((v[I] = v[I]), ...); }
struct Bits {
	int low : 4;
	constexpr Bits(volatile int* v) : low{1} { if (v) low = *v; }
	Bits(const Bits&) = delete;
	__device__ void operator=(const volatile Bits& other) volatile { low = other.low; }
};
auto outside = [](volatile int* v) { v[0] = v[0]; };
__device__ void forms(volatile int* v, volatile Bits* bits) {
	constexpr auto twice = [](volatile int* v) { return v ? *v : 2; };
	static_assert(second(nullptr, 4) == twice(nullptr) && Bits(nullptr).low == 1);
	struct Local { volatile int* v; __device__ void same() { v[0] = v[0]; } } local{v};
	volatile int &a = v[0], &b = v[1], (&row)[1] = *(volatile int(*)[1])v;
	volatile int &low = a < b ? a : b, &high = a > b ? a : b;
	low = low, high = high;
	local.same(), fold<0, 1>(v), bits[0] = bits[0];
	a = sum<1, -1>(a), b = ({ int copy = b; v[1] = copy; }), row[0] = {a};
	if constexpr (sizeof(v[0]) == 4) a = a; else b = 0;
	if (int n = a; n < 0) goto next; else if (b < 0) do a = 0; while (b); else for (int* p = 0; p;) a = 0;
next:
	switch (a) { case 1 ? 7 : 8: a = a; [[fallthrough]]; case 9: { b = b; } default:; }
	int* volatile none[2];
	a ? none[0] = 0 : none[1] = NULL;
	asm volatile("mov.b32 %0, %1;" : "=r"(v[0]) : "r"(v[0]));
	return (void)(a = a);
}
__global__ void k(int* out) {
	__shared__ int s[4];
	__shared__ int* volatile slots[2];
	volatile int* v = s;
	volatile int local[2] = {1, 2}, scalar = 3;
	constexpr int table[] = {4}, four = first(table);
	constexpr int bytes = sizeof(v[0]);
	using Item = decltype(v[0]);
	slots[0] = 0;
	for (v[0] = 0; v[0] < 2; v[0] += 1) v[1] = local[1];
	for (int i = 0; int more = v[0] - i; i++) v[2] = more;
	Item same = v[3];
	same = scalar;
	switch (v[0]) { case 2: v[0] = v[1] ? four : bytes; break; default: v[0] = -1; }
	auto get = [&] { return v[0]; };
	volatile int* next = &v[1];
	do v[1] += Queue::size; while (0);
	forms(v, (Bits*)s);
	*out = get() * 1000 + *next * 100 + v[2] * 10 + v[3];
}`
	out := array[int32](t, 1)
	load(t, kernel, "k").run(t, "k", 1, 1, out)
	wantEach(t, out, func(int) int32 { return 4613 })
}
