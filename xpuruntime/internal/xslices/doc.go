// Package xslices holds the few operations on slices, and the stack, that the standard library lacks.
package xslices
