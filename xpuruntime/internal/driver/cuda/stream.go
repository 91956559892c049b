package cuda

import (
	"bytes"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

type stream struct {
	device *device
	made   cu.Context // or none for the device's, which the legacy stream comes before
	handle cu.Stream
}

func (s *stream) context() cu.Context {
	if s.made != cu.NoContext {
		return s.made
	}
	return s.device.context()
}

func (d *device) NewStream(priority int, nonBlocking bool) (driver.Stream, error) {
	least, greatest, err := d.PriorityRange()
	if err != nil {
		return nil, err
	}
	priority = min(max(priority, greatest), least)
	if err := d.takeSlots(1); err != nil {
		return nil, err
	}
	handle, status := d.context().NewStream(priority, nonBlocking)
	if status != cu.OK {
		return nil, check(status, "creating a stream")
	}
	return &stream{d, d.context(), handle}, nil
}

func (s *stream) Launch(l *driver.Launch) error {
	var status cu.Status
	if f := l.Function.(*function); f.waits {
		status = s.context().LaunchDependent(s.handle, f.handle, &l.Grid, &l.Block, l.SharedMemory, l.Args, f.offsets)
	} else if !l.Plain() {
		status = s.context().LaunchGrouped(s.handle, f.handle, &l.Grid, &l.Block, l.SharedMemory, groupingOf(l), l.Args, f.allOffsets)
	} else if f.offsets == nil {
		status = s.context().Launch(s.handle, f.handle, &l.Grid, &l.Block, l.SharedMemory, l.Args)
	} else {
		status = s.context().LaunchByAddress(s.handle, f.handle, &l.Grid, &l.Block, l.SharedMemory, l.Args, f.offsets)
	}
	return check(status, "launching a kernel")
}

func (s *stream) Copy(c *driver.Copy) error {
	var room [1]cu.Step
	steps, err := s.device.copySteps(room[:0], c, onStream, nil)
	if err != nil {
		return err
	}
	return s.queue(steps, "queueing a copy")
}

func (s *stream) Fill(f *driver.Fill) error {
	var room [1]cu.Step
	steps, err := s.device.fillSteps(room[:0], f, false)
	if err != nil {
		return err
	}
	return s.queue(steps, "queueing a fill")
}

func (s *stream) queue(steps []cu.Step, doing string) error {
	status := cu.OK
	for i := 0; i < len(steps) && status == cu.OK; i++ {
		switch step := &steps[i]; step.Kind {
		case cu.CopyStep:
			status = s.context().Copy(s.handle, &step.Copy)
		case cu.MemsetStep:
			status = s.context().Memset(s.handle, &step.Memset)
		default:
			status = s.context().Launch(s.handle, step.Function, &step.Grid, &step.Block, 0, step.Args)
		}
	}
	return check(status, doing)
}

func (s *stream) Replay(g driver.Graph) error {
	return check(s.context().Replay(s.handle, g.(*graph).handle), "replaying a graph")
}

func (s *stream) Write(dst uintptr, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	// The driver takes the bytes at once only from memory that it does not know. Pinned or managed
	// memory it would read when the copy runs, by which time the caller may have changed it.
	if _, source, status := s.context().Locate(dst, hostmem.Address(data)); status != cu.OK || source.Residence != cu.Ordinary {
		data = bytes.Clone(data)
	}
	return check(s.context().Write(s.handle, dst, data), "queueing a copy from the host")
}

func (s *stream) Prefetch(address uintptr, size int64, toHost bool) error {
	if !s.device.migrates || size == 0 {
		return nil // a prefetch is only a hint
	}
	target := s.device.gpu
	if toHost {
		target = cu.Host
	}
	return check(s.context().Prefetch(s.handle, address, size, target), "queueing a prefetch")
}

func (s *stream) Record(e driver.Event) error {
	status := s.context().Record(s.handle, e.(*event).handle)
	if status == cu.InvalidHandle {
		status = s.recordAcrossContexts(e.(*event))
	}
	return check(status, "recording an event")
}

func (s *stream) WaitEvent(e driver.Event) error {
	return check(s.context().WaitEvent(s.handle, e.(*event).handle), "making a stream wait for an event")
}

func (s *stream) WaitHostSemaphore(h driver.HostSemaphore) error {
	word := h.(*hostSemaphore)
	return check(s.context().WaitValue(s.handle, word.address, word.generation), "making a stream wait for a gate")
}

func (s *stream) Query() (bool, error) {
	return s.device.finished(s.context().QueryStream(s.handle), "querying a stream")
}

func (s *stream) ForeignCapture() bool {
	capturing, status := s.context().IsCapturing(s.handle)
	return capturing || status == cu.CaptureImplicit
}

func (s *stream) Handle() uintptr { return uintptr(s.handle) }

func (s *stream) Destroy() {
	if s.handle != cu.LegacyStream {
		s.context().DestroyStream(s.handle)
	}
}
