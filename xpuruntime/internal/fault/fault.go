// Package fault defines the one error type that every layer returns, and its kinds.
package fault

import "fmt"

// Kind classifies an error. It is itself an error, so errors.Is(err, kind) works.
type Kind uint8

// The kinds of error.
const (
	Runtime     Kind = iota // fits no other kind
	Device                  // the driver refused a call, or a kernel faulted
	OutOfMemory             // a request that cannot be met
	Capture                 // illegal in a capture, or in this graph state
	Compile                 // source that does not build or load
	Closed                  // use after Close or Free
	NoDevice                // no such device, or no driver
	Type                    // wrong kind, count or dtype of argument
	Value                   // right kind of argument, wrong value
	Overflow                // a number that does not fit its type
	Index                   // an index out of range
	Race                    // conflicting accesses that nothing orders
	Kernel                  // what the kernel checker has found
)

var kindNames = [...]string{
	Runtime:     "runtime error",
	Device:      "device error",
	OutOfMemory: "out of memory",
	Capture:     "capture error",
	Compile:     "compile error",
	Closed:      "closed",
	NoDevice:    "no device",
	Type:        "wrong type",
	Value:       "wrong value",
	Overflow:    "overflow",
	Index:       "index out of range",
	Race:        "race",
	Kernel:      "faulty kernel",
}

func (k Kind) Error() string { return kindNames[k] }

// Error names an operation, what went wrong and, where there is one, the remedy.
type Error struct {
	Kind    Kind
	Op      string // the public operation, filled in by the layer that knows it
	Message string // the cause and the remedy
	Code    int    // the CUresult of a Device error
	Name    string // the name of Code, such as "CUDA_ERROR_ASSERT", or of a finding, such as "race"
	Sticky  bool   // the device is unusable until the process restarts
}

// New returns an error of the given kind, with no operation yet.
func New(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// During returns err with op as its operation. Other errors, and nil, pass through.
func During(op string, err error) error {
	if err == nil {
		return nil
	}
	if e, ok := err.(*Error); ok {
		named := *e
		named.Op = op
		return &named
	}
	return err
}

// Name is [During] for a function with many returns, which defers it.
func Name(op string, err *error) { *err = During(op, *err) }

func (e *Error) Error() string {
	if e.Op == "" {
		return e.Message
	}
	return e.Op + ": " + e.Message
}

// Unwrap returns the error's kind.
func (e *Error) Unwrap() error { return e.Kind }
