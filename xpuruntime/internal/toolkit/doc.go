// Package toolkit finds NVIDIA's compilers, linker and headers, and builds kernels with them. It needs no GPU.
//
// It searches pip's wheels, conda's environment and the toolkit's own folders for an NVRTC that suits
// the driver, and takes the other tools of that major version. NVRTC compiles what it can, and nvcc the
// rest. Builds go through the kernel cache.
//
// It parses no C++, but learns what a source needs from the compilers, and one cache entry covers
// all their runs:
//
//   - If NVRTC refuses a source, its complaint may call for an amendment: a typedef, a header,
//     sm_90a, relocatable code. After those comes nvcc (unit.go).
//   - The kernels are the entries of the PTX. Most symbols spell their parameters too, and the rest
//     are asked for by name in a second run (kernels.go).
//   - A template that follows the source encodes a named kernel's signature in a symbol, which
//     NVRTC reports. For nvcc, a table holds both addresses, and is cut from the PTX before that is
//     assembled.
//   - Of several sources, a name belongs to the first that compiles with it, trying those that
//     mention it first (link.go).
//
// nvcc builds shell commands from its arguments. So it gets a plainly named file that includes the
// source, and paths and macros reach its preprocessor in a response file. nvJitLink links on one
// thread, as it keeps state by thread. It accepts a symbol that is defined twice, so that is
// checked first.
package toolkit
