package driver

// PortableCluster is the most blocks in a cluster that every device with clusters allows.
const PortableCluster = 8

// A Clusterer is a Function whose blocks can run in clusters, and share their shared memory.
type Clusterer interface {
	// DeclaredCluster returns the size that the kernel was compiled for, or zero, and whether a launch
	// without clusters is illegal.
	DeclaredCluster() (size [3]uint8, required bool)

	// ResidentClusters returns how many clusters the device holds at once, which is 0 if it cannot run
	// one. The runtime asks before it launches with that size.
	ResidentClusters(size [3]uint8, threads, sharedMemory int) (int, error)
}
