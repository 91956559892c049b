// Package order finds accesses that conflict and that nothing orders.
//
// It gives each queue a vector clock of package races, fed by calls and never by progress: what
// polling has learnt is timing, not order. So a wait first takes the stamps of the work that it
// covers, as [Awaited], and afterwards gives them to a queue or to the host.
package order
