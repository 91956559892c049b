package cuda

import (
	"fmt"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

const (
	reinstall = "reinstall the driver and reboot, or set XPURUNTIME_DEVICE=cpu"
	restart   = "the GPU is unusable until the process restarts"
	findBug   = "an earlier kernel faulted (compute-sanitizer shows where), and " + restart
)

// meaning is what a status means to the user.
type meaning struct {
	kind   fault.Kind
	sticky bool
	remedy string
}

func meaningOf(status cu.Status) meaning {
	switch status {
	case cu.OutOfMemory:
		return meaning{fault.OutOfMemory, false, "free some memory, or ask for less"}
	case cu.NoDevice:
		return meaning{fault.NoDevice, false, `check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the device "cpu"`}
	case cu.StubLibrary:
		return meaning{fault.NoDevice, false, "install a driver, and take CUDA's stubs folder off LD_LIBRARY_PATH"}
	case cu.NeedsNewerDriver:
		return meaning{fault.Device, false, "install a newer NVIDIA driver"}
	case 3:
		return meaning{fault.Device, false, "CUDA does not survive fork, so start child processes with spawn; otherwise " + reinstall}
	case 46:
		return meaning{fault.Device, false, "another process may hold the GPU in exclusive mode; see nvidia-smi"}
	case 802, 803, 804, 999:
		return meaning{fault.Device, false, "if nvidia-smi fails too, " + reinstall}
	case 200, 218, 300:
		return meaning{fault.Compile, false, "pass valid PTX or a cubin"}
	case 209:
		return meaning{fault.Compile, false, "build the code for this GPU's compute capability, or pass PTX"}
	case 221, 222, 223:
		return meaning{fault.Compile, false, "pass a cubin for this GPU, or install a driver as new as the compiler"}
	case cu.NotFound:
		return meaning{fault.Compile, false, `check the name, which is mangled unless it was declared extern "C"`}
	case 701:
		return meaning{fault.Device, false, "use fewer threads in a block, or fewer registers"}
	case 720:
		return meaning{fault.Value, false, "use a smaller grid, since this process may not have the whole GPU"}
	case cu.AssertFailed:
		return meaning{fault.Device, true, "an assert failed in an earlier kernel, and " + restart}
	case 700, 714, 715, 716, 717, 718, 719, 721:
		return meaning{fault.Device, true, findBug}
	case 214, 220, 226, 702, 709, 810, 911:
		return meaning{fault.Device, true, restart}
	case 900, 901, 902, 903, 904, 905, cu.CaptureImplicit, 907, 908:
		return meaning{fault.Capture, false, "another library is capturing a graph; make this call after it has finished"}
	}
	return meaning{kind: fault.Device}
}

// check returns nil for OK, and otherwise the error of a status that the driver gave while doing something.
func check(status cu.Status, doing string) error {
	if status == cu.OK {
		return nil
	}
	return statusError(status, doing)
}

func statusError(status cu.Status, doing string) *fault.Error {
	name, text := status.Describe()
	if name == "" {
		name, text = fmt.Sprint("CUDA_ERROR_", int(status)), "an error that the driver cannot name"
	}
	m := meaningOf(status)
	message := fmt.Sprintf("%s failed with %s (%s)", doing, name, text)
	if m.remedy != "" {
		message += "; " + m.remedy
	}
	return &fault.Error{Kind: m.kind, Message: message, Code: int(status), Name: name, Sticky: m.sticky}
}

// finished turns the status of a query into its answer.
func (d *device) finished(status cu.Status, doing string) (bool, error) {
	switch status {
	case cu.NotReady:
		return false, nil
	case cu.AssertFailed:
		d.context().Synchronize() // which prints the assert's message, and has nothing left to wait for
	}
	return status == cu.OK, check(status, doing)
}
