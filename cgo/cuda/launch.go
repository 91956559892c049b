package cuda

/*
#cgo noescape launch_grouped
#cgo nocallback launch_grouped
#include "call.h"

static int launch_grouped(Handle context, Handle stream, Handle function, LaunchConfig config, Grouping grouping,
                          unsigned char* args, const uint32_t* offsets, size_t count) {
  LaunchAttribute attributes[GROUPING_ATTRIBUTES];
  config.stream = stream, config.attributes = attributes;
  config.attribute_count = grouping_attributes(grouping, attributes);
  ARGUMENT_ADDRESSES(addresses, args, offsets, count);
  return GUARDED(context, CU(cuLaunchKernelEx)(&config, function, count ? addresses : NULL, NULL));
}

static Result active_clusters(Handle context, Handle function, LaunchConfig config, Grouping grouping) {
  LaunchAttribute attributes[GROUPING_ATTRIBUTES];
  config.attributes = attributes, config.attribute_count = grouping_attributes(grouping, attributes);
  int clusters = 0;
  int status = GUARDED(context, CU(cuOccupancyMaxActiveClusters)(&clusters, function, &config));
  return (Result){status, clusters};
}

static int allow_large_clusters(Handle context, Handle function) {
  return GUARDED(context, CU(cuFuncSetAttribute)(function, FUNCTION_NON_PORTABLE_CLUSTERS, 1));
}
*/
import "C"

import "unsafe"

// Grouping says which blocks of a launch run at the same time. The zero value is a plain launch.
type Grouping struct {
	Cluster     [3]uint8
	Cooperative bool
}

func (g Grouping) params() C.Grouping {
	return C.Grouping{
		cluster:     [3]C.uchar{C.uchar(g.Cluster[0]), C.uchar(g.Cluster[1]), C.uchar(g.Cluster[2])},
		cooperative: C._Bool(g.Cooperative),
	}
}

func launchConfig(grid, block *[3]uint32, sharedMemory uint32) C.LaunchConfig {
	config := C.LaunchConfig{shared_memory: C.unsigned(sharedMemory)}
	for axis := range grid {
		config.grid[axis], config.block[axis] = C.unsigned(grid[axis]), C.unsigned(block[axis])
	}
	return config
}

// LaunchGrouped is LaunchByAddress for a cooperative launch or one in clusters.
func (c Context) LaunchGrouped(s Stream, f Function, grid, block *[3]uint32, sharedMemory uint32, g Grouping, args []byte, offsets []uint32) Status {
	return Status(C.launch_grouped(C.Handle(c), C.Handle(s), C.Handle(f), launchConfig(grid, block, sharedMemory), g.params(),
		cBytes(args), (*C.uint32_t)(unsafe.SliceData(offsets)), C.size_t(len(offsets))))
}

// ActiveClusters returns how many clusters of f the device holds at once.
func (c Context) ActiveClusters(f Function, cluster [3]uint8, threads, sharedMemory int) (int, Status) {
	grid, block := [3]uint32{uint32(cluster[0]), uint32(cluster[1]), uint32(cluster[2])}, [3]uint32{uint32(threads), 1, 1}
	r := C.active_clusters(C.Handle(c), C.Handle(f), launchConfig(&grid, &block, uint32(sharedMemory)), Grouping{Cluster: cluster}.params())
	return int(r.value), Status(r.status)
}

// AllowLargeClusters lets f have more blocks in a cluster than the 8 that every GPU with clusters allows.
func (c Context) AllowLargeClusters(f Function) Status {
	return Status(C.allow_large_clusters(C.Handle(c), C.Handle(f)))
}

// What a kernel declares with __cluster_dims__. The extents of y and z follow that of x.
const (
	ClusterRequired FunctionAttribute = 10
	ClusterX        FunctionAttribute = 11
)
