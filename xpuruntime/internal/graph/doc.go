// Package graph records work, builds it into a driver's graph, and replays that.
//
// The runtime keeps a capture itself, as a list of nodes, so nothing else in the process can spoil it.
// Each stream in the capture has a tail: the nodes that its next one follows. Memory that is both
// allocated and freed in a capture is a temporary, and gets its place in the [Pool]'s arena at the end.
//
// Other libraries' work goes straight to the driver. For that a driver capture runs beside ours, and
// what it has gained is flushed into a child graph before each node of our own.
//
// Methods that the public package only forwards are documented there.
package graph
