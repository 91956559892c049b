package toolkit

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// The major versions of CUDA whose NVRTC can be used.
const (
	oldestMajor = 12
	newestMajor = 13
)

// Target says what compiled code must run on. A zero field accepts anything.
type Target struct {
	DriverMajor  int // the driver's CUDA version
	Architecture int // such as 90 for compute capability 9.0
}

// Compiler is a loaded NVRTC with the headers that go with it.
type Compiler struct {
	nvrtc    *cuda.NVRTC
	path     string
	includes []string
	target   Target
	places   []installation // where its other tools are looked for, its own first
}

// Find returns the first NVRTC that can compile for the target. It searches anew each time, so a
// program can follow the error's advice and try again.
func Find(target Target) (*Compiler, error) {
	// The last place is the loader's own search path.
	return find(target, append(installations(), installation{libraries: []string{""}}))
}

func find(target Target, places []installation) (*Compiler, error) {
	var rejected []string
	for _, place := range places {
		for _, path := range place.candidates(target) {
			nvrtc, err := load(path)
			if err == nil && target.Architecture != 0 && target.Architecture < nvrtc.Architectures[0] {
				err = fmt.Errorf("%s no longer supports sm_%d", path, target.Architecture)
			}
			if err == nil {
				return &Compiler{nvrtc, path, includeDirs(place, places, nvrtc.Major), target, append([]installation{place}, places...)}, nil
			}
			if filepath.Base(path) != path {
				rejected = append(rejected, "\n  "+err.Error())
			}
		}
	}
	major := newestMajor
	if target.DriverMajor == oldestMajor || target.Architecture != 0 && target.Architecture < 75 {
		major = oldestMajor
	}
	return nil, fault.New(fault.Compile, "found no NVRTC that can compile kernels for a GPU here; %s%s",
		installAdvice(major), strings.Join(rejected, ""))
}

func installAdvice(major int) string {
	return fmt.Sprintf(fault.Spell("set XPURUNTIME_SEARCH_PATH to a site-packages with NVIDIA's CUDA %[1]d wheels",
		`install xpuruntime's cu%[1]d extra (pip install ".[cu%[1]d]" in its source folder)`)+
		", or set CUDA_HOME to a CUDA %[1]d toolkit", major)
}

// candidates lists the versions of NVRTC whose output the driver can load, newest first.
func (place installation) candidates(target Target) []string {
	var paths []string
	for major := min(newestMajor, cmp.Or(target.DriverMajor, newestMajor)); major >= oldestMajor; major-- {
		for _, dir := range place.libraries {
			if path := filepath.Join(dir, fmt.Sprint("libnvrtc.so.", major)); dir == "" || exists(path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

var loaded = struct {
	sync.Mutex
	byPath map[string]*cuda.NVRTC
}{byPath: map[string]*cuda.NVRTC{}}

func load(path string) (*cuda.NVRTC, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if nvrtc := loaded.byPath[path]; nvrtc != nil {
		return nvrtc, nil
	}
	// NVRTC opens its builtins by name, and some wheels do not tell the loader to look beside it.
	var builtins []string
	if dir, name := filepath.Split(path); dir != "" {
		builtins = matches(dir, "libnvrtc-builtins.so"+filepath.Ext(name)+".*")
	}
	nvrtc, err := cuda.LoadNVRTC(path, builtins...)
	if err == nil {
		loaded.byPath[path] = nvrtc
	}
	return nvrtc, err
}

// String gives the version and the library's path.
func (c *Compiler) String() string {
	return fmt.Sprintf("NVRTC %d.%d (%s)", c.nvrtc.Major, c.nvrtc.Minor, c.path)
}

// DescribeHeaders lists the folders of CUDA's headers, or says how to get those that are missing.
func (c *Compiler) DescribeHeaders() (string, error) {
	var missing []string
	for _, header := range []string{"cuda_fp16.h", "cuda/std/type_traits", "crt/mma.h"} {
		if !c.hasHeader(header) {
			missing = append(missing, "<"+header+">")
		}
	}
	found := strings.Join(c.includes, string(filepath.ListSeparator))
	if missing != nil {
		return found, fault.New(fault.Compile, "CUDA's headers are incomplete (no %s), so some kernels will not compile; %s",
			strings.Join(missing, ", "), installAdvice(c.nvrtc.Major))
	}
	return found, nil
}

func (c *Compiler) hasHeader(name string) bool {
	return slices.ContainsFunc(c.includes, func(dir string) bool { return exists(filepath.Join(dir, name)) })
}

// beside lists the libraries of that name, from the places that are not for another major version.
func (c *Compiler) beside(name string) (paths []string) {
	for _, place := range c.places {
		for _, dir := range place.libraries {
			if path := filepath.Join(dir, name); dir != "" && exists(path) && cmp.Or(place.headersMajor(), c.nvrtc.Major) == c.nvrtc.Major {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// identity changes whenever a compiler or the headers are installed anew, even at one version.
func (c *Compiler) identity() []string {
	identity := []string{c.String()}
	for _, variable := range []string{"CXX", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"} {
		identity = append(identity, os.Getenv(variable))
	}
	for _, path := range slices.Concat([]string{c.path}, c.includes, c.nvccCandidates()) {
		if info, err := os.Stat(path); err == nil {
			identity = append(identity, fmt.Sprint(path, info.Size(), info.ModTime().UnixNano()))
		}
	}
	return identity
}
