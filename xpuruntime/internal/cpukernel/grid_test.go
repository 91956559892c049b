package cpukernel

import (
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

func TestAGridsBarrier(t *testing.T) {
	p := load(t, `#include <cooperative_groups.h>
	__global__ void rounds(int absent, int* count, int* seen) {
		auto grid = cooperative_groups::this_grid();
		if (blockIdx.x == absent || threadIdx.x == 0) return;
		for (int round = 0; round < 3; round++) {
			atomicAdd(count, 1);
			grid.sync();
			if (threadIdx.x == 1) seen[blockIdx.x] += *count;
			grid.sync();
		}
	}`, "rounds")
	const blocks = 100
	run := func(absent int32, cooperative bool) ([]int32, error) {
		seen := array[int32](t, blocks)
		launch := p.launch("rounds", blocks, 41, absent, array[int32](t, 1), seen)
		launch.Cooperative = cooperative
		return seen, Run(launch)
	}
	seen, err := run(-1, true)
	if err != nil {
		t.Fatal(err)
	}
	wantEach(t, seen, func(int) int32 { return (1 + 2 + 3) * blocks * 40 })
	_, err = run(7, true)
	wantError(t, err, fault.Device, "another block has returned")
	_, err = run(-1, false)
	wantError(t, err, fault.Device, "not cooperative")
}
