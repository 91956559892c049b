package cuda

import (
	"fmt"
	"os"
	"strings"
	"sync"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/toolkit"
)

const (
	driverLibrary = "libcuda.so.1"
	// containerLibrary is where container hosts mount the driver, often unknown to the loader.
	containerLibrary = "/usr/local/nvidia/lib64/" + driverLibrary

	oldestDriver      = 12000
	conditionalDriver = 12030 // the first with conditional nodes
)

var loadDriver = sync.OnceValue(func() error {
	missing, err := cu.LoadDriver(driverLibrary)
	if _, absent := os.Stat(containerLibrary); err != nil && absent == nil {
		missing, err = cu.LoadDriver(containerLibrary)
	}
	return judgeLibrary(missing, cu.DriverVersion(), err)
})

// judgeLibrary tells an absent driver from a broken or an old one.
func judgeLibrary(missing string, version int, loadError error) error {
	switch {
	case loadError != nil && strings.HasPrefix(loadError.Error(), driverLibrary+":"):
		return fault.New(fault.NoDevice, `there is no NVIDIA driver (%v); install one, or use the device "cpu"`, loadError)
	case loadError != nil:
		return fault.New(fault.Device, "the NVIDIA driver does not load (%v); %s", loadError, reinstall)
	case version != 0 && version < oldestDriver:
		return fault.New(fault.Device, "the NVIDIA driver supports only CUDA %s; install driver 525 (CUDA 12.0) or later", versionName(version))
	case missing != "":
		return fault.New(fault.Device, "the NVIDIA driver lacks %s; install driver 525 (CUDA 12.0) or later", missing)
	}
	return nil
}

func versionName(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }

// Count returns the number of GPUs. With no driver or no GPU the error is a fault.NoDevice; any
// other kind means a broken driver.
var Count = sync.OnceValues(func() (int, error) {
	if err := loadDriver(); err != nil {
		return 0, err
	}
	count, status := cu.Init()
	if status == cu.OK && count == 0 {
		status = cu.NoDevice
	}
	return count, check(status, "starting the NVIDIA driver")
})

// Backend opens GPUs.
var Backend = &driver.Backend{Name: "cuda", Count: Count, Open: Open, Identify: identify}

var opened = struct {
	sync.Mutex
	byIndex map[int]*device
}{byIndex: map[int]*device{}}

// Open returns the GPU with this index, the same value each time. It makes no context.
func Open(index int) (driver.Device, error) {
	d, err := open(index)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func open(index int) (*device, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	if index < 0 || index >= count {
		return nil, fault.New(fault.NoDevice, "there is no cuda:%d; choose an index from 0 to %d, or check CUDA_VISIBLE_DEVICES", index, count-1)
	}
	opened.Lock()
	defer opened.Unlock()
	if opened.byIndex[index] == nil {
		if opened.byIndex[index], err = newDevice(index); err != nil {
			return nil, err
		}
	}
	return opened.byIndex[index], nil
}

// DescribeDriver says which driver was found.
func DescribeDriver() (string, error) {
	count, err := Count()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("CUDA %s, %d GPU(s)", versionName(cu.DriverVersion()), count), nil
}

// DescribeCompiler says which NVRTC the first GPU would use.
func DescribeCompiler() (string, error) {
	compiler, err := toolkit.Find(firstTarget())
	if err != nil {
		return "", err
	}
	return compiler.String(), nil
}

// DescribeHeaders says where that NVRTC finds CUDA's headers. If only some are there, it returns
// both their folders and an error.
func DescribeHeaders() (string, error) {
	compiler, err := toolkit.Find(firstTarget())
	if err != nil {
		return "", fault.New(fault.Compile, "CUDA's headers must match NVRTC; install that first")
	}
	return compiler.DescribeHeaders()
}

// DescribeNVCC says which nvcc would compile a source that has host code.
func DescribeNVCC() (string, error) {
	compiler, err := toolkit.Find(firstTarget())
	if err != nil {
		return "", fault.New(fault.Compile, "nvcc must match NVRTC; install that first")
	}
	return compiler.DescribeNVCC()
}

func firstTarget() toolkit.Target {
	if _, err := Count(); err == nil {
		if gpu, _, _, status := cu.DescribeDevice(0); status == cu.OK {
			return targetOf(gpu)
		}
	}
	return toolkit.Target{}
}

func targetOf(gpu cu.Device) toolkit.Target {
	return toolkit.Target{
		DriverMajor:  cu.DriverVersion() / 1000,
		Architecture: 10*gpu.Attribute(cu.CapabilityMajor) + gpu.Attribute(cu.CapabilityMinor),
	}
}
