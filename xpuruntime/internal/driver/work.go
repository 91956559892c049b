package driver

// Launch is one run of a kernel.
type Launch struct {
	Function     Function
	Grid, Block  [3]uint32
	SharedMemory uint32
	Cluster      [3]uint8 // in blocks, or zero; see Clusterer
	Cooperative  bool     // see Cooperator
	Args         []byte   // packed as the kernel's signature says
}

// Plain reports whether the launch's blocks are placed one by one.
func (l *Launch) Plain() bool { return !l.Cooperative && l.Cluster == [3]uint8{} }

// Blocks returns the size of the grid.
func (l *Launch) Blocks() uint64 { return uint64(l.Grid[0]) * uint64(l.Grid[1]) * uint64(l.Grid[2]) }

// Threads returns the size of a block.
func (l *Launch) Threads() int { return int(l.Block[0] * l.Block[1] * l.Block[2]) }

// Copy moves Depth slices of Height rows of Width bytes between places that the backend can
// address, of any memory kind. They share no byte, and every extent is at least 1.
type Copy struct {
	Dst, Src             Pitched
	Width, Height, Depth int64
}

// Pitched is one side of a Copy. Where Height or Depth is above 1, RowPitch is at least Width;
// where Depth is, SlicePitch is a multiple of RowPitch and at least Height rows.
type Pitched struct {
	Address              uintptr
	RowPitch, SlicePitch int64
}

// Linear returns the Copy of size contiguous bytes.
func Linear(dst, src uintptr, size int64) Copy {
	return Copy{Dst: Pitched{Address: dst}, Src: Pitched{Address: src}, Width: size, Height: 1, Depth: 1}
}

// Fill writes Count copies of Pattern, Count > 0. The pattern has any length, and Address any
// alignment.
type Fill struct {
	Address uintptr
	Count   int64
	Pattern []byte
}

// NodeKind says what a Node does.
type NodeKind uint8

// The kinds of node.
const (
	KernelNode NodeKind = iota
	CopyNode
	FillNode
	EventNode   // records a timing event; never inside a Body
	IfNode      // runs Body once if the int32 at Flag is not 0
	WhileNode   // runs Body for as long as the int32 at Flag is not 0, read before every turn
	ForeignNode // runs a ChildGraph of this device's
)

// Node is one step of a graph. Only the fields of its Kind are set.
type Node struct {
	Kind NodeKind
	// Device, unless nil, is another of the backend, which runs the node. A Body is on its node's device.
	Device Device
	// ID numbers the nodes of a graph from 0, bodies included, each parent before its body.
	ID int
	// After lists the nodes that must finish first, as distinct earlier indices in the same slice.
	After []int
	// Programmatic lets a Variant be launched before the one kernel in After has finished.
	Programmatic bool

	Launch     Launch
	Copies     []Copy // at least one; they write disjoint bytes
	Fill       Fill
	Event      Event
	ChildGraph ChildGraph
	Flag       uintptr
	Body       []Node // may be empty

	// FlagAfter, unless empty, lists nodes of a loop's Body after which no other writes the flag, so
	// it may be read while the rest still run. The next turn waits for the whole body all the same.
	FlagAfter []int
}

// Graph is an executable graph. The runtime makes one call at a time on it, Stream.Replay
// included, and orders its replays one after another.
type Graph interface {
	// Update gives the nodes with these IDs new addresses and kernel arguments for later replays;
	// the edges and Body are ignored. Replays already queued keep the old values. If it reports false,
	// the graph cannot take the change and is fit only for Destroy.
	Update(nodes []*Node) (bool, error)

	// Destroy releases a graph with no replay in flight.
	Destroy()
}
