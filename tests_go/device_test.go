package conformance

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

func TestOpenDevice(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		kind := f.device.Kind()
		want(f, "the name", f.device.String(), kind+":0")
		want(f, "the index", f.device.Index(), 0)
		for _, spec := range []string{kind, kind + ":0", strings.ToUpper(kind)} {
			want(f, "device "+spec, must(xr.OpenDevice(spec)), f.device)
		}
		for _, spec := range []string{"gpu", kind + ":", kind + ":-1", kind + ":x", kind + ":0:0"} {
			f.wantError(errorOf(xr.OpenDevice(spec)), xr.ErrValue, spec)
		}
		f.wantError(errorOf(xr.OpenDevice(kind+":999")), xr.ErrNoDevice)
	})
}

func TestDevicesEndWithTheHost(t *testing.T) {
	devices, err := xr.Devices()
	if err != nil {
		t.Fatal(err)
	}
	if last := devices[len(devices)-1].String(); last != "cpu:0" || xr.CUDAAvailable() != (len(devices) > 1) {
		t.Errorf("the devices are %v, and CUDAAvailable is %v", devices, xr.CUDAAvailable())
	}
	if first, err := xr.OpenDevice(""); os.Getenv("XPURUNTIME_DEVICE") == "" && first != devices[0] {
		t.Errorf("the default device is %v (%v), want %v", first, err, devices[0])
	}
}

func TestDeviceFacts(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		info, free := f.device.Info(), must(f.device.FreeMemory())
		if info.Name == "" || info.Processors < 1 || info.Major < 5 || info.MaxSharedMemory < 48<<10 ||
			free <= 0 || free > info.TotalMemory {
			f.Errorf("implausible facts: %+v with %d bytes free", info, free)
		}
		want(f, "the manager's device", f.device.Memory().Device(), f.device)
		want(f, "the default stream's device", f.device.DefaultStream().Device(), f.device)
	})
}

func TestDiagnoseReportsEveryTopic(t *testing.T) {
	findings := xr.Diagnose()
	if len(findings) < 3 {
		t.Errorf("the findings are %v, want the driver and both compilers", findings)
	}
	for _, finding := range findings {
		if finding.Topic == "" || finding.Found == "" && finding.Problem == "" {
			t.Errorf("the finding %+v says nothing", finding)
		}
	}
}

func TestDeviceSynchronizeWaitsForEveryStream(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		f.stall(f.otherDevice().DefaultStream())
		for _, stream := range []*xr.Stream{f.stream, f.streamOn(f.device, xr.StreamConfig{}), f.device.DefaultStream()} {
			gate := f.stall(stream)
			f.wantBlocked(f.device.Synchronize)
			gate.Open()
			check(f.device.Synchronize(f.ctx))
			want(f, "the stream's query", must(stream.Query()), true)
		}
	})
}

// A fault ruins its device for the process, so this test runs itself again in a child.
func TestAFailedAssertIsSticky(t *testing.T) {
	const childVariable = "XPURUNTIME_TEST_FAULTING_DEVICE"
	if spec := os.Getenv(childVariable); spec != "" {
		failAnAssert(t, spec)
		return
	}
	onEachDevice(t, func(f *fixture) {
		child := exec.CommandContext(f.ctx, must(os.Executable()), "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), childVariable+"="+f.device.String())
		output, err := child.CombinedOutput()
		if err != nil || !strings.Contains(string(output), "--- PASS") {
			f.Errorf("the child ended with %v:\n%s", err, output)
		}
	})
}

func failAnAssert(t *testing.T, spec string) {
	f := &fixture{T: t, ctx: t.Context(), device: must(xr.OpenDevice(spec))}
	f.stream = f.newStream()
	kernel := must(f.compile("__global__ void fail(int x) { assert(x == 42); }", "fail").Kernel("fail"))
	check(f.stream.Launch(kernel, oneThread, 0))
	for _, err := range []error{f.stream.Synchronize(f.ctx), f.device.Synchronize(f.ctx)} {
		f.wantError(err, xr.ErrDevice)
		if detail, ok := errors.AsType[*xr.Error](err); ok {
			want(f, "the code", detail.Code, 710)
			want(f, "the name", detail.Name, "CUDA_ERROR_ASSERT")
		}
	}
}
