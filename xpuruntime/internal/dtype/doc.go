// Package dtype describes arrays: the type of their items, their shape, their size in bytes and
// their indices. Types are interned, so comparing two is comparing pointers.
package dtype
