// Package faulty wraps a backend for tests: it fails the calls that it is told to, and counts what
// has been made and not yet released. A call that it fails never reaches the backend.
package faulty
