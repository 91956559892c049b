package driver

// A Refuser is a Function that may need what its device lacks, in a module whose other kernels do not.
// Its MaxThreads is then 0, so that no launch fits it.
type Refuser interface {
	// Refusal says why the kernel cannot be launched, or is nil.
	Refusal() error
}
