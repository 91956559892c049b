// Package freelist finds the smallest free block that fits a request.
//
// Sizes fall into bins, sixteen to each power of two, and a bitmap says which bins hold anything.
// A bin keeps its distinct sizes sorted, and blocks of one size form a chain. So the fit is exact,
// and its cost does not depend on how many blocks there are.
package freelist
