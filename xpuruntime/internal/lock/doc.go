// Package lock declares the order in which the runtime's locks are taken.
//
// Each mutex has a rank in its type, and a goroutine may wait only for a mutex of a higher rank than
// any that it holds. With the build tag lockrank every Lock checks that, and panics. TryLock waits
// for nothing, so it may go against the order. A plain sync.Mutex elsewhere is a leaf: nothing else
// is taken under it.
//
// A function whose name ends in Locked is called with [State] held.
package lock
