// Package schedule spreads dependent tasks over ordered streams, with the fewest waits between them.
//
// Each task has a vector clock: for every stream, the last task there that is known to precede it.
// A dependency that the clock already covers needs no wait.
package schedule
