// Package dtype describes arrays: the type of their items, their shape and their size in bytes.
// Types are interned, so comparing two is comparing pointers.
package dtype
