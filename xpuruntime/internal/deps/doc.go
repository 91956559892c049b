// Package deps finds the order that a sequence of operations needs, from the bytes that each one
// reads and writes.
//
// Two steps conflict when they share a byte and at least one writes it. The result is the
// transitive reduction of the conflicts. It is built step by step with no reachability matrix:
// memory (memory.go) proposes predecessors, and a local search (reach.go) drops the implied ones.
package deps
