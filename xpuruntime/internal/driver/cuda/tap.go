package cuda

import (
	"slices"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// A tap is one driver capture. It begins on a non-blocking stream, so that it forbids nothing on
// the legacy stream unless a blocking one joins.
type tap struct {
	device     *device
	anchor     cu.Stream
	ownsAnchor bool
	link       *event // carries the forks and joins
	joined     []cu.Stream

	seen   map[cu.Node]bool
	pieces []*piece
}

type piece struct {
	context  cu.Context
	nodes    []cu.Node // in the whole capture
	template cu.Template

	slots, branches int // see weigh
}

func (p *piece) Size() int { return len(p.nodes) }

func (p *piece) Destroy() {
	if p.template != 0 {
		p.context.DestroyTemplate(p.template)
	}
}

func (d *device) BeginCapture(anchor driver.Stream) (driver.DriverCapture, error) {
	link, err := d.newEvent(false)
	if err != nil {
		return nil, err
	}
	t := &tap{device: d, link: link, seen: map[cu.Node]bool{}}
	d.countTaps(1)
	status := cu.OK
	if anchor != nil {
		t.anchor = cu.Stream(anchor.Handle())
	} else {
		t.anchor, status = d.context.NewStream(0, true)
		t.ownsAnchor = status == cu.OK
	}
	if status == cu.OK {
		if begun, _ := d.context.IsCapturing(t.anchor); !begun {
			status = d.context.BeginCapture(t.anchor)
		}
	}
	if status != cu.OK {
		t.release()
		return nil, check(status, "starting to record other libraries' work")
	}
	return t, nil
}

func (d *device) BeginEmptyCapture(s driver.Stream) error {
	handle := cu.Stream(s.Handle())
	var template cu.Template
	status := d.context.BeginCapture(handle)
	if status == cu.OK {
		template, status = d.context.Captured(handle)
	}
	if status == cu.OK {
		status = d.context.CaptureEmptyNode(handle, template)
	}
	return check(status, "beginning an empty capture")
}

func (d *device) countTaps(change int) {
	d.tapGuard.Lock()
	defer d.tapGuard.Unlock()
	d.taps += change
}

func (t *tap) release() {
	t.link.Destroy()
	if t.ownsAnchor {
		t.device.context.DestroyStream(t.anchor)
	}
	t.device.countTaps(-1)
}

// order makes the later work of one stream follow the earlier work of another.
func (t *tap) order(first, then cu.Stream) cu.Status {
	if status := t.device.context.Record(first, t.link.handle); status != cu.OK {
		return status
	}
	return t.device.context.WaitEvent(then, t.link.handle)
}

func (t *tap) Join(s driver.Stream) error {
	handle := cu.Stream(s.Handle())
	if handle == t.anchor {
		return nil
	}
	// Once the capture is spoiled, a record on its anchor could no longer be told from a real one.
	if _, err := t.Size(); err != nil {
		return err
	}
	status := t.order(t.anchor, handle)
	if status == cu.OK {
		t.joined = append(t.joined, handle)
	}
	return tapError(status)
}

func (t *tap) look() (template cu.Template, size int, status cu.Status) {
	if template, status = t.device.context.Captured(t.anchor); status == cu.OK {
		size, status = t.device.context.CountNodes(template)
	}
	return template, size, status
}

func (t *tap) Size() (int, error) {
	_, size, status := t.look()
	return size, tapError(status)
}

func (t *tap) Arguments(first int) ([][]byte, bool, error) {
	template, status := t.device.context.Captured(t.anchor)
	if status != cu.OK {
		return nil, false, tapError(status)
	}
	arguments, status := t.device.context.TemplateArguments(template, first)
	return arguments, status == cu.OK, nil
}

func (t *tap) Flush() (driver.ChildGraph, error) {
	template, size, status := t.look()
	if status != cu.OK || size == len(t.seen) {
		return nil, tapError(status)
	}
	nodes, status := t.device.context.Nodes(template, size)
	if status != cu.OK {
		return nil, tapError(status)
	}
	p := &piece{context: t.device.context}
	for _, node := range nodes {
		if !t.seen[node] {
			t.seen[node], p.nodes = true, append(p.nodes, node)
		}
	}
	p.weigh()
	t.pieces = append(t.pieces, p)
	return p, nil
}

func (t *tap) Finish(keep bool) error {
	defer t.release()
	context := t.device.context
	for _, joined := range t.joined {
		t.order(joined, t.anchor) // a failure shows in the end of the capture
	}
	whole, status := context.EndCapture(t.anchor)
	if status != cu.OK {
		return tapError(status)
	}
	if size, _ := context.CountNodes(whole); keep && size != len(t.seen) {
		context.DestroyTemplate(whole)
		return fault.New(fault.Capture, "another thread queued work as the capture ended; let it finish first")
	}
	if !keep || len(t.pieces) == 0 {
		context.DestroyTemplate(whole)
		return nil
	}
	var nodes []cu.Node
	for _, p := range t.pieces {
		nodes = append(nodes, p.nodes...)
	}
	if status := split(context, whole, nodes, t.pieces); status != cu.OK {
		return unrepeatable(status)
	}
	return nil
}

// templates is the part of a cu.Context that split needs.
type templates interface {
	Clone(cu.Template, []cu.Node) (cu.Template, cu.Status)
	DestroyNodes([]cu.Node) cu.Status
	DestroyTemplate(cu.Template) cu.Status
}

// split uses up whole, whose nodes are listed piece by piece, to give each piece a template.
// The driver can only copy all of a graph, so halving keeps the cost from growing as the square.
func split(context templates, whole cu.Template, nodes []cu.Node, pieces []*piece) cu.Status {
	copies := slices.Clone(nodes)
	// A single piece is cloned too: what cannot be cloned cannot be part of another graph.
	clone, status := context.Clone(whole, copies)
	if status != cu.OK {
		context.DestroyTemplate(whole)
		return status
	}
	if len(pieces) == 1 {
		pieces[0].template = whole
		return context.DestroyTemplate(clone)
	}
	half, middle := len(pieces)/2, 0
	for _, p := range pieces[:half] {
		middle += len(p.nodes)
	}
	if status = context.DestroyNodes(nodes[middle:]); status == cu.OK {
		status = context.DestroyNodes(copies[:middle])
	}
	if status == cu.OK {
		status = split(context, whole, nodes[:middle], pieces[:half])
	} else {
		context.DestroyTemplate(whole)
	}
	if status != cu.OK {
		context.DestroyTemplate(clone)
		return status
	}
	return split(context, clone, copies[middle:], pieces[half:])
}

func unrepeatable(status cu.Status) error {
	if m := meaningOf(status); m.sticky || m.kind == fault.OutOfMemory {
		return check(status, "copying other libraries' work")
	}
	name, _ := status.Describe()
	return fault.New(fault.Capture, "another library's work cannot be part of this graph (%s), because it has "+
		"conditionals or stream-ordered allocations of its own; turn off its cudaMallocAsync backend, "+
		"or keep that work outside the capture", name)
}

func tapError(status cu.Status) error {
	const unjoined = 904
	switch {
	case status == unjoined:
		return fault.New(fault.Capture, "another library's stream forked from the capture and never joined it; "+
			"have the capturing stream wait for it before the end")
	case status != cu.OK && meaningOf(status).kind == fault.Capture:
		return fault.New(fault.Capture, "another library made a call that a graph cannot repeat, such as a wait for "+
			"the device or a copy to the host, so its work is lost; make that call outside the capture")
	}
	return check(status, "recording other libraries' work")
}
