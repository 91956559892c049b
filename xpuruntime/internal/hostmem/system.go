package hostmem

import (
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

var systemRoot = os.DirFS("/")

// cgroupLayout names the memory files of one version of control groups.
type cgroupLayout struct {
	controller   string // as /proc/self/cgroup lists it
	mount        string
	limit, usage string
	cachePrefix  string // of the file-cache keys in memory.stat
}

var cgroupLayouts = []cgroupLayout{
	{"", "sys/fs/cgroup", "memory.max", "memory.current", ""},
	{"memory", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
}

// ProcessorName returns the model of the host's processor.
func ProcessorName() string {
	if name, ok := field(readFile(systemRoot, "proc/cpuinfo"), "model name"); ok {
		return name
	}
	return runtime.GOARCH + " processor"
}

// Installed returns the size of the host's memory.
func Installed() int64 {
	total, _ := physicalMemory()
	return total
}

// Room returns the memory that this process may have, and how much more it can take without swapping
// or being killed.
func Room() (total, available int64) {
	total, available = physicalMemory()
	return refineMemory(systemRoot, total, available)
}

// physicalMemory sets no bound if the system does not say.
func physicalMemory() (total, free int64) {
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) != nil {
		return 1 << 60, 1 << 60
	}
	return int64(system.Totalram) * int64(system.Unit), int64(system.Freeram) * int64(system.Unit)
}

// refineMemory adds the cache that the system can reclaim, and applies control groups' limits.
func refineMemory(root fs.FS, total, available int64) (int64, int64) {
	if kib, ok := numberField(readFile(root, "proc/meminfo"), "MemAvailable"); ok {
		available = kib << 10
	}
	for line := range strings.Lines(readFile(root, "proc/self/cgroup")) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for _, layout := range cgroupLayouts {
			if len(parts) < 3 || !slices.Contains(strings.Split(parts[1], ","), layout.controller) {
				continue
			}
			for group := path.Join("/", parts[2]); ; group = path.Dir(group) {
				if limit, used, ok := layout.read(root, group); ok {
					total, available = min(total, limit), min(available, limit-used)
				}
				if group == "/" {
					break
				}
			}
		}
	}
	return total, max(0, available)
}

// read returns a group's limit, if it has one, and its use less the page cache, which gives way.
func (l cgroupLayout) read(root fs.FS, group string) (limit, used int64, ok bool) {
	read := func(name string) string { return readFile(root, path.Join(l.mount, group, name)) }
	if limit, ok = number(read(l.limit)); !ok {
		return 0, 0, false
	}
	used, _ = number(read(l.usage))
	stat := read("memory.stat")
	active, _ := numberField(stat, l.cachePrefix+"active_file")
	inactive, _ := numberField(stat, l.cachePrefix+"inactive_file")
	return limit, max(0, used-active-inactive), true
}

// readFile returns "" for a file that this system lacks.
func readFile(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return string(data)
}

// field finds the value of a line such as "key: value" or "key value".
func field(text, key string) (string, bool) {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(value, ": \t\n"), true
		}
	}
	return "", false
}

func numberField(text, key string) (int64, bool) {
	value, _ := field(text, key)
	return number(strings.TrimSuffix(value, "kB"))
}

func number(text string) (int64, bool) {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	return n, err == nil
}
