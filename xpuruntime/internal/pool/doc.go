// Package pool caches a device's memory, and decides when a freed block may be used again.
//
// A block comes back with the operations that may still touch it. With none left it is idle, and
// anyone may have it. With one stream's left, device memory may go to that same stream, whose order
// keeps the two owners apart. Anything else waits.
//
// The pool makes no stream wait. But the blocks that a stream has freed and may not have back yet are its
// pile, and past maxPile the pool names the work on the oldest, for the caller to wait for.
//
// It is a stream-ordered caching allocator. Memory comes as segments, or as physical pieces mapped into
// a reserved range, and is split into blocks that merge again when they are freed. Each stream has a
// streamCache of the freed blocks that it may still touch.
package pool
