package driver

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"

// A Sharer is a Device whose memory other processes can map.
type Sharer interface {
	// SharedPage returns the unit of shared memory, or 0 if the device cannot share.
	SharedPage() int64
	// SharesPieces reports whether ShareInPlace takes only whole pieces that Map made, which are
	// gone after Release. Otherwise it takes any pages, which are then private memory again.
	SharesPieces() bool

	// NewShared returns size bytes at new addresses. It waits for no work.
	NewShared(size int64) (SharedMemory, error)
	// ShareInPlace readies adjacent spans of device memory for Convert. It waits for no work.
	ShareInPlace(spans []access.Span) (SharedMemory, error)
	// OpenShared maps size bytes of another process's memory. Each call of next gives one piece,
	// with a descriptor that is the device's to close.
	OpenShared(size int64, next func() (fd int, size int64, err error)) (SharedMemory, error)
}

// SharedMemory is device memory that lasts while any process has it mapped, however the others end.
// Its descriptors come from package forkclose.
type SharedMemory interface {
	Span() access.Span

	// Export lends send a descriptor for each piece, in order.
	Export(send func(fd int, size int64) error) error

	// Release ends this process's use. No queued work touches the memory. It may wait like Memory.Free.
	Release() error
}

// A Converter is SharedMemory that reads as zeros, and which after ShareInPlace is not yet the memory
// at its addresses. Any other holds what it held before.
type Converter interface {
	// Convert puts it there, with the contents of keep. Nothing touches the addresses meanwhile.
	Convert(keep access.Span) error
}
