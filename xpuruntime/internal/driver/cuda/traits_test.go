package cuda

import (
	"fmt"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/toolkit"
)

const gridSource = `
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__device__ __noinline__ void meet() { cg::this_grid().sync(); }
__global__ void direct(int* x) { x[0] = 1; cg::this_grid().sync(); x[1] = 2; }
__global__ void rank(int* x) { x[cg::this_grid().thread_rank()] = cg::this_grid().size(); }
__global__ void called(int* x) { x[0] = 1; meet(); }
__global__ void valid(int* x) { x[0] = cg::this_grid().is_valid(); }
__global__ void block(int* x) { cg::this_thread_block().sync(); if (atomicAdd(x, 1) < 0) __trap(); }
`

const tensorSource = `
#include <cuda.h>
__device__ __noinline__ void put(const CUtensorMap* map) {
    asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%1];" ::"l"(map), "r"(0));
}
__global__ void loads(const __grid_constant__ CUtensorMap map) {
    asm volatile("cp.async.bulk.prefetch.tensor.1d.L2.global [%0, {%1}];"
        "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%0, {%1}], [%1];" ::"l"(&map), "r"(0));
}
__global__ void stores(const __grid_constant__ CUtensorMap map) { put(&map); }
__global__ void reduces(const __grid_constant__ CUtensorMap map) {
    asm volatile("cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%0, {%1}], [%1];" ::"l"(&map), "r"(0));
}
`

func buildFor(t *testing.T, architecture int, source driver.Source) *toolkit.Binary {
	t.Helper()
	compiler, err := toolkit.Find(toolkit.Target{DriverMajor: 13, Architecture: architecture})
	if err == nil {
		_, err = compiler.DescribeHeaders()
	}
	if err != nil {
		t.Skip(err)
	}
	binary, err := compiler.Build(t.Context(), source)
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

func TestGridBarriersAreFoundInPTXAndInCubins(t *testing.T) {
	names := []string{"direct", "called", "rank", "valid", "block"}
	for _, architecture := range []int{75, 86, 90, 100, 120} {
		for _, options := range [][]string{nil, {"-G"}, {"-rdc=true"}} {
			t.Run(fmt.Sprint(architecture, options), func(t *testing.T) {
				binary := buildFor(t, architecture, driver.Source{Code: gridSource, Names: names, Options: options})
				for form, code := range map[string][]byte{"PTX": binary.PTX, "cubin": binary.Code} {
					found, err := inspect(code)
					if err != nil {
						t.Fatal(err)
					}
					for i, symbol := range binary.Symbols {
						if got := found.functions.Kernel(symbol).SynchronizesGrid; got != (i < 2) {
							t.Errorf("in the %s, %s synchronizes its grid: %t", form, names[i], got)
						}
					}
				}
			})
		}
	}
}

func TestOnlyPTXShowsThatAKernelStoresNoTensor(t *testing.T) {
	names := []string{"loads", "stores", "reduces"}
	binary := buildFor(t, 90, driver.Source{Code: tensorSource, Names: names})
	text, _ := inspect(binary.PTX)
	cubin, _ := inspect(binary.Code)
	for i, symbol := range binary.Symbols {
		if text.functions.Kernel(symbol).StoresTensors != (i > 0) || !cubin.functions.Kernel(symbol).StoresTensors {
			t.Errorf("%s has %+v in PTX and %+v in a cubin", names[i], text.functions.Kernel(symbol), cubin.functions.Kernel(symbol))
		}
	}
}

func TestTheDeviceRuntimeIsNoGridBarrier(t *testing.T) {
	binary := buildFor(t, 90, driver.Source{Names: []string{"parent"}, Code: `
__global__ void child(int* x) { atomicAdd(x, 1); }
__global__ void parent(int* x) { child<<<1, 1>>>(x); }`})
	if found, err := inspect(binary.Code); err != nil || found.functions.Kernel(binary.Symbols[0]).SynchronizesGrid {
		t.Errorf("a launch from a kernel counts as a barrier, or %v", err)
	}
}
