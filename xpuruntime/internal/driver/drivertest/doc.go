// Package drivertest checks a backend against the promises of package driver.
//
// A backend's tests call Run. Each check stalls streams on a host semaphore, so that it sees order
// without depending on timing.
package drivertest
