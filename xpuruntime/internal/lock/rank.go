package lock

// State guards what streams share: allocations, fences, events, open captures and the race checker.
// There is one for all devices, because a copy or a wait may join any two. It is never held across a
// call to the driver, so Free and Close cannot block.
var State Mutex[Shared]

// A Rank is a place in the order of locks, which is the length of its array.
type Rank any

// The ranks, from the first taken to the last.
type (
	Reclaimer         [1]struct{}  // a round of deferred releases
	Devices           [2]struct{}  // the table of open devices
	Pattern           [3]struct{}  // a stream pool, a task graph or a channel
	GraphPool         [4]struct{}  // the graphs of one pool
	ModuleLoad        [5]struct{}  // loading a module on a further device
	DeviceFence       [6]struct{}  // the fence of a whole device
	ExternalAllocator [7]struct{}  // the blocks that other libraries' allocators have
	ExternalStreams   [8]struct{}  // giving another library's stream its first user
	Queue             [9]struct{}  // queueing on one stream
	DriverCapture     [10]struct{} // the driver's capture beside one of ours
	Callbacks         [11]struct{} // the callbacks of one stream
	Gate              [12]struct{} // one gate
	Timing            [13]struct{} // a profile's unread events
	Query             [14]struct{} // asking the driver about one stream
	Shared            [15]struct{} // [State]
)
