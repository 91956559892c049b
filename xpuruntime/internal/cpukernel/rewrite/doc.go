// Package rewrite turns preprocessed CUDA C++ into C++ for the CPU. It does what macros cannot:
// the qualifiers, whose meaning depends on what they qualify, and the loops in which a thread
// must give way to others.
//
// It reads tokens, not a syntax tree. Code that it does not understand passes through unchanged.
package rewrite
