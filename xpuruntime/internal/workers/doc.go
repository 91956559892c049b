// Package workers lends goroutines to work that its caller could also finish alone.
//
// Waking a thread takes as long as copying a megabyte. So a caller never waits for a helper that
// has not started, and a helper that runs out of work lingers briefly for the next job.
package workers
