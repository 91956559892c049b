// Package submit is the one path by which work and events reach a stream.
//
// The caller of [Submit] describes a [Work] in scratch memory of the queue. If the stream is capturing,
// its [Recorder] takes that. Otherwise the operands are checked, the work gets its number, each
// allocation notes the use, and the driver is called. That path allocates nothing.
//
// The driver evicts this path from the processor's caches at every call, so its cost is the number
// of lines that run. An operation passes one short test if only its own stream has used its
// operands, or if it follows their one earlier read and write.
package submit
