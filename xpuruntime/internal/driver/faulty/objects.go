package faulty

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

type stream struct {
	driver.Stream
	device *Device
}

func (d *Device) LegacyStream() driver.Stream { return d.legacy }

func (d *Device) NewStream(priority int, nonBlocking bool) (driver.Stream, error) {
	inner, err := get(d, "NewStream", func() (driver.Stream, error) { return d.Device.NewStream(priority, nonBlocking) },
		func() { d.live.Streams++ })
	if err != nil {
		return nil, err
	}
	return &stream{inner, d}, nil
}

func (s *stream) Launch(l *driver.Launch) error {
	return s.device.try("Launch", func() error { return s.Stream.Launch(l) }, nil)
}

func (s *stream) Copy(c *driver.Copy) error {
	return s.device.try("Copy", func() error { return s.Stream.Copy(c) }, nil)
}

func (s *stream) Fill(f *driver.Fill) error {
	return s.device.try("Fill", func() error { return s.Stream.Fill(f) }, nil)
}

func (s *stream) Replay(g driver.Graph) error {
	return s.device.try("Replay", func() error { return s.Stream.Replay(g.(*graph).Graph) }, nil)
}

func (s *stream) Write(dst uintptr, data []byte) error {
	return s.device.try("Write", func() error { return s.Stream.Write(dst, data) }, nil)
}

func (s *stream) Prefetch(address uintptr, size int64, toHost bool) error {
	return s.device.try("Prefetch", func() error { return s.Stream.Prefetch(address, size, toHost) }, nil)
}

func (s *stream) Record(e driver.Event) error {
	return s.device.try("Record", func() error { return s.Stream.Record(e.(*event).Event) }, nil)
}

func (s *stream) WaitEvent(e driver.Event) error {
	return s.device.try("WaitEvent", func() error { return s.Stream.WaitEvent(e.(*event).Event) }, nil)
}

func (s *stream) WaitHostSemaphore(h driver.HostSemaphore) error {
	return s.device.try("WaitHostSemaphore", func() error { return s.Stream.WaitHostSemaphore(h.(*hostSemaphore).HostSemaphore) }, nil)
}

func (s *stream) Query() (bool, error) { return get(s.device, "Stream.Query", s.Stream.Query, nil) }

func (s *stream) Destroy() {
	s.Stream.Destroy()
	s.device.released(&s.device.live.Streams)
}

type event struct {
	driver.Event
	device *Device
}

func (d *Device) NewEvent(timing bool) (driver.Event, error) {
	return d.newEvent("NewEvent", func() (driver.Event, error) { return d.Device.NewEvent(timing) })
}

func (d *Device) NewBlockingEvent() (driver.Event, error) {
	return d.newEvent("NewBlockingEvent", d.Device.NewBlockingEvent)
}

func (d *Device) newEvent(name string, call func() (driver.Event, error)) (driver.Event, error) {
	inner, err := get(d, name, call, func() { d.live.Events++ })
	if err != nil {
		return nil, err
	}
	return &event{inner, d}, nil
}

func (e *event) Query() (bool, error) { return get(e.device, "Event.Query", e.Event.Query, nil) }

func (e *event) Wait(ctx context.Context) error {
	return e.device.try("Wait", func() error { return e.Event.Wait(ctx) }, nil)
}

func (e *event) Sleep(ctx context.Context) error {
	return e.device.try("Sleep", func() error { return e.Event.Sleep(ctx) }, nil)
}

func (e *event) Since(start driver.Event) (float64, error) {
	return get(e.device, "Since", func() (float64, error) { return e.Event.Since(start.(*event).Event) }, nil)
}

func (e *event) Destroy() {
	e.Event.Destroy()
	e.device.released(&e.device.live.Events)
}

type hostSemaphore struct {
	driver.HostSemaphore
	device *Device
}

func (d *Device) NewHostSemaphore() (driver.HostSemaphore, error) {
	inner, err := get(d, "NewHostSemaphore", d.Device.NewHostSemaphore, func() { d.live.HostSemaphores++ })
	if err != nil {
		return nil, err
	}
	return &hostSemaphore{inner, d}, nil
}

func (h *hostSemaphore) Signal() {
	h.device.released(&h.device.live.HostSemaphores)
	h.HostSemaphore.Signal()
}

type module struct {
	driver.Module
	device *Device
}

func (d *Device) Load(image driver.Image) (driver.Module, error) {
	inner, err := get(d, "Load", func() (driver.Module, error) { return d.Device.Load(image) }, func() { d.live.Modules++ })
	if err != nil {
		return nil, err
	}
	return &module{inner, d}, nil
}

func (m *module) Unload() {
	m.Module.Unload()
	m.device.released(&m.device.live.Modules)
}

type graph struct {
	driver.Graph
	device *Device
}

func (d *Device) NewGraph(nodes []driver.Node) (driver.Graph, error) {
	inner, err := get(d, "NewGraph", func() (driver.Graph, error) { return d.Device.NewGraph(unwrapNodes(nodes)) },
		func() { d.live.Graphs++ })
	if err != nil {
		return nil, err
	}
	return &graph{inner, d}, nil
}

func unwrapNodes(nodes []driver.Node) []driver.Node {
	nodes = slices.Clone(nodes)
	for i := range nodes {
		if e, ok := nodes[i].Event.(*event); ok {
			nodes[i].Event = e.Event
		}
		nodes[i].Body = unwrapNodes(nodes[i].Body)
	}
	return nodes
}

func (g *graph) Update(nodes []*driver.Node) (bool, error) {
	return get(g.device, "Update", func() (bool, error) { return g.Graph.Update(nodes) }, nil)
}

func (g *graph) Destroy() {
	g.Graph.Destroy()
	g.device.released(&g.device.live.Graphs)
}
