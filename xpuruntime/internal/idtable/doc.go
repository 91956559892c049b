// Package idtable gives objects integer ids, which a caller in another language can hold. An id dies with
// its object, so a stale one is an error and never names a later object.
package idtable
