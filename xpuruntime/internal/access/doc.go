// Package access is the record of what an operation reads and writes, and of when it ran.
//
// Safe reuse of memory, host reads, graph ownership and parallel graphs all read this one record.
//
// A Timeline numbers one stream's operations, as a timeline semaphore does, and a Point is one of them.
// An Access is a read or a write of a Span of addresses.
package access
