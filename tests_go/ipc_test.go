package conformance

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

const handlesVariable = "XPURUNTIME_TEST_HANDLES"

// actAsImporter copies the first item to the second, in the child that TestAnotherProcess starts.
func actAsImporter(buffer, event xr.IPCHandle) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	x, done := must(buffer.OpenBuffer(ctx)), must(event.OpenEvent(ctx))
	stream := x.Device().DefaultStream()
	check(stream.Copy(must(x.Index(1)), must(x.Index(0))))
	check(stream.Record(done))
	check(xr.FinishSharedWork(ctx))
}

func TestAnotherProcess(t *testing.T) {
	if buffer, event, isChild := strings.Cut(os.Getenv(handlesVariable), " "); isChild {
		actAsImporter(xr.IPCHandle(buffer), xr.IPCHandle(event))
		return
	}
	onEachDevice(t, func(f *fixture) {
		x, done := f.ints(5, 0), must(f.device.NewEvent(xr.EventConfig{Interprocess: true}))
		defer done.Close()
		handles := must(x.IPCHandle(f.ctx, xr.IPCConfig{})) + " " + must(done.IPCHandle())
		child := exec.CommandContext(f.ctx, must(os.Executable()), "-test.run=^TestAnotherProcess$")
		child.Env = append(os.Environ(), handlesVariable+"="+string(handles))
		if output, err := child.CombinedOutput(); err != nil {
			f.Fatalf("%v: %s", err, output)
		}
		check(done.Synchronize(f.ctx))
		f.wantInts(x, 5, 5)
	})
}

func TestBadHandles(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		x, event := f.ints(1), must(f.device.NewEvent(xr.EventConfig{Interprocess: true}))
		defer event.Close()
		handle := must(x.IPCHandle(f.ctx, xr.IPCConfig{}))
		want(f, "the handle's device", must(handle.Device()), f.device)
		f.wantError(errorOf(handle.OpenEvent(f.ctx)), xr.ErrType, "OpenBuffer")
		f.wantError(errorOf(must(event.IPCHandle()).OpenBuffer(f.ctx)), xr.ErrType, "OpenEvent")
		for i := range len(handle) {
			f.wantError(errorOf(handle[:i].OpenBuffer(f.ctx)), xr.ErrValue, "damaged")
			changed := []byte(handle)
			changed[i] ^= 1
			f.wantError(errorOf(xr.IPCHandle(changed).OpenBuffer(f.ctx)), xr.ErrValue, "damaged")
		}
		check(f.device.Synchronize(f.ctx))
		x.Free()
		f.wantError(errorOf(handle.OpenBuffer(f.ctx)), xr.ErrClosed, "stale")
	})
}

func TestOpeningBesideAnotherThreadsCaptures(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		x, y := f.ints(7), f.ints(0)
		handle := must(x.IPCHandle(f.ctx, xr.IPCConfig{}))
		opened := make(chan error)
		go func() {
			defer close(opened)
			for range 200 {
				b, err := handle.OpenBuffer(f.ctx)
				if err != nil {
					opened <- err
					return
				}
				b.Release()
			}
		}()
		for range 200 {
			f.capture(xr.GraphConfig{}, func(*xr.GraphCapture) { check(f.stream.Copy(y, x)) })
		}
		check(<-opened)
	})
}
