package fault

import "fmt"

// The names of a Kernel error.
const (
	OutOfBounds   = "out_of_bounds"
	Misaligned    = "misaligned"
	Uninitialized = "uninitialized"
	DataRace      = "race"
	Barrier       = "barrier"
	ConstWrite    = "const_write"
	Undefined     = "undefined"
)

// Finding returns a Kernel error with one of those names.
func Finding(name, format string, args ...any) error {
	return &Error{Kind: Kernel, Op: Spell("CheckKernels", "check_kernels"), Name: name, Message: fmt.Sprintf(format, args...)}
}
