// Package cpu is the backend that runs on the host's cores, with CUDA's ordering rules.
//
// A stream is a queue that a goroutine drains while it holds work. Everything that can be waited
// for is a mark on a counter: a stream's finished operations, a semaphore, an event node's replays.
package cpu
