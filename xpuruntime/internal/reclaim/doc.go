// Package reclaim releases what cannot be released at once, and stops background work at exit.
//
// Close and Free never wait. Whatever must wait for the device, or might block in the driver, is
// handed to [Defer], and tried again on a goroutine that exists only while there is some.
package reclaim
