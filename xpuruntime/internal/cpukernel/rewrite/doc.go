// Package rewrite turns preprocessed CUDA C++ into C++ for the CPU. It does what macros cannot: it
// takes out host code, replaces inline PTX and what needs a GPU, rewrites the qualifiers, whose meaning
// depends on what they qualify, and marks the loops in which a thread must give way to others.
//
// It reads tokens, not a syntax tree. Device code that it does not understand passes through unchanged.
package rewrite
