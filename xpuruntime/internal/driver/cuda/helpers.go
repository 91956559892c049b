package cuda

import (
	_ "embed"
	"encoding/binary"
	"sync"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

var (
	//go:embed transfer.ptx
	transferPTX []byte
	//go:embed condition.ptx
	conditionPTX []byte
	//go:embed print.ptx
	printPTX []byte
)

// helpers are the backend's own kernels. They are loaded at first use, or before the first semaphore,
// since loading would wait for a host semaphore to be signaled.
type helpers struct {
	mutex              sync.Mutex
	fill, copy, setter cu.Function
	setterError        error // why a load before the first semaphore failed
	firstPrint         sync.Once
}

const helperThreads = 256

// residentThreads is about as many threads as the device runs at once.
func (d *device) residentThreads() int64 { return int64(d.info.Processors) * 2048 }

func (d *device) transferKernels() (fill, copy cu.Function, err error) {
	if err := d.Open(); err != nil { // before the lock, since that may load them
		return 0, 0, err
	}
	h := &d.helpers
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.fill == 0 {
		m, err := d.load(&image{code: transferPTX, symbols: []string{"xpu_fill", "xpu_copy"}})
		if err != nil {
			return 0, 0, err
		}
		h.fill, h.copy = m.functions[0].handle, m.functions[1].handle
	}
	return h.fill, h.copy, nil
}

func (d *device) setterKernel() (cu.Function, error) {
	if version := cu.DriverVersion(); version < conditionalDriver {
		return 0, fault.New(fault.Device,
			"conditional graph nodes need driver 545 (CUDA 12.3) or later, and this one supports CUDA %s; install a newer one",
			versionName(version))
	}
	if err := d.Open(); err != nil {
		return 0, err
	}
	h := &d.helpers
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.setter == 0 && h.setterError == nil {
		m, err := d.load(&image{code: conditionPTX, symbols: []string{"xpu_set_condition"}})
		if err != nil {
			return 0, err
		}
		h.setter = m.functions[0].handle
	}
	return h.setter, h.setterError
}

// loadAllHelpers leaves nothing to be loaded later. Semaphores work without the setter, so its
// failure is kept for whoever builds a conditional node.
func (d *device) loadAllHelpers() error {
	if _, _, err := d.transferKernels(); err != nil {
		return err
	}
	if d.prints.Load() {
		d.helpers.firstPrint.Do(d.printNothing)
	}
	if _, err := d.setterKernel(); err != nil {
		d.helpers.mutex.Lock()
		defer d.helpers.mutex.Unlock()
		d.helpers.setterError = err
	}
	return nil
}

// printNothing makes the context's first launch of a kernel that may print; print.ptx says why.
// A failure here would meet the user's kernel too, which can report it.
func (d *device) printNothing() {
	m, err := d.load(&image{code: printPTX, symbols: []string{"xpu_print"}})
	if err != nil {
		return
	}
	if stream, status := d.context().NewStream(0, true); status == cu.OK {
		one := [3]uint32{1, 1, 1}
		d.context().Launch(stream, m.functions[0].handle, &one, &one, 0, append64(nil, 0))
		d.context().DestroyStream(stream)
	}
}

// helperStep runs a helper kernel on at least the given number of threads.
func helperStep(f cu.Function, threads int64, args []byte) cu.Step {
	blocks := uint32((threads + helperThreads - 1) / helperThreads)
	return cu.Step{Kind: cu.KernelStep, Function: f, Grid: [3]uint32{blocks, 1, 1}, Block: [3]uint32{helperThreads, 1, 1}, Args: args}
}

func append64(args []byte, values ...int64) []byte {
	for _, value := range values {
		args = binary.LittleEndian.AppendUint64(args, uint64(value))
	}
	return args
}

func append32(args []byte, values ...int64) []byte {
	for _, value := range values {
		args = binary.LittleEndian.AppendUint32(args, uint32(value))
	}
	return args
}
