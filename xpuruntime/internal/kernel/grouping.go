package kernel

import (
	"cmp"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// grouping is what a function asks of its launches: which of its blocks must run at the same time.
type grouping struct {
	synchronizes bool
	needsCluster bool
	cluster      Dim3 // as declared, or zero

	last atomic.Pointer[residency] // spares a run of like launches the question to the driver
}

// residency is how many blocks of one shape the device holds at once.
type residency struct {
	shape  blockShape
	blocks int
}

type blockShape struct {
	threads, sharedMemory int
	cluster               [3]uint8
}

func groupingOf(raw driver.Function) *grouping {
	g := &grouping{}
	if f, ok := raw.(driver.Cooperator); ok {
		g.synchronizes = f.SynchronizesGrid()
	}
	if f, ok := raw.(driver.Clusterer); ok {
		size, required := f.DeclaredCluster()
		g.cluster, g.needsCluster = Dim3{int(size[0]), int(size[1]), int(size[2])}, required
	}
	return g
}

func (d Dim3) volume() uint64 { return uint64(d.X) * uint64(d.Y) * uint64(d.Z) }

// maxCluster is the most blocks that any device allows in a cluster.
const maxCluster = 16

var (
	notCooperative = fault.Spell("set Cooperative to false", "pass cooperative=False")
	clusterOption  = fault.Spell("Cluster", "cluster=")
)

// group checks a launch that is cooperative or has clusters, and makes the call so. Such a launch
// overlaps with no other, since its blocks need room all at once.
//
//go:noinline
func (w *Call) group(f *function, c *Config, d *queue.Device) error {
	cooperative := f.grouping.synchronizes
	if c.Cooperative != nil {
		cooperative = *c.Cooperative
	}
	cluster, err := f.grouping.clusterFor(c)
	if err != nil || !cooperative && cluster == [3]uint8{} {
		return err
	}
	w.Overlap, w.Launch.Cooperative, w.Launch.Cluster = nil, cooperative, cluster
	shape := blockShape{int(c.Block.volume()), c.SharedMemory, cluster}
	blocks, err := f.resident(shape)
	switch {
	case err != nil:
		return d.Note(err)
	case blocks == 0 && cluster != [3]uint8{}:
		return fault.New(fault.Value, "%s cannot run a cluster of %s blocks of %d threads and %d bytes of dynamic shared memory; "+
			"clusters need compute capability 9.0, and those of more than %d blocks may not fit",
			d, Dim3{int(cluster[0]), int(cluster[1]), int(cluster[2])}, shape.threads, shape.sharedMemory, driver.PortableCluster)
	case cooperative && c.Grid.volume() > uint64(blocks):
		remedy := "use a smaller grid and loop over the data"
		if c.Cooperative == nil {
			remedy += ", or " + notCooperative + " if this launch never synchronizes its grid"
		}
		return fault.New(fault.Value, "a cooperative launch has all its blocks resident at once, and %s holds at most %d blocks "+
			"of this size, but the grid has %d; %s", d, blocks, c.Grid.volume(), remedy)
	}
	return nil
}

// clusterFor returns the size of a launch's clusters, or zero if it has none.
func (g *grouping) clusterFor(c *Config) (none [3]uint8, err error) {
	size := g.cluster
	if c.Cluster != nil {
		size = *c.Cluster
	}
	switch {
	case c.Cluster == nil && !g.needsCluster:
		return none, nil
	case c.Cluster == nil && size == Dim3{}:
		return none, fault.New(fault.Value, "the kernel runs only in clusters, and declares no size; give %s", clusterOption)
	case !size.within(maxCluster, maxCluster, maxCluster) || size.volume() > maxCluster:
		return none, fault.New(fault.Value, "cluster %s does not have between 1 and %d blocks", size, maxCluster)
	case g.cluster != Dim3{} && size != g.cluster:
		return none, fault.New(fault.Value, "cluster %s is not the %s of the kernel's __cluster_dims__; leave %s out", size, g.cluster, clusterOption)
	case c.Grid.X%size.X != 0 || c.Grid.Y%size.Y != 0 || c.Grid.Z%size.Z != 0:
		return none, fault.New(fault.Value, "grid %s is not a multiple of cluster %s; the grid counts blocks, so round it up", c.Grid, size)
	case size.volume() == 1 && !g.needsCluster:
		return none, nil
	}
	return [3]uint8{uint8(size.X), uint8(size.Y), uint8(size.Z)}, nil
}

// oneCluster returns a grid that any valid cluster of the launch divides.
func (g *grouping) oneCluster(c *Config) Dim3 {
	size := cmp.Or(c.Cluster, &g.cluster)
	if !size.isGrid() {
		return Dim3{1, 1, 1}
	}
	return *size
}

// resident returns how many blocks the device holds at once. A backend that is no Clusterer compiles no
// kernel that could tell whether it runs in clusters, so it takes any size.
func (f *function) resident(shape blockShape) (blocks int, err error) {
	if last := f.grouping.last.Load(); last != nil && last.shape == shape {
		return last.blocks, nil
	}
	if clusterer, ok := f.raw.(driver.Clusterer); ok && shape.cluster != [3]uint8{} {
		blocks, err = clusterer.ResidentClusters(shape.cluster, shape.threads, shape.sharedMemory)
		blocks *= int(shape.cluster[0]) * int(shape.cluster[1]) * int(shape.cluster[2])
	} else if cooperator, ok := f.raw.(driver.Cooperator); ok {
		blocks = cooperator.MaxCooperativeBlocks(shape.threads, shape.sharedMemory)
	} else {
		blocks = 1
	}
	if err == nil && blocks > 0 {
		f.grouping.last.Store(&residency{shape, blocks})
	}
	return blocks, err
}
