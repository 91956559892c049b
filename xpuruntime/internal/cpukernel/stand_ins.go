package cpukernel

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// A header that matches one of these gets its text, in place of any real one, which would need NVIDIA's compiler.
var standIns = []struct {
	header *regexp.Regexp
	text   string
}{
	{
		regexp.MustCompile(`^cuda/std/(algorithm|array|bit|cassert|cfloat|climits|cmath|concepts|cstddef|cstdint|cstdlib|cstring|` +
			`functional|initializer_list|iterator|limits|numeric|optional|ratio|span|tuple|type_traits|utility|variant)$`),
		"#include <$1>\nnamespace cuda::std { using namespace ::std; }\n",
	},
	{regexp.MustCompile(`^(cub/.*\.cuh|cuda/functional)$`), "#include <cub/cub.cuh>\n"},
	{regexp.MustCompile(`^cuda/ptx$`), "namespace cuda::ptx {}\n"},
	{regexp.MustCompile(`^cuda/std/atomic$`), "#include <cuda/atomic>\n"},
	{regexp.MustCompile(`^cuda_pipeline_primitives\.h$`), "#include <cuda_pipeline.h>\n"},
	{regexp.MustCompile(`^cufft\w*\.h$`), "#include <cuComplex.h>\ntypedef float cufftReal;\ntypedef double cufftDoubleReal;\n" +
		"typedef cuComplex cufftComplex;\ntypedef cuDoubleComplex cufftDoubleComplex;\ntypedef int cufftHandle;\n" +
		"typedef cuComplex (*cufftCallbackLoadC)(void*, size_t, void*, void*);\n" +
		"typedef void (*cufftCallbackStoreC)(void*, size_t, cuComplex, void*, void*);\n"},
	{regexp.MustCompile(`^(cublas|cusparse|cusolver)\w*\.h$`), "#include <cuComplex.h>\n#include <cuda_bf16.h>\n"},
	{regexp.MustCompile(`^curand_kernel\.h$`), "#include <xpuruntime/curand_types.h>\n"},
	// PyTorch's headers bring these with them, and sources count on it.
	{regexp.MustCompile(`^(torch|ATen|c10)/`), "#include <cfloat>\n#include <cuda_bf16.h>\n"},
	// Only host code has a use for the rest.
	{regexp.MustCompile(`^(thrust|pybind11|nvtx3)/|^(curand|cudnn|nccl|npp\w*|nvjpeg|nvml|nvrtc|nvToolsExt\w*|cudaGL|cudaEGL|cudaProfiler|` +
		`cudaTypedefs|cuda_(\w+_interop|profiler_api|occupancy|device_runtime_api|texture_types)|builtin_types|channel_descriptor|` +
		`(device|driver|library|surface|texture)_types|(device|device_atomic|driver|math|texture_fetch)_functions|host_defines|` +
		`sm_\d+_\w+)\.h$`), ""},
}

// addStandIns writes those that the headers need, and reports whether any is new.
func (b *builder) addStandIns(headers []string) (added bool, err error) {
	for _, header := range headers {
		for _, standIn := range standIns {
			match := standIn.header.FindStringSubmatchIndex(header)
			if match == nil || slices.Contains(b.standIns, header) || !filepath.IsLocal(header) {
				continue
			}
			path := filepath.Join(standInDir, header)
			if err := os.MkdirAll(filepath.Join(b.dir, filepath.Dir(path)), 0o700); err != nil {
				return false, err
			}
			if err := b.write(path, string(standIn.header.ExpandString(nil, standIn.text, header, match))); err != nil {
				return false, err
			}
			b.standIns, added = append(b.standIns, header), true
		}
	}
	return added, nil
}
