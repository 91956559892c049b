// Package callback calls a function when a stream has come to a point, without holding the stream up.
//
// A queue's callbacks wait in the order of its work, and one goroutine waits for the first of them.
// It spins for a moment, and then sleeps on an alarm: an event that interrupts the host.
package callback
