// Package callback calls a function when a stream has come to a point, without holding the stream up.
//
// A queue's callbacks wait in the order of its work, and one goroutine waits for the first of them.
// It spins for a moment, and then sleeps on an alarm: an event that interrupts the host.
//
// The alarm is recorded right behind the fence. A host function would hold up the user's stream and
// is skipped after a fault, and a hidden stream that waited in its place would block a hardware
// queue that other streams share. The interrupt delays a wait that is still spinning, so a queue
// whose last wait was that short sets no alarm for its next.
package callback
