package toolkit

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
)

var searchPaths struct {
	sync.Mutex
	dirs []string
}

// AddSearchPaths names site-packages folders that may hold NVIDIA's wheels. They are searched after
// those in XPURUNTIME_SEARCH_PATH, and before conda, CUDA_HOME and the system.
func AddSearchPaths(dirs ...string) {
	searchPaths.Lock()
	defer searchPaths.Unlock()
	for _, dir := range dirs {
		if !slices.Contains(searchPaths.dirs, dir) {
			searchPaths.dirs = append(searchPaths.dirs, dir)
		}
	}
}

// An installation is a place that may hold NVRTC, other libraries, headers or nvcc.
type installation struct {
	libraries []string
	includes  []string
	nvcc      string
	major     int // what the layout alone says of the headers' version, or 0
}

// installations lists the places to search, best first.
func installations() []installation {
	searchPaths.Lock()
	dirs := append(filepath.SplitList(os.Getenv("XPURUNTIME_SEARCH_PATH")), searchPaths.dirs...)
	searchPaths.Unlock()

	var all []installation
	for _, dir := range dirs {
		all = append(all, wheels(dir)...)
	}
	// A conda environment keeps site-packages in lib/pythonX.Y, and need not be activated.
	for _, dir := range dirs {
		if root := filepath.Join(dir, "../../.."); exists(filepath.Join(root, "conda-meta")) {
			all = append(all, prefix(root))
		}
	}
	for _, variable := range []string{"CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"} {
		if root := os.Getenv(variable); root != "" {
			all = append(all, prefix(root))
		}
	}
	versioned := matches("/usr/local", "cuda-*")
	slices.Reverse(versioned)
	for _, root := range slices.Concat([]string{"/usr/local/cuda", "/opt/cuda"}, versioned, []string{"/usr"}) {
		all = append(all, prefix(root))
	}
	return all
}

// wheels describes the two layouts of NVIDIA's pip packages. A relative folder is skipped, so
// that no library is loaded from wherever the process happens to run.
func wheels(sitePackages string) []installation {
	if !filepath.IsAbs(sitePackages) {
		return nil
	}
	in := func(path string) string { return filepath.Join(sitePackages, "nvidia", path) }
	return []installation{{
		libraries: []string{in("cu13/lib")},
		includes:  []string{in("cu13/include"), in("cu13/include/cccl")},
		nvcc:      in("cu13/bin/nvcc"),
		major:     13,
	}, {
		libraries: []string{in("cuda_nvrtc/lib"), in("nvjitlink/lib"), in("cuda_runtime/lib")},
		includes:  []string{in("cuda_runtime/include"), in("cuda_cccl/include"), in("cuda_nvcc/include")},
		major:     12,
	}}
}

// prefix describes a toolkit, a conda environment or a system.
func prefix(root string) installation {
	found := installation{nvcc: filepath.Join(root, "bin/nvcc")}
	for _, base := range append([]string{root}, matches(filepath.Join(root, "targets"), "*-linux")...) {
		lib, include := filepath.Join(base, "lib"), filepath.Join(base, "include")
		found.libraries = append(append(found.libraries, lib+"64", lib), matches(lib, "*-linux-gnu")...)
		if headerMajor(include) != 0 {
			found.includes = append(found.includes, include, filepath.Join(include, "cccl"))
		}
	}
	return found
}

// includeDirs returns the header folders of one major version, those of first before the others.
// A wheel may lack what a toolkit beside it has, such as libcu++.
func includeDirs(first installation, all []installation, major int) []string {
	var dirs []string
	for _, place := range append([]installation{first}, all...) {
		version := place.headersMajor()
		for _, dir := range place.includes {
			if resolved, err := filepath.EvalSymlinks(dir); err == nil && version == major && !slices.Contains(dirs, resolved) {
				dirs = append(dirs, resolved)
			}
		}
	}
	return dirs
}

// headersMajor returns the major version of the place's headers, or 0 if nothing tells it.
func (place installation) headersMajor() int {
	if len(place.includes) == 0 {
		return place.major
	}
	return cmp.Or(headerMajor(place.includes[0]), place.major)
}

const versionHeader = "cuda_runtime_api.h"

var versionMacro = regexp.MustCompile(`#define\s+CUDART_VERSION\s+(\d+)`)

// headerMajor returns the major version of the CUDA headers in dir, or 0 if it has none.
func headerMajor(dir string) int {
	file, err := os.Open(filepath.Join(dir, versionHeader))
	if err != nil {
		return 0
	}
	defer file.Close()
	start := make([]byte, 32<<10) // each build asks, and the macro follows the licence in a file of 600 kB
	n, _ := io.ReadFull(file, start)
	match := versionMacro.FindSubmatch(start[:n])
	if match == nil {
		return 0
	}
	version, _ := strconv.Atoi(string(match[1]))
	return version / 1000
}

// matches is filepath.Glob for a directory whose own name is no pattern.
func matches(dir, pattern string) []string {
	paths, _ := fs.Glob(os.DirFS(dir), pattern)
	for i, name := range paths {
		paths[i] = filepath.Join(dir, name)
	}
	return paths
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
