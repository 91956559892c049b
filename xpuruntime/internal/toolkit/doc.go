// Package toolkit finds NVIDIA's compilers, linker and headers, and builds kernels with them. It needs no GPU.
//
// It searches pip's wheels, conda's environment and the toolkit's own folders for an NVRTC that suits
// the driver, and takes the other tools of that major version. NVRTC compiles what it can, and nvcc the
// rest. Builds go through the kernel cache.
package toolkit
