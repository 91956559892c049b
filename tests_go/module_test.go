package conformance

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

func TestAFileIsLinkedAndInspected(t *testing.T) {
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "value.h"), []byte("#warning mind the gap\n__device__ int value();"), 0o600))
	check(os.WriteFile(filepath.Join(dir, "put.cu"),
		[]byte("#include \"value.h\"\n__global__ void __launch_bounds__(64) put(int* x) { *x = value(); }"), 0o600))
	if _, err := xr.ReadUnit(filepath.Join(dir, "absent.cu")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an absent file gave %v", err)
	}
	source := xr.Source{Code: "__device__ int value() { return 7; }", Units: []xr.Unit{must(xr.ReadUnit(filepath.Join(dir, "put.cu")))}}
	onEachDevice(t, func(f *fixture) {
		module := must(f.device.Compile(f.ctx, source))
		defer module.Close()
		if !slices.Equal(module.Names(), []string{"put"}) || !module.HasWarnings() || !strings.Contains(module.Log(), "mind the gap") {
			f.Errorf("the module has %q, and the log %q", module.Names(), module.Log())
		}
		put := must(module.Kernel("put"))
		block := must(put.SuggestBlock(0))
		if block > 64 || must(put.Attributes()).MaxThreads != 64 || must(put.Occupancy(xr.Dim(block), 0)) < 1 {
			f.Errorf("the suggested block is %d, with %+v", block, must(put.Attributes()))
		}
		x := f.ints(0)
		check(f.stream.Launch(put, oneThread, x))
		f.wantInts(x, 7)
	})
}
