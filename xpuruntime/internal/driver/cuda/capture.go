package cuda

import (
	"slices"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// A driverCapture is one stream capture. It begins on a non-blocking stream, so that it forbids nothing on
// the legacy stream unless a blocking one joins.
type driverCapture struct {
	device     *device
	origin     cu.Stream
	ownsOrigin bool
	links      map[*device]*event // carry the forks and joins; a stream takes only its own device's
	joined     []stream

	seen     map[cu.Node]bool
	children []*childGraph
}

type childGraph struct {
	context  cu.Context
	nodes    []cu.Node // in the whole capture
	template cu.Template

	slots, branches int // see weigh
}

func (g *childGraph) Size() int { return len(g.nodes) }

func (g *childGraph) Destroy() {
	if g.template != 0 {
		g.context.DestroyTemplate(g.template)
	}
}

func (d *device) BeginCapture(origin driver.Stream) (driver.DriverCapture, error) {
	c := &driverCapture{device: d, links: map[*device]*event{}, seen: map[cu.Node]bool{}}
	if err := c.extendTo(d); err != nil {
		return nil, err
	}
	status := cu.OK
	if origin != nil {
		c.origin = cu.Stream(origin.Handle())
	} else {
		c.origin, status = d.context().NewStream(0, true)
		c.ownsOrigin = status == cu.OK
	}
	if status == cu.OK {
		if begun, _ := d.context().IsCapturing(c.origin); !begun {
			status = d.context().BeginCapture(c.origin)
		}
	}
	if status != cu.OK {
		c.release()
		return nil, check(status, "starting to record other libraries' work")
	}
	return c, nil
}

func (d *device) BeginEmptyCapture(s driver.Stream) error {
	handle := cu.Stream(s.Handle())
	var template cu.Template
	status := d.context().BeginCapture(handle)
	if status == cu.OK {
		template, status = d.context().Captured(handle)
	}
	if status == cu.OK {
		status = d.context().CaptureEmptyNode(handle, template)
	}
	return check(status, "beginning an empty capture")
}

func (d *device) countCaptures(change int) {
	d.captureGuard.Lock()
	defer d.captureGuard.Unlock()
	d.captures += change
}

// extendTo readies the capture for streams of d.
func (c *driverCapture) extendTo(d *device) error {
	if c.links[d] != nil {
		return nil
	}
	link, err := d.NewEvent(false)
	if err == nil {
		c.links[d] = link.(*event)
		d.countCaptures(1)
	}
	return err
}

func (c *driverCapture) release() {
	if c.ownsOrigin {
		c.device.context().DestroyStream(c.origin)
	}
	for d, link := range c.links {
		link.Destroy()
		d.countCaptures(-1)
	}
}

// order makes the later work of one stream follow the earlier work of another.
func (c *driverCapture) order(first, then stream) cu.Status {
	link := c.links[first.device].handle
	if status := first.context().Record(first.handle, link); status != cu.OK {
		return status
	}
	return then.context().WaitEvent(then.handle, link)
}

func (c *driverCapture) originStream() stream { return stream{device: c.device, handle: c.origin} }

func (c *driverCapture) Join(s driver.Stream, of driver.Device) error {
	joining := stream{device: of.(*device), handle: cu.Stream(s.Handle())}
	if joining.handle == c.origin {
		return nil
	}
	if err := c.extendTo(joining.device); err != nil {
		return err
	}
	// Once the capture is spoiled, a record on its origin stream could no longer be told from a real one.
	if _, err := c.Size(); err != nil {
		return err
	}
	status := c.order(c.originStream(), joining)
	if status == cu.OK {
		c.joined = append(c.joined, joining)
	}
	return captureError(status)
}

func (c *driverCapture) look() (template cu.Template, size int, status cu.Status) {
	if template, status = c.device.context().Captured(c.origin); status == cu.OK {
		size, status = c.device.context().CountNodes(template)
	}
	return template, size, status
}

func (c *driverCapture) Size() (int, error) {
	_, size, status := c.look()
	return size, captureError(status)
}

func (c *driverCapture) Arguments(first int) ([][]byte, bool, error) {
	template, status := c.device.context().Captured(c.origin)
	if status != cu.OK {
		return nil, false, captureError(status)
	}
	arguments, status := c.device.context().TemplateArguments(template, first)
	return arguments, status == cu.OK, nil
}

func (c *driverCapture) Flush() (driver.ChildGraph, error) {
	template, size, status := c.look()
	if status != cu.OK || size == len(c.seen) {
		return nil, captureError(status)
	}
	nodes, status := c.device.context().Nodes(template, size)
	if status != cu.OK {
		return nil, captureError(status)
	}
	child := &childGraph{context: c.device.context()}
	for _, node := range nodes {
		if !c.seen[node] {
			c.seen[node], child.nodes = true, append(child.nodes, node)
		}
	}
	child.weigh()
	c.children = append(c.children, child)
	return child, nil
}

func (c *driverCapture) Finish(keep bool) error {
	defer c.release()
	context := c.device.context()
	for _, joined := range c.joined {
		c.order(joined, c.originStream()) // a failure shows in the end of the capture
	}
	whole, status := context.EndCapture(c.origin)
	if status != cu.OK {
		return captureError(status)
	}
	if size, _ := context.CountNodes(whole); keep && size != len(c.seen) {
		context.DestroyTemplate(whole)
		return fault.New(fault.Capture, "another thread queued work as the capture ended; let it finish first")
	}
	if !keep || len(c.children) == 0 {
		context.DestroyTemplate(whole)
		return nil
	}
	var nodes []cu.Node
	for _, child := range c.children {
		nodes = append(nodes, child.nodes...)
	}
	if status := split(context, whole, nodes, c.children); status != cu.OK {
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

// split uses up whole, whose nodes are listed child by child, to give each child graph a template.
// The driver can only copy all of a graph, so halving keeps the cost from growing as the square.
func split(context templates, whole cu.Template, nodes []cu.Node, children []*childGraph) cu.Status {
	copies := slices.Clone(nodes)
	// A single child graph is cloned too: what cannot be cloned cannot be part of another graph.
	clone, status := context.Clone(whole, copies)
	if status != cu.OK {
		context.DestroyTemplate(whole)
		return status
	}
	if len(children) == 1 {
		children[0].template = whole
		return context.DestroyTemplate(clone)
	}
	half, middle := len(children)/2, 0
	for _, child := range children[:half] {
		middle += len(child.nodes)
	}
	if status = context.DestroyNodes(nodes[middle:]); status == cu.OK {
		status = context.DestroyNodes(copies[:middle])
	}
	if status == cu.OK {
		status = split(context, whole, nodes[:middle], children[:half])
	} else {
		context.DestroyTemplate(whole)
	}
	if status != cu.OK {
		context.DestroyTemplate(clone)
		return status
	}
	return split(context, clone, copies[middle:], children[half:])
}

func unrepeatable(status cu.Status) error {
	if m := meaningOf(status); m.sticky || m.kind == fault.OutOfMemory {
		return check(status, "copying other libraries' work")
	}
	name, _ := status.Describe()
	return fault.New(fault.Capture, "another library's work cannot be part of this graph (%s), because it has "+
		"conditionals or stream-ordered allocations of its own; turn off its cudaMallocAsync backend, "+
		"give cuBLAS a buffer with cublasSetWorkspace, or keep that work outside the capture", name)
}

func captureError(status cu.Status) error {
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
