// Package share hands buffers and events to other processes, and opens theirs.
//
// Another process maps whole pages, so an allocation's first export gives it pages of its own: those that
// it lies in, if the pool can spare them, or else new ones. That is an operation in the allocation's
// order like any other. Graphs follow a move, and memory whose address is known outside never makes one.
//
// An import is an allocation without a block, and a process has one for each that is exported. So the
// buffers over it are ordered with each other as views are.
//
// Methods that the public package only forwards are documented there.
package share
