package xpuruntime

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcheck"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

type deviceName struct {
	backend *driver.Backend
	index   int
}

var opened = struct {
	lock.Mutex[lock.Devices]
	devices map[deviceName]*Device
}{devices: map[deviceName]*Device{}}

// OpenDevice returns the device that spec names: "cuda", "cuda:1", "cpu", "cpu:1" or a CUDA index,
// in any letter case. Each device has one *Device, which is never closed.
//
// The empty spec is the default device: the one in XPURUNTIME_DEVICE, else cuda:0, else the CPU
// where there is no driver or no GPU. A driver that is present but broken is an error.
//
// A GPU gets its context at its first use, which is where one that is taken fails. Only the default
// device of a machine with one GPU gets it here.
func OpenDevice(spec string) (*Device, error) {
	name, err := resolveDevice(spec)
	if err != nil {
		return nil, fault.During("open device", err)
	}
	device, err := name.open()
	if err == nil && spec == "" && name.backend == cuda.Backend {
		if gpus, _ := cuda.Count(); gpus == 1 {
			err = device.impl().Context().Open()
		}
	}
	if err != nil {
		return nil, fault.During("open device", err)
	}
	return device, nil
}

// Devices returns every GPU, then the first CPU device. It makes no context.
func Devices() ([]*Device, error) {
	gpus, err := cuda.Count()
	if err != nil && !errors.Is(err, ErrNoDevice) {
		return nil, fault.During("list devices", err)
	}
	var devices []*Device
	for _, name := range namesOf(gpus) {
		device, err := name.open()
		if err != nil {
			return nil, fault.During("list devices", err)
		}
		devices = append(devices, device)
	}
	return devices, nil
}

// namesOf names that many GPUs, then the first CPU device.
func namesOf(gpus int) (names []deviceName) {
	for index := range gpus {
		names = append(names, deviceName{cuda.Backend, index})
	}
	return append(names, deviceName{cpu.Backend, 0})
}

// CUDAAvailable reports whether there is a working driver and a GPU.
func CUDAAvailable() bool {
	gpus, err := cuda.Count()
	return err == nil && gpus > 0
}

func resolveDevice(spec string) (deviceName, error) {
	if spec != "" {
		return parseDeviceName(spec)
	}
	if spec = os.Getenv("XPURUNTIME_DEVICE"); spec != "" {
		name, err := parseDeviceName(spec)
		if err != nil {
			err = fault.New(ErrValue, "XPURUNTIME_DEVICE: %v", err)
		}
		return name, err
	}
	if _, err := cuda.Count(); errors.Is(err, ErrNoDevice) {
		return deviceName{cpu.Backend, 0}, nil
	}
	return deviceName{cuda.Backend, 0}, nil
}

func parseDeviceName(spec string) (deviceName, error) {
	kind, number, numbered := strings.Cut(strings.ToLower(spec), ":")
	name := deviceName{backend: cuda.Backend}
	switch kind {
	case cuda.Backend.Name:
	case cpu.Backend.Name:
		name.backend = cpu.Backend
	default:
		number, numbered = spec, true
	}
	if numbered {
		index, err := strconv.ParseUint(number, 10, 31)
		if err != nil && !errors.Is(err, strconv.ErrRange) {
			return name, fault.New(ErrValue, `%.80q names no device; use "cuda", "cuda:1", "cpu" or "cpu:1"`, spec)
		}
		name.index = int(index)
	}
	return name, nil
}

func (n deviceName) String() string { return n.backend.Name + ":" + strconv.Itoa(n.index) }

func (n deviceName) open() (*Device, error) {
	order.ReadSetting()
	kernelcheck.ReadSetting()
	opened.Lock()
	defer opened.Unlock()
	if device := opened.devices[n]; device != nil {
		return device, nil
	}
	count, err := n.backend.Count()
	if err != nil {
		return nil, err
	}
	if n.index >= count {
		return nil, fault.New(ErrNoDevice, "there is no %s; use an index below %d", n, count)
	}
	raw, err := n.backend.Open(n.index)
	if err != nil {
		return nil, err
	}
	opened.devices[n] = (*Device)(queue.NewDevice(n.backend.Name, n.index, raw))
	return opened.devices[n], nil
}
