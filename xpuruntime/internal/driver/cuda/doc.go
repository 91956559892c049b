// Package cuda is the backend for NVIDIA GPUs.
//
// It works in each device's primary context, through cgo/cuda. A host semaphore is a pinned word that a
// stream waits on with cuStreamWaitValue32. Fills and copies that the driver has no call for run as
// small kernels, from the PTX files here. Other libraries' work is recorded by one stream capture, which
// is then split into child graphs.
//
// The driver waits for the whole device to grow its table of streams, so the backend makes room
// before the first semaphore. A waiting copy blocks one of the copy engines' few queues, so while a
// semaphore is unsignaled, copies run as kernels. A wider graph is folded into 96 chains, the width
// that the driver runs fastest.
//
// The GPU aligns a parameter within its constant bank. So the arguments of a kernel that takes a
// struct, or a vector aligned to 32, go to the driver one by one, and it places them.
package cuda
