// Package site finds the line of the user's program that made a call.
//
// A site is a number, cheap to take and turned into text only for an error. 0 is unknown.
package site
