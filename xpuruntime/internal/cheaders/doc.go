// Package cheaders has small versions of the C library's headers, for kernels on every device.
// NVRTC has none, and the host's own would declare what a GPU lacks.
package cheaders
