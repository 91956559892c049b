package cuda

import (
	"slices"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

const clusterMajor = 9 // the first compute capability with clusters

func groupingOf(l *driver.Launch) cu.Grouping {
	return cu.Grouping{Cluster: l.Cluster, Cooperative: l.Cooperative}
}

func (f *function) SynchronizesGrid() bool { return f.traits.SynchronizesGrid }

func (f *function) MaxCooperativeBlocks(threads, sharedMemory int) int {
	blocks, _ := f.Occupancy(threads, sharedMemory) // 0 on a device that has failed
	return blocks * f.module.device.info.Processors
}

func (f *function) DeclaredCluster() (size [3]uint8, required bool) {
	d := f.module.device
	if d.info.Major < clusterMajor {
		return size, false
	}
	if must, _ := d.context().FunctionAttribute(f.handle, cu.ClusterRequired); must == 0 {
		return size, false
	}
	for axis := range size {
		extent, _ := d.context().FunctionAttribute(f.handle, cu.ClusterX+cu.FunctionAttribute(axis))
		size[axis] = uint8(min(extent, 255))
	}
	return size, true
}

func (f *function) ResidentClusters(size [3]uint8, threads, sharedMemory int) (clusters int, err error) {
	d, status := f.module.device, cu.OK
	if d.info.Major < clusterMajor {
		return 0, nil
	}
	if int(size[0])*int(size[1])*int(size[2]) > driver.PortableCluster {
		status = d.context().AllowLargeClusters(f.handle)
	}
	if status == cu.OK {
		clusters, status = d.context().ActiveClusters(f.handle, size, threads, sharedMemory)
	}
	if status == cu.InvalidClusterSize || status == cu.InvalidValue {
		return 0, nil
	}
	return clusters, check(status, "counting the clusters that fit")
}

// buildError explains the refusal that depends on how the GPU is shared.
func buildError(status cu.Status, nodes []driver.Node) error {
	err := statusError(status, "building a graph")
	if status == cu.NotSupported && slices.ContainsFunc(nodes, func(n driver.Node) bool { return anyCooperative(n.Body) }) {
		err.Message += "; under MPS a conditional's body takes no cooperative launch, so move it out of the body"
	}
	return err
}

func anyCooperative(nodes []driver.Node) bool {
	return slices.ContainsFunc(nodes, func(n driver.Node) bool { return n.Launch.Cooperative || anyCooperative(n.Body) })
}
