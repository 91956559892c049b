package xpuruntime

import (
	"fmt"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cpukernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcache"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/toolkit"
)

// AddSearchPaths names Python site-packages folders in which to look for NVIDIA's wheels of NVRTC
// and the CUDA headers. Call it before the first kernel is compiled.
func AddSearchPaths(dirs ...string) { toolkit.AddSearchPaths(dirs...) }

// Finding is one line of [Diagnose]: what was found, or the problem and its remedy.
type Finding struct{ Topic, Found, Problem string }

// Diagnose describes the devices, the driver and the compilers of this machine.
func Diagnose() []Finding {
	var findings []Finding
	add := func(topic string, describe func() (string, error)) {
		if found, err := describe(); err != nil {
			findings = append(findings, Finding{Topic: topic, Problem: err.Error()})
		} else {
			findings = append(findings, Finding{Topic: topic, Found: found})
		}
	}
	add("default device", func() (string, error) {
		device, err := OpenDevice("")
		if err != nil {
			return "", err
		}
		return device.String(), nil
	})
	gpus, _ := cuda.Count() // the driver's own line explains a failure
	for _, name := range namesOf(gpus) {
		add(name.String(), name.describe)
	}
	add("CUDA driver", cuda.DescribeDriver)
	add("NVRTC", cuda.DescribeCompiler)
	add("CUDA headers", cuda.DescribeHeaders)
	add("nvcc", cuda.DescribeNVCC)
	add("C++ compiler", cpukernel.DescribeCompiler)
	return append(findings, Finding{Topic: "kernel cache", Found: kernelcache.Default().Dir()})
}

func (n deviceName) describe() (string, error) {
	device, err := n.open()
	if err != nil {
		return "", err
	}
	info := device.impl().Info()
	processors := fmt.Sprintf("%d cores", info.Processors)
	if n.backend == cuda.Backend {
		processors = fmt.Sprintf("%d multiprocessors, compute capability %d.%d", info.Processors, info.Major, info.Minor)
	}
	return fmt.Sprintf("%s, %s, %s", info.Name, dtype.FormatBytes(int(info.TotalMemory)), processors), nil
}
