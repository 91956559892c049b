package driver

// A ContextDevice is a Device that must be opened before it does any work, which takes time and memory.
// The first call that needs it does that. Info, PageSize and CanAccessPeer do not.
type ContextDevice interface {
	Open() error
	Opened() bool

	// CanAccessPeer reports whether it can address the memory of another device of the backend. It does
	// once both are open, memory that is older than that included.
	CanAccessPeer(owner Device) bool
	// AdmitPeers opens the devices that other libraries have opened, so that they address its memory too.
	AdmitPeers()

	// PushContext makes it the calling thread's device for other libraries, until PopContext.
	PushContext() error
	PopContext()
}
