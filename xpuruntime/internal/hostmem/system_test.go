package hostmem

import (
	"testing"
	"testing/fstest"
)

func TestMemoryFollowsControlGroups(t *testing.T) {
	const total, free = 1 << 30, 1 << 10
	for name, c := range map[string]struct {
		files            map[string]string
		total, available int64
	}{
		"no files":    {nil, total, free},
		"reclaimable": {map[string]string{"proc/meminfo": "MemFree: 1 kB\nMemAvailable:   8 kB\n"}, total, 8192},
		"version 2, limited by a parent": {map[string]string{
			"proc/self/cgroup":               "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max":   "max\n",
			"sys/fs/cgroup/a/memory.max":     "1000\n",
			"sys/fs/cgroup/a/memory.current": "900\n",
			"sys/fs/cgroup/a/memory.stat":    "anon 600\ninactive_file 200\nactive_file 100\n",
		}, 1000, 400},
		"version 1, in a container": {map[string]string{
			"proc/self/cgroup":                           "5:cpu:/x\n4:memory:/docker/x\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "1200\n",
		}, 1000, 0},
		"version 1, with room": {map[string]string{
			"proc/self/cgroup":                           "5:cpu:/\n4:memory:/hidden\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "600\n",
		}, 1000, 400},
		"tighter than the kernel's estimate": {map[string]string{
			"proc/meminfo":                     "MemAvailable: 8192 kB\n",
			"proc/self/cgroup":                 "0::/pod/job\n",
			"sys/fs/cgroup/pod/job/memory.max": "max\n",
			"sys/fs/cgroup/pod/memory.max":     "1000\n",
			"sys/fs/cgroup/pod/memory.current": "600\n",
			"sys/fs/cgroup/pod/memory.stat":    "anon 300\ninactive_file 200\nactive_file 100\n",
		}, 1000, 700},
	} {
		root := fstest.MapFS{}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		if total, available := refineMemory(root, total, free); total != c.total || available != c.available {
			t.Errorf("%s: got %d of %d", name, available, total)
		}
	}
}
