// Package kernelcache keeps compiled kernels on disk, shared by one user's processes.
//
// The cache only saves time: whatever goes wrong with it, the kernel is built again.
package kernelcache
