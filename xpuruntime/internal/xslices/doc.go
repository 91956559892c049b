// Package xslices holds the few operations on slices that the standard library lacks.
package xslices
