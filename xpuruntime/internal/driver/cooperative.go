package driver

// A Cooperator is a Function that takes cooperative launches. All blocks of such a launch are resident
// at once, so they may wait for each other. Several that are ready at the same time, on streams or in
// graphs, must not deadlock: a backend starts one only when all of its blocks can run.
type Cooperator interface {
	// SynchronizesGrid reports whether the kernel, or a function that it calls, may synchronize its grid.
	SynchronizesGrid() bool

	// MaxCooperativeBlocks returns the most blocks that a cooperative launch may have, with this many
	// threads and bytes of dynamic shared memory in each. The runtime refuses a larger grid.
	MaxCooperativeBlocks(threads, sharedMemory int) int
}
