// Package arena packs a graph's temporaries into one block, sharing bytes between those that are
// never alive together.
//
// A temporary lives from its first use to its last, like a variable in register allocation. Plan tries a
// best-fit sweep and a largest-first packing, and prefers to share bytes within a stream, where that
// adds no edge.
package arena
