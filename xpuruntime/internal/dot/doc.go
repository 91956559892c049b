// Package dot writes a graph in Graphviz's DOT language.
//
// Each node is a box, and the body of a conditional node is a cluster. Graphviz does the layout.
package dot
