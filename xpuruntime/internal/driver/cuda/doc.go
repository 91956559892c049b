// Package cuda is the backend for NVIDIA GPUs.
//
// It works in each device's primary context, through cgo/cuda. A host semaphore is a pinned word that a
// stream waits on with cuStreamWaitValue32. Fills and copies that the driver has no call for run as
// small kernels, from the PTX files here. Other libraries' work is recorded by one stream capture, which
// is then split into child graphs.
package cuda
