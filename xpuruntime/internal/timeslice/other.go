//go:build !timeslice || go1.27

package timeslice

// Renew does nothing in this build.
func Renew() {}
