package toolkit

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/ptx"
)

func instructions(t *testing.T, cubin []byte, symbol string) []byte {
	t.Helper()
	cubin = bytes.Clone(cubin)
	binary.LittleEndian.PutUint32(cubin[20:], uint32(elf.EV_CURRENT)) // CUDA 12 has its own version there
	file, err := elf.NewFile(bytes.NewReader(cubin))
	if err != nil {
		t.Fatal(err)
	}
	text, err := file.Section(".text." + symbol).Data()
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestAssemblingGivesTheCodeThatBuildingDoes(t *testing.T) {
	withEachNVRTC(t, func(t *testing.T, c *Compiler) {
		for _, options := range [][]string{nil, {"--fmad=false", "--maxrregcount=24"}, {"-Xptxas=-O1"}} {
			built := build(t, c, driver.Source{Names: []string{"k"}, Options: options, Code: `
__device__ int unused;
__global__ void __launch_bounds__(64) k(double* x) {
    __shared__ double s[64];
    s[threadIdx.x] = pow(x[0], x[1]);
    __syncthreads();
    x[threadIdx.x] = s[63 - threadIdx.x] / x[2] + x[3] * x[4];
}`})
			symbol := built.Symbols[0]
			want, k := instructions(t, built.Code, symbol), ptx.Parse(string(built.PTX)).Kernel(symbol)
			for statements, same := range map[string]bool{
				k.Waiting(ptx.Proceed): false, k.Waiting(ptx.Release): false, k.Waiting(ptx.CheckGuard): false,
				strings.Replace(k.Waiting(ptx.Proceed), "griddepcontrol.wait;", "", 1): true,
			} {
				code, err := c.Assemble(t.Context(), statements, options)
				if err != nil {
					t.Fatal(err)
				}
				if bytes.Equal(instructions(t, code, symbol), want) != same {
					t.Errorf("with %q, the code being the same is not %v", options, same)
				}
			}
		}
	})
}
