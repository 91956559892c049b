package cpukernel

import (
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

const kernels = `
#include <cooperative_groups.h>
#define GLOBAL (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void sums(int* out) {
	__shared__ int warps[32];
	int sum = GLOBAL;
	for (int apart = 16; apart; apart /= 2) sum += __shfl_down_sync(~0u, sum, apart);
	if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
	__syncthreads();
	if (threadIdx.x) return;
	for (int i = 1; i < (blockDim.x + 31) / 32; i++) sum += warps[i];
	out[blockIdx.x] = sum;
}
__global__ void hold(volatile int* flags) { flags[1] = 1; while (!flags[0]) {} }
__global__ void grid_barrier(int* arrived, int* out) {
	if (threadIdx.x == 0) {
		atomicAdd(arrived, 1);
		while (atomicAdd(arrived, 0) < gridDim.x) {}
	}
	__syncthreads();
	out[GLOBAL] = *arrived;
}
__global__ void warps_wait_in_step(volatile int* flag) {
	if (threadIdx.x == 64) *flag = 1;
	if (threadIdx.x < 32) while (!__any_sync(~0u, *flag)) {}
}
__global__ void waits_for_a_branch(volatile int* flag) {
	if (threadIdx.x == 0) *flag = __activemask();
	if (threadIdx.x == 32) while (!*flag) {}
}
__global__ void around_2_to_the_31(unsigned* out) {
	unsigned offset = GLOBAL - 0x7ffffffe;
	if (offset < 4) out[offset] = threadIdx.x;
}
__device__ int recurse(volatile int* p) { volatile int here = *p; return here < 0 ? 0 : recurse(&here) + here; }
__global__ void faulty(int how, int* p, int* nowhere) {
	__syncthreads();
	bool chosen = blockIdx.x == 5 && threadIdx.x == 40;
	if (how == 0) assert(!chosen);
	if (how == 1 && chosen) __trap();
	if (how == 2 && chosen) *nowhere = 1;
	if (how == 3) chosen ? __syncwarp() : __syncthreads();
	if (how == 4 && chosen) p[1] = how / p[0];
	if (how == 5 && chosen) p[1] = recurse(p);
	if (how == 6) cooperative_groups::this_grid().sync();
	if (how == 7) { if (chosen) __trap(); while (!*(volatile int*)p) {} }
}`

func loadKernels(t *testing.T) program {
	return load(t, kernels, "sums hold grid_barrier warps_wait_in_step waits_for_a_branch around_2_to_the_31 faulty")
}

func checkSums(t *testing.T, p program, grid, block int) {
	out := array[int32](t, grid)
	if err := Run(p.launch("sums", uint32(grid), uint32(block), out)); err != nil {
		t.Error(err)
	}
	for b, got := range out {
		if want := int32(b*block*block + block*(block-1)/2); got != want {
			t.Errorf("block %d of %d threads sums to %d, want %d", b, block, got, want)
			return
		}
	}
}

func TestManyLaunchesAtOnceUnderTheCollectorAndSignals(t *testing.T) {
	p := loadKernels(t)
	profile, err := os.Create(t.TempDir() + "/profile")
	if err != nil {
		t.Fatal(err)
	}
	defer profile.Close()
	if pprof.StartCPUProfile(profile) == nil {
		defer pprof.StopCPUProfile()
	}
	var group sync.WaitGroup
	for _, block := range []int{1, 31, 32, 33, 100, 256, 1000, 1024} {
		group.Go(func() {
			for grid := 1; grid < 60; grid += 3 {
				checkSums(t, p, grid, block)
				runtime.GC()
			}
		})
	}
	group.Wait()
}

func TestALongKernelDoesNotStopAnother(t *testing.T) {
	p := loadKernels(t)
	flags := array[int32](t, 2)
	held := make(chan error)
	go func() { held <- Run(p.launch("hold", uint32(2*Workers()), 4, flags)) }()
	for atomic.LoadInt32(&flags[1]) == 0 {
		runtime.Gosched()
	}
	checkSums(t, p, 100, 64)
	atomic.StoreInt32(&flags[0], 1)
	if err := <-held; err != nil {
		t.Fatal(err)
	}
}

func TestThreadsThatWaitForOthers(t *testing.T) {
	p := loadKernels(t)
	blocks := Workers() + 10
	out := array[int32](t, blocks*8)
	p.run(t, "grid_barrier", uint32(blocks), 8, array[int32](t, 1), out)
	wantEach(t, out, func(int) int32 { return int32(blocks) })

	p.run(t, "warps_wait_in_step", 1, 96, array[int32](t, 1))
	p.run(t, "waits_for_a_branch", 1, 64, array[int32](t, 1))
}

func TestABlockMayStraddleTheLargestInt(t *testing.T) {
	out := array[uint32](t, 4)
	loadKernels(t).run(t, "around_2_to_the_31", 1<<31/1000+1, 1000, out)
	wantEach(t, out, func(i int) uint32 { return uint32(1<<31-2+i) % 1000 })
}

func TestFaultsAreErrorsAndLeaveTheRuntimeSound(t *testing.T) {
	p := loadKernels(t)
	for how, want := range []struct {
		code int
		text string
	}{
		{710, "block: [5,0,0], thread: [40,0,0] Assertion `!chosen` failed."},
		{719, "trapped in block: [5,0,0]"},
		{700, "address 0x0"},
		{719, "thread 40 of a block waits in a warp operation"},
		{719, "divided an integer by zero"},
		{700, "address"},
		{719, "trapped"},
		{719, "trapped in block: [5,0,0]"},
	} {
		err := Run(p.launch("faulty", 8, 64, how, array[int32](t, 2), uint64(0)))
		wantError(t, err, fault.Device, "faulty", want.text)
		if e, _ := errors.AsType[*fault.Error](err); e.Code != want.code || !e.Sticky {
			t.Errorf("fault %d is %+v, want a sticky %d", how, e, want.code)
		}
		checkSums(t, p, 8, 128)
	}
}

func TestGoStillGetsItsOwnFaults(t *testing.T) {
	checkSums(t, loadKernels(t), 1, 1)
	defer func() {
		if _, ok := recover().(runtime.Error); !ok {
			t.Error("a nil dereference did not panic")
		}
	}()
	atomic.AddInt32(nil, 1)
}

func TestRunRefusesWhatDoesNotFit(t *testing.T) {
	p := loadKernels(t)
	for _, spoil := range []func(*driver.Launch){
		func(l *driver.Launch) { l.Block = [3]uint32{1 << 16, 1 << 16, 1} },
		func(l *driver.Launch) { l.Grid[1] = 0 },
		func(l *driver.Launch) { l.SharedMemory = MaxSharedMemory },
		func(l *driver.Launch) { l.Args = nil },
		func(l *driver.Launch) { l.Function = nil },
	} {
		launch := p.launch("sums", 1, 1, uint64(0))
		spoil(launch)
		wantError(t, Run(launch), fault.Value)
	}
}

func TestRunDoesNotAllocate(t *testing.T) {
	launch := loadKernels(t).launch("sums", 4, 32, array[int32](t, 4))
	if allocations := testing.AllocsPerRun(100, func() { _ = Run(launch) }); allocations != 0 {
		t.Errorf("%v allocations a launch", allocations)
	}
}
