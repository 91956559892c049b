// Package profiler times what streams do, with the devices' own clocks.
//
// A span lies between two timing events that get no number on their queue, so profiling changes
// nothing that the runtime waits for. A [Profile] is the queues' [queue.Tracer] while it records.
package profiler
