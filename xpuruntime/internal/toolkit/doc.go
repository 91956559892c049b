// Package toolkit finds NVRTC and CUDA's headers, and compiles kernels with them. It needs no GPU.
//
// It searches pip's wheels, conda's environment and the toolkit's own folders for an NVRTC that suits
// the driver. Builds go through the kernel cache.
package toolkit
