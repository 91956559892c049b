// Package kernelcache keeps compiled kernels on disk, shared by one user's processes.
//
// The cache only saves time: whatever goes wrong with it, the kernel is built again.
//
// An entry lists each path at which the compiler looked for a file, and what lay there. It serves
// while all of them are unchanged. Those paths are known in three ways:
//
//   - NVRTC has no API for them. Its import of fopen is rebound (cgo/cuda/lookups.c), which affects
//     only a thread inside our compile call. Every source ends in a lookup that must be seen, or
//     the build is not cached.
//   - nvcc's preprocessor names the files that it read. Each name that one may have had is taken to
//     be tried in each of the user's folders.
//   - The CPU device's preprocessor prints each #include that it follows (-dI). It does not print
//     __has_include, which is trusted only in the system's headers. Elsewhere its output is the
//     key.
package kernelcache
