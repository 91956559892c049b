package driver

// Queueing describes the queues through which a device takes work. A call that finds its queue full
// blocks, and cannot be interrupted.
type Queueing struct {
	// Slots is how many plain launches one hardware queue takes.
	Slots int
	// HardwareQueues is how many streams can be busy before two may share one.
	HardwareQueues int

	// Synchronous says that a launch returns only when its kernel has ended.
	Synchronous bool
	// Sanitized says that a tool checks the kernels, and reports on a stream's when Query finds it idle.
	Sanitized bool
}

// Bounded is a Device whose queues can fill.
type Bounded interface {
	Queueing() Queueing

	// ReplayCost returns about how many slots a replay of nodes takes in one hardware queue, and how
	// many chains of nodes run side by side.
	ReplayCost(nodes []Node) (slots, width int)

	// UsedByOthers reports whether another library is known to use the device, and so perhaps its
	// legacy stream.
	UsedByOthers() bool
}
