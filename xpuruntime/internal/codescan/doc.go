// Package codescan reads from a GPU's code what the driver does not tell about a kernel: whether it
// synchronizes its grid, and whether it may write through a tensor map.
//
// A grid's barrier has no instruction of its own. It finds the driver's workspace in %envreg1 and
// %envreg2, traps if a launch that is not cooperative left none there, and counts arrivals with an
// atomic. All three are asked for, since a debug build reads those registers for any use of this_grid().
package codescan
