// Package cpu loads and runs kernels that were compiled for the CPU, and holds the headers that
// let CUDA C++ compile for it. It is no public API: use package xpuruntime.
//
// A launch deals its blocks to a pool of threads, among them the caller (launch.c, pool.c). One thread
// runs a whole block. Its CUDA threads run as plain loop turns until one reaches a barrier or a warp
// function, and then as fibers (fiber.c) that scheduler.c switches among. abi.h is all that a compiled
// kernel and this package share. The check_*.c files run a checked build, as check_run.c explains.
package cpu
