// Package cpukernel builds CUDA C++ with the system's C++ compiler, and runs it on the CPU.
//
// A build preprocesses each source against the headers of cgo/cpu, and the system's if those do not
// suffice. It rewrites them (packages rewrite and ptx), compiles a shared library with an entry point
// for each kernel, and keeps that in the kernel cache. A module is one loaded copy of the library, with
// variables of its own. Builds are for this processor, so the cache keeps them apart by its features.
//
// What needs a GPU becomes a call to a marker, and the object's relocations tell which kernels reach one.
//
// Each kernel is inlined into a loop over blocks and threads, which the compiler can vectorize. A block
// stays on one OS thread, so __shared__ is thread-local. A thread that must wait keeps its stack, and a
// new fiber takes up the loop. A grid-stride loop would use one element of each cache line, so its
// threads give way to their neighbours every 16 turns.
//
// The stream's own thread runs blocks, and pooled helpers join it after about 40 µs, so a long kernel on
// one stream never stops another's. In a cooperative launch each block has an OS thread of its own.
package cpukernel
