// Package cpukernel builds CUDA C++ with the system's C++ compiler, and runs it on the CPU.
//
// A build preprocesses each source against the headers of cgo/cpu, and the system's if those do not
// suffice. It rewrites them (packages rewrite and ptx), compiles a shared library with an entry point
// for each kernel, and keeps that in the kernel cache. A module is one loaded copy of the library, with
// variables of its own.
package cpukernel
