package cuda

// #include "graph.h"
import "C"

import "unsafe"

// StepKind says what a Step does.
type StepKind int32

// The kinds of step.
const (
	EmptyStep     StepKind = C.STEP_EMPTY
	KernelStep    StepKind = C.STEP_KERNEL
	CopyStep      StepKind = C.STEP_COPY
	MemsetStep    StepKind = C.STEP_MEMSET
	EventStep     StepKind = C.STEP_EVENT
	ChildStep     StepKind = C.STEP_CHILD
	ConditionStep StepKind = C.STEP_CONDITION // no node: makes the condition of one IfStep or WhileStep
	SetterStep    StepKind = C.STEP_SETTER    // a kernel whose first 8 argument bytes become its condition
	IfStep        StepKind = C.STEP_IF
	WhileStep     StepKind = C.STEP_WHILE
)

// Step is one piece of work for the driver. Only the fields of its Kind are read.
type Step struct {
	Kind    StepKind
	Context Context // where it runs, unless that is the graph's

	Function     Function
	Grid, Block  [3]uint32
	SharedMemory uint32
	Grouping     Grouping
	Args         []byte
	Offsets      []uint32 // as for LaunchByAddress, or nil
	Programmatic bool     // if it follows one step, that is a kernel which it waits for by itself

	Copy      Copy
	Memset    Memset
	Event     Event
	Child     Template
	Condition int // the index of a ConditionStep
}

// TopLevel is the parent of a step that is in no conditional's body.
const TopLevel = -1

// Plan collects steps for BuildGraph or for UpdateGraph. The zero value is empty.
type Plan struct {
	steps   []C.Step
	edges   []C.Handle
	args    []byte
	offsets []uint32
}

// Add appends a step to the body of the step parent, after earlier steps of that body, and returns
// its index.
func (p *Plan) Add(step *Step, parent int, after ...int) int {
	index := len(p.steps)
	p.Set(index, step)
	added := &p.steps[index]
	added.parent, added.first_edge, added.edge_count = C.int(parent), C.size_t(len(p.edges)), C.size_t(len(after))
	added.programmatic = C._Bool(step.Programmatic && len(after) == 1)
	for _, edge := range after {
		p.edges = append(p.edges, C.Handle(edge))
	}
	return index
}

// Set appends new values for the step with this index in a built graph.
func (p *Plan) Set(index int, step *Step) {
	s := C.Step{
		kind: C.int(step.Kind), context: C.Handle(step.Context), index: C.int(index), condition: C.int(step.Condition),
		object: C.Handle(step.Function), shared_memory: C.unsigned(step.SharedMemory), grouping: step.Grouping.params(),
		first_arg: C.size_t(len(p.args)), arg_size: C.size_t(len(step.Args)),
		first_offset: C.size_t(len(p.offsets)), offset_count: C.size_t(len(step.Offsets)),
		copy: step.Copy.params(), fill: step.Memset.params(),
	}
	if step.Kind == EventStep {
		s.object = C.Handle(step.Event)
	} else if step.Kind == ChildStep {
		s.object = C.Handle(step.Child)
	}
	for axis := range s.grid {
		s.grid[axis], s.block[axis] = C.unsigned(step.Grid[axis]), C.unsigned(step.Block[axis])
	}
	p.steps = append(p.steps, s)
	p.args, p.offsets = append(p.args, step.Args...), append(p.offsets, step.Offsets...)
}

func (p *Plan) cOffsets() *C.uint32_t { return (*C.uint32_t)(unsafe.SliceData(p.offsets)) }

// Reset empties the plan and keeps its memory.
func (p *Plan) Reset() {
	p.steps, p.edges, p.args, p.offsets = p.steps[:0], p.edges[:0], p.args[:0], p.offsets[:0]
}

// Graph is an executable graph, with the original whose nodes name its own in an update.
type Graph struct {
	original, executable C.Handle
	built                []C.Built
}

// BuildGraph instantiates a plan, which it uses up. The first replay uploads it: CUDA does not
// promise that a replay follows an upload on another stream.
func (c Context) BuildGraph(p *Plan) (*Graph, Status) {
	var original, executable C.Handle
	built := make([]C.Built, len(p.steps))
	status := Status(C.xpu_build_graph(C.Handle(c), unsafe.SliceData(p.steps), C.size_t(len(p.steps)),
		unsafe.SliceData(p.edges), cBytes(p.args), p.cOffsets(), unsafe.SliceData(built), &original, &executable))
	if status != OK {
		return nil, status
	}
	return &Graph{original, executable, built}, OK
}

// UpdateGraph applies the plan's steps to later replays, and stops at the first that is refused.
func (c Context) UpdateGraph(g *Graph, p *Plan) Status {
	return Status(C.xpu_update_graph(C.Handle(c), g.executable, unsafe.SliceData(p.steps), C.size_t(len(p.steps)),
		cBytes(p.args), p.cOffsets(), unsafe.SliceData(g.built)))
}

// DestroyGraph releases g.
func (c Context) DestroyGraph(g *Graph) Status {
	return Status(C.xpu_destroy_graph(C.Handle(c), g.original, g.executable))
}
