// Package caller knows the calling thread: its id, and a word in which C says where its next call
// comes from.
package caller
