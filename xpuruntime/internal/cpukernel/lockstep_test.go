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

func TestKeepingInStepLeavesOtherStatementsValid(t *testing.T) {
	const kernel = `
struct Queue {
	volatile int* v;
	static constexpr int size = sizeof(v[0]);
	void operator=(volatile int* v);
	template <class T = int> void push(volatile T* v);
};
constexpr int first(const int* v) { int copy = v[0]; return copy; }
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
	*out = get() * 1000 + *next * 100 + v[2] * 10 + v[3];
}`
	out := array[int32](t, 1)
	load(t, kernel, "k").run(t, "k", 1, 1, out)
	wantEach(t, out, func(int) int32 { return 4613 })
}
