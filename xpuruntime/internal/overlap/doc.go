// Package overlap decides when a kernel may be launched before the one that it depends on has finished,
// and provides the variants of it that allow that.
//
// A kernel is compiled and loaded as the user wrote it. Its variants are built only once a graph or a run
// of launches has a use for them, and until then, or if that fails, the kernel itself runs.
//
// A variant is a module of its own. Package ptx edits the kernel to begin with griddepcontrol.wait
// and make no non-coherent load, and package toolkit assembles that with the same NVRTC and
// options, so the arithmetic is the same. Package graph picks each node's variant and edge.
//
// Every thread waits before it does anything else, so a kernel cannot end before those that it
// follows, and order stays transitive. A variant releases its dependents only after its own wait,
// so one kernel of a chain at most waits on the device. Loading code waits for running kernels and
// meanwhile blocks other threads' launches, so a lock keeps work that may poll from being queued
// between the test for an idle device and the load.
package overlap
