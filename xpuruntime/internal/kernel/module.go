package kernel

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/overlap"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// Module is what xpuruntime.Module stands for.
type Module struct {
	device  *queue.Device
	names   []string
	kernels []*Kernel
	image   driver.Image  // for its own device
	units   []driver.Unit // nil if it was loaded from a binary
	build   func(context.Context, *queue.Device) (driver.Image, error)

	loading lock.Mutex[lock.ModuleLoad] // held while it is loaded on a further device
	copies  atomic.Pointer[[]*Loaded]   // replaced under lock.State
	closed  atomic.Bool                 // set under lock.State
}

// A Loaded is a module as loaded on one device.
type Loaded struct {
	memory    *memory.Allocation
	functions []function
	writable  bool        // kernels may write the module's variables
	variables []string    // then their names
	touched   atomic.Bool // a kernel or the host may have written them
}

type function struct {
	raw                      driver.Function
	maxThreads, staticShared int
	overlap                  *overlap.Kernel
	grouping                 *grouping
	grouped                  bool // it asks something of every launch
}

func Compile(ctx context.Context, d *queue.Device, source driver.Source) (*Module, error) {
	if err := checkSource(source); err != nil {
		return nil, fault.During("compile", err)
	}
	source.Names, source.Options = xslices.Distinct(source.Names), slices.Clone(source.Options)
	source.Units = slices.Clone(source.Units)
	if source.Dir == "" {
		source.Dir, _ = os.Getwd() // a later build, for another device, must find the same headers
	}
	m, err := newModule(ctx, d, func(ctx context.Context, d *queue.Device) (driver.Image, error) {
		return d.Raw().Compile(ctx, anchored(source))
	})
	if err == nil {
		m.units = source.AllUnits()
	}
	return m, fault.During("compile", err)
}

func Load(d *queue.Device, binary []byte, name, parameters string) (*Module, error) {
	parsed, err := checkBinary(binary, name, parameters)
	if err != nil {
		return nil, fault.During("load kernel", err)
	}
	binary = slices.Clone(binary)
	m, err := newModule(context.Background(), d, func(_ context.Context, d *queue.Device) (driver.Image, error) {
		return d.Raw().Import(binary, name, parsed)
	})
	return m, fault.During("load kernel", err)
}

func newModule(ctx context.Context, d *queue.Device, build func(context.Context, *queue.Device) (driver.Image, error)) (*Module, error) {
	m := &Module{device: d, build: build}
	loaded, image, err := m.load(ctx, d)
	if err != nil {
		return nil, err
	}
	m.names, m.image = image.Names(), image
	for index, parameters := range image.Signatures() {
		m.kernels = append(m.kernels, newKernel(m, loaded, index, m.names[index], parameters))
	}
	m.copies.Store(&[]*Loaded{loaded})
	return m, nil
}

func (m *Module) load(ctx context.Context, d *queue.Device) (*Loaded, driver.Image, error) {
	image, err := m.build(ctx, d)
	if err == nil {
		err = checkParameters(image.Names(), image.Signatures())
	}
	var order []int
	if err == nil {
		order, err = m.placesIn(image)
	}
	if err != nil {
		return nil, nil, err
	}
	var code driver.Module
	err = memory.WithRoom(ctx, d, func() error {
		return semaphore.WhenUnblocked(ctx, "a kernel cannot be loaded", func() (err error) {
			code, err = d.Raw().Load(image)
			return d.Note(err)
		})
	})
	if err != nil {
		return nil, nil, err
	}
	loaded := &Loaded{
		memory:   memory.NewCode(d, code),
		writable: code.HasWritableVariables(),
	}
	if loaded.writable {
		loaded.variables = slices.Compact(slices.Sorted(slices.Values(code.Variables())))
	}
	functions := code.Functions()
	for _, place := range order {
		raw := functions[place]
		g := groupingOf(raw)
		loaded.functions = append(loaded.functions,
			function{raw, raw.MaxThreads(), raw.StaticSharedMemory(), overlap.NewKernel(d, raw), g, g.synchronizes || g.needsCluster})
	}
	return loaded, image, nil
}

// placesIn returns where an image has each of the module's kernels. Arguments are packed by the first
// build's signatures, and a later build may differ: a header has changed, or it is for another device.
func (m *Module) placesIn(image driver.Image) (places []int, err error) {
	names, signatures := image.Names(), image.Signatures()
	if m.copies.Load() == nil {
		for place := range names {
			places = append(places, place)
		}
	}
	for _, k := range m.kernels {
		place := slices.Index(names, k.name)
		if place < 0 || !slices.Equal(signatures[place].Params, k.parameters.Params) {
			return nil, fault.New(fault.Compile, "the source no longer gives %s%v, as it did for %s; make a new module for this device",
				k.name, k.parameters, m.device)
		}
		places = append(places, place)
	}
	return places, nil
}

func (m *Module) loadedOn(d *queue.Device) *Loaded {
	for _, loaded := range *m.copies.Load() {
		if loaded.memory.Device() == d {
			return loaded
		}
	}
	return nil
}

// on returns the module's copy on d, and loads it there if need be.
func (m *Module) on(d *queue.Device) (*Loaded, error) {
	if m.closed.Load() {
		return nil, memory.ErrModuleClosed
	}
	if loaded := m.loadedOn(d); loaded != nil {
		return loaded, nil
	}
	m.loading.Lock()
	defer m.loading.Unlock()
	if loaded := m.loadedOn(d); loaded != nil {
		return loaded, nil
	}
	loaded, _, err := m.load(context.Background(), d)
	if err != nil {
		return nil, err
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if m.closed.Load() {
		loaded.memory.DropHandleLocked(true)
		return nil, memory.ErrModuleClosed
	}
	copies := append(slices.Clone(*m.copies.Load()), loaded)
	m.copies.Store(&copies)
	return loaded, nil
}

func (m *Module) Device() *queue.Device { return m.device }

func (m *Module) Kernel(name string) (*Kernel, error) {
	if m.closed.Load() {
		return nil, fault.During("find kernel", memory.ErrModuleClosed)
	}
	if i := slices.Index(m.names, name); i >= 0 {
		return m.kernels[i], nil
	}
	return nil, fault.During("find kernel", fault.New(fault.Value, "the module has %q but no %.200q; name it when the module is made", m.names, name))
}

func (m *Module) Symbol(name string, d *queue.Device) (_ *memory.Buffer, err error) {
	defer fault.Name("find symbol", &err)
	loaded, err := m.on(cmp.Or(d, m.device))
	if err != nil {
		return nil, err
	}
	loaded.touched.Store(true)
	return loaded.memory.Variable(name)
}

// A Variable is where a module's variable lies on the module's own device.
type Variable struct {
	Name           string
	Address, Bytes int64
}

// Variables lists those that kernels may write, by name. It lists none while they are as they were loaded.
func (m *Module) Variables() (found []Variable) {
	home := m.loadedOn(m.device)
	if !home.touched.Load() {
		return nil
	}
	for _, name := range home.variables {
		if b, err := home.memory.Variable(name); err == nil { // the assembler may have dropped it
			found = append(found, Variable{name, int64(b.Pointer()), int64(b.Bytes())})
			b.Release()
		}
	}
	return found
}

// Again loads the same code for its own device, to show the variables' initial values. It does not compile,
// since the headers may have changed.
func (m *Module) Again(ctx context.Context) (*Module, error) {
	again, err := newModule(ctx, m.device, func(context.Context, *queue.Device) (driver.Image, error) { return m.image, nil })
	if err == nil {
		again.loadedOn(m.device).touched.Store(true)
	}
	return again, fault.During("load module", err)
}

func (m *Module) Close(symbolsToo bool) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if !m.closed.Swap(true) {
		for _, loaded := range *m.copies.Load() {
			loaded.memory.DropHandleLocked(symbolsToo)
		}
	}
}
