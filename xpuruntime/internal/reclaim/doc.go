// Package reclaim releases what cannot be released at once, and stops background work at exit.
//
// Close and Free never wait. Whatever must wait for the device, or might block in the driver, is
// handed to [Defer], and tried again on a goroutine that exists only while there is some.
//
// Close, Free and Release wait only for the state lock and the memory pool's, for the driver
// capture of a graph that they abort, and at most 0.1 s for a queue's lock to leave another
// library's stream. So they are safe in any destructor. A StreamPool's Close also waits for the
// pool's lock, which is held while it polls its streams.
package reclaim
