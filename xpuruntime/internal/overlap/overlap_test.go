package overlap_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// Results cannot show which variant ran, so this device runs no kernel, and says what it was told.
type device struct {
	driver.Device
	told    string
	refuses bool // to compile variants
}

const processors, resident = 16, 64

func (d *device) Info() driver.Info {
	info := d.Device.Info()
	info.Processors = processors
	return info
}

func (d *device) Load(image driver.Image) (driver.Module, error) {
	m, err := d.Device.Load(image)
	return module{m, d}, err
}

func (d *device) NewStream(priority int, nonBlocking bool) (driver.Stream, error) {
	s, err := d.Device.NewStream(priority, nonBlocking)
	return stream{s, d}, err
}

func (d *device) NewGraph(nodes []driver.Node) (driver.Graph, error) {
	d.told = spell(nodes)
	return d.Device.NewGraph(nil)
}

func (d *device) LoadLatch() (driver.Function, []uintptr, error) {
	return &function{letter: "l"}, []uintptr{4, 8, 12, 16}, nil
}

// spell gives a letter for each node, after a > if its edge is programmatic.
func spell(nodes []driver.Node) (text string) {
	for _, n := range nodes {
		if n.Programmatic {
			text += ">"
		}
		switch n.Kind {
		case driver.KernelNode:
			text += n.Launch.Function.(*function).letter
		case driver.WhileNode:
			text += "(" + spell(n.Body) + ")"
		default:
			text += "-"
		}
	}
	return text
}

type stream struct {
	driver.Stream
	device *device
}

func (s stream) Launch(l *driver.Launch) error {
	s.device.told = l.Function.(*function).letter
	return nil
}

type module struct {
	driver.Module
	device *device
}

func (m module) Functions() (functions []driver.Function) {
	for _, f := range m.Module.Functions() {
		functions = append(functions, &function{f, m.device, "k"})
	}
	return functions
}

type function struct {
	driver.Function
	device *device
	letter string // k for the kernel itself, or a variant's initial
}

type image struct {
	driver.Image
	which driver.Variant
}

func (f *function) Variants() (exist, singlePass bool) { return true, false }
func (f *function) ResidentBlocks(int, int) int        { return resident }

func (f *function) CompileVariant(_ context.Context, which driver.Variant) (driver.Image, error) {
	if f.device.refuses {
		return nil, errors.New("refused")
	}
	return image{which: which}, nil
}

func (f *function) LoadVariant(i driver.Image) (driver.Function, error) {
	return &function{f.Function, f.device, string("wrg"[i.(image).which])}, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type fixture struct {
	*device
	s       *xr.Stream
	module  *xr.Module
	buffers []*xr.Buffer
}

func newFixture(t *testing.T) *fixture {
	raw := &device{Device: must(cpu.Open(0))}
	d := (*xr.Device)(queue.NewDevice(t.Name(), 0, raw))
	f := &fixture{device: raw, s: must(d.NewStream(xr.StreamConfig{NonBlocking: true})), module: must(d.Compile(t.Context(), xr.Source{
		Names: []string{"k", "poll"}, Code: "__global__ void k(int*) {} __global__ void poll(volatile int*) {}",
	}))}
	for range 2 {
		f.buffers = append(f.buffers, must(f.s.Allocate(t.Context(), xr.BufferSpec{Shape: []int{1}, DType: xr.Int32})))
	}
	return f
}

// queue takes words such as "k4", for a kernel of 4 blocks. A prime moves it to the second buffer.
func (f *fixture) queue(program string) error {
	for word := range strings.FieldsSeq(program) {
		name, b := strings.TrimRight(word, "0123456789'"), f.buffers[strings.Count(word, "'")]
		if name == "fill" {
			must(0, f.s.Fill(b, make([]byte, 4)))
			continue
		}
		var blocks int
		must(fmt.Sscanf(word[len(name):], "%d", &blocks))
		must(0, f.s.LaunchArgs(must(f.module.Kernel(name)), &xr.LaunchConfig{Grid: xr.Dim(blocks), Block: xr.Dim(1)}, []xr.Arg{xr.BufferArg(b)}))
	}
	return nil
}

func (f *fixture) capture(t *testing.T, record func(*xr.GraphCapture) error) *xr.GraphCapture {
	g := must(xr.NewGraphCapture(f.s, f.s.Device(), xr.GraphConfig{Parallel: true}))
	t.Cleanup(func() { g.Close() })
	must(0, errors.Join(g.Begin(), record(g), g.End()))
	return g
}

func (f *fixture) chain(t *testing.T, program string) *xr.GraphCapture {
	return f.capture(t, func(*xr.GraphCapture) error { return f.queue(program) })
}

func (f *fixture) expect(t *testing.T, what, want string) {
	t.Helper()
	if f.told != want {
		t.Errorf("%s: the driver was told %q, not %q", what, f.told, want)
	}
}

func TestWhichKernelsOfAGraphWaitAndRelease(t *testing.T) {
	f := newFixture(t)
	for program, want := range map[string]string{
		"k1":                 "k",
		"k8 k8 k8":           "r>r>w",
		"k8 k9 k8":           "k>w>w",
		"k64 k2048 k2049 k1": "k>wk>w",
		"k1 fill k1 k1":      "k-r>w",
		"k1 poll1 k1":        "r>w>w",
		"k4 k4 k4' k5'":      "r>wk>w",
		"k1 k1' fill' k1'":   "kk-k",
	} {
		f.chain(t, program)
		f.expect(t, program, want)
	}
}

func TestWhichLoopsAreUnrolled(t *testing.T) {
	f := newFixture(t)
	for body, want := range map[string]string{
		"k9":             "(k>l>g>l>g>l>g)",
		"k9 k9 k9 k9":    "(k>w>w>w>l>g>g>g>g)",
		"k9 k9 k9 k9 k9": "(k>w>w>w>w)",
		"k9 k9'":         "(kk)",
		"k9 fill":        "(k-)",
		"k9 k65":         "(k>w)",
	} {
		f.capture(t, func(g *xr.GraphCapture) error { return g.While(f.buffers[0], func() error { return f.queue(body) }) })
		f.expect(t, body, want)
	}
	f.capture(t, func(g *xr.GraphCapture) error {
		return g.While(f.buffers[0], func() error { return g.While(f.buffers[0], func() error { return f.queue("k9") }) })
	})
	f.expect(t, "a loop in a loop", "((k))")
}

func TestVariantsAreLoadedOnlyOnAnIdleDevice(t *testing.T) {
	f := newFixture(t)
	gate, side := xr.NewGate(), must(f.s.Device().NewStream(xr.StreamConfig{NonBlocking: true}))
	defer gate.Open()
	must(0, side.WaitGate(gate))
	g := f.chain(t, "k1 k1")
	must(0, g.Replay(nil))
	f.expect(t, "beside a gate", "kk")
	gate.Open()
	must(0, errors.Join(f.s.Device().Synchronize(t.Context()), g.Replay(nil)))
	f.expect(t, "afterwards", "r>w")
}

func TestAKernelRunsAsItIsWithoutVariants(t *testing.T) {
	f := newFixture(t)
	f.refuses = true
	f.chain(t, "k1 k1")
	f.expect(t, "after a failed build", "kk")

	t.Setenv("XPURUNTIME_OVERLAP", "0")
	f = newFixture(t)
	f.chain(t, "k1 k1")
	f.expect(t, "with the switch off", "kk")
}

func TestPlainLaunchesComeToWaitAndNeverRelease(t *testing.T) {
	f := newFixture(t)
	must(0, f.queue("k1"))
	f.expect(t, "the first launch", "k")
	for launches := 0; f.told == "k" && launches < 1e6; launches++ {
		must(0, errors.Join(f.queue("k1"), f.s.Synchronize(t.Context())))
	}
	f.expect(t, "a later one", "w")
	f.chain(t, "k1 k1")
	for program, want := range map[string]string{"k1": "w", "k64": "w", "k65": "k"} {
		must(0, f.queue(program))
		f.expect(t, program, want)
	}
}
