// Package memory keeps the record of who needs each byte, and decides when it may be reused.
//
// An [Allocation] is a block of the pool, loaded code, or another library's array. A [Buffer] is a
// handle on a range of one, and an [Operand] is a range that one operation reads or may write.
//
// Three things keep an allocation: its open buffers; references from graphs, exports and host views;
// and its uses, which are the last queued operation of each stream on each range. When the first two
// are gone the block returns to the pool, with the uses that its next owner must follow.
//
// Imports may alias each other, or memory of ours that was exported. They then share a space, an
// allocation whose offsets they all use.
//
// Methods that the public package only forwards are documented there.
//
// # Bare addresses
//
// Work that may reach memory by a bare address writes an imaginary allocation, in which each buffer
// whose address has been read has one byte. Work that lists such a buffer reads its byte, and the
// usual rule orders the rest (addresses.go).
//
// # Imports
//
// An import is an allocation with an owner. Go only says when the owner may go, and C releases it,
// since that may run Python. An import or export carries a bit for each library that has a current
// stream. Go cannot read those streams, so it refuses work on such memory until C has asked the
// frameworks and calls again (cgo/python/libraries.c). Where C expects that, it asks first. The
// answer, like unordered(), travels in place of the stream's id.
package memory
