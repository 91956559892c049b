package xpuruntime

import (
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// nullDriver is a device whose launches do nothing, so that only the runtime's own cost is left.
type nullDriver struct{ driver.Device }

type nullStream struct{ driver.Stream }

func (d nullDriver) NewStream(priority int, nonBlocking bool) (driver.Stream, error) {
	s, err := d.Device.NewStream(priority, nonBlocking)
	return nullStream{s}, err
}

func (nullStream) Launch(*driver.Launch) error { return nil }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func BenchmarkLaunch(b *testing.B) {
	d := (*Device)(queue.NewDevice("null", 0, nullDriver{must(cpu.Backend.Open(0))}))
	source := Source{Names: []string{"axpy"}, Code: "__global__ void axpy(float a, const float* x, float* y, int n) {}"}
	k := must(must(d.Compile(b.Context(), source)).Kernel("axpy"))
	s, spec := must(d.NewStream(StreamConfig{NonBlocking: true})), BufferSpec{Shape: []int{256}, DType: Float32}
	args := []Arg{FloatArg(2), BufferArg(must(s.Allocate(b.Context(), spec))), BufferArg(must(s.Allocate(b.Context(), spec))), IntArg(256)}
	config := LaunchConfig{Grid: Dim(1), Block: Dim(256)}
	b.ReportAllocs()
	for b.Loop() {
		must(0, s.LaunchArgs(k, &config, args))
	}
}
