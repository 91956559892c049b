// Package hazard is the record of order: which operation precedes which, and which touched what.
//
// Each stream has a [Track], which gives its operations a [Stamp]: a vector clock of all that they
// follow, through waits and through the legacy stream. Each allocation has a [Shadow] of the accesses
// to its bytes. Two accesses conflict if they share a byte, one is a write, and neither stamp follows
// the other.
//
// A stamp knows only order that calls have made, and that is true on the device. Progress that
// polling has learnt is kept apart, on the timelines. It spares waits, but never changes a verdict.
//
// Nothing here locks. The callers make one call at a time.
//
// # Waits and the legacy stream
//
// A wait that stands for order takes stamps, and enters them itself. An added wait enters no clock
// while races are checked, since a verdict must not depend on timing.
//
// The legacy stream would put every blocking stream into every other's clock. Its operations are
// counted as barriers instead, and a stamp says between which two it lies. A reader-writer lock in
// package queue keeps that count in step with the order in which the driver hears of calls from
// several threads.
package hazard
