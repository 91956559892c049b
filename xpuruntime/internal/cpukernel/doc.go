// Package cpukernel builds CUDA C++ with the system's C++ compiler, and runs it on the CPU.
//
// A build preprocesses the source against the headers of cgo/cpu, rewrites it (package rewrite),
// compiles a shared library with an entry point for each kernel, and keeps that in the kernel cache. A
// module is one loaded copy of the library, with variables of its own.
package cpukernel
