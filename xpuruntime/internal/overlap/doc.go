// Package overlap decides when a kernel may be launched before the one that it depends on has finished,
// and provides the variants of it that allow that.
//
// A kernel is compiled and loaded as the user wrote it. Its variants are built only once a graph or a run
// of launches has a use for them, and until then, or if that fails, the kernel itself runs.
package overlap
