// Package order decides what an operation must wait for.
//
// It compares the operation's operands with the uses that package memory has recorded. A conflict that
// nothing orders becomes a [Wait], which the caller adds. While races are checked it is an error instead,
// if both sides are sure to touch the bytes and were queued under that check.
package order
