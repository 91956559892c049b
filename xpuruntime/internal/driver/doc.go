// Package driver is the contract between the runtime and a backend.
//
// A backend supplies primitives and holds no policy. The runtime validates every argument, keeps
// memory, modules and graphs alive until the work that uses them has finished, and records
// captures itself, so a backend sees only finished graphs.
//
// Every method may be called from any goroutine. It leaves the calling thread's CUDA context as
// it found it, and never disturbs another library's capture. Errors are *fault.Error.
//
// Device, Stream, Event and Graph mean what they do in CUDA's driver API. The optional interfaces in
// foreign.go, capture.go and queueing.go cover other libraries' streams and memory, stream capture of
// their work, and queues that can fill.
package driver
