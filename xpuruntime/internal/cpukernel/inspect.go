package cpukernel

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"

func (m *image) Names() []string {
	names := make([]string, len(m.Kernels))
	for i, kernel := range m.Kernels {
		names[i] = kernel.Name
	}
	return names
}

func (m *image) Output() driver.Output { return driver.Output{Log: m.Log} }

func (f *function) Attributes() (driver.Attributes, error) {
	return driver.Attributes{SharedBytes: f.staticShared, MaxThreads: f.maxThreads}, nil
}

// Occupancy is 1, since a core runs one block at a time.
func (f *function) Occupancy(_, _ int) (int, error) { return 1, nil }

func (f *function) Handle() uintptr { return 0 }
