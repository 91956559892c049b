package fault

import "fmt"

// Nil is the error for an argument that is nil.
func Nil(what string) error { return New(Type, "the %s is nil", what) }

// WrongDevice is the error for something that is not on its stream's device.
func WrongDevice(what string, its, streams fmt.Stringer) error {
	return New(Value, "%s is on %s but the stream is on %s; use a stream of %s", what, its, streams, its)
}
