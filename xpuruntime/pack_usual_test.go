package xpuruntime

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

func TestAUsualArgumentIsPackedAsAnyOtherWouldBe(t *testing.T) {
	here, elsewhere := &Device{}, &Device{}
	s := &Stream{queue: &queue{device: here}}
	args := []Arg{NilArg(), BoolArg(true), UintArg(math.MaxUint64), HugeIntArg(1e30)}
	for _, edge := range []int64{0, math.MaxInt32, math.MinInt32, math.MaxUint32, math.MaxInt64} {
		args = append(args, IntArg(edge-1), IntArg(edge), IntArg(edge+1))
	}
	for _, value := range []float64{0, 0.1, 1e-50, math.MaxFloat32, 3.5e38, math.Inf(1), math.NaN()} {
		args = append(args, FloatArg(value), FloatArg(-value))
	}
	for _, item := range []DType{Float32, Float64, Float16, Int32, Int64, Uint8, Complex64} {
		for _, offset := range []int{0, 1, 4, 16} {
			for _, d := range []*Device{here, elsewhere} {
				args = append(args, BufferArg(&Buffer{memory: &allocation{device: d, address: 4096}, offset: offset, bytes: 64, dtype: item}))
			}
		}
	}
	parsed, err := signature.Parse("float a, double b, int c, unsigned d, long long e, size_t f, short g, bool h, " +
		"float2 i, float* j, const float* k, float4* l, double* m, void* n, char* o, const int* p, short* q")
	if err != nil {
		t.Fatal(err)
	}
	accepted := 0
	for i := range parsed.Params {
		p := &parsed.Params[i]
		for _, arg := range args {
			var short, long work
			for _, w := range []*work{&short, &long} {
				w.launch.Args, w.operands = make([]byte, parsed.Size), make([]operand, 0, 1)
			}
			if short.packUsual(here, []usualArg{usualArgOf(p)}, []Arg{arg}, 0) == 0 {
				continue
			}
			accepted++
			err := s.packArg(&long, p, i, arg)
			if err != nil || !bytes.Equal(short.launch.Args, long.launch.Args) || !slices.Equal(short.operands, long.operands) {
				t.Errorf("%v took %s (%#x) differently: %v", p, arg.describe(), arg.bits, err)
			}
		}
	}
	if accepted < len(parsed.Params) {
		t.Errorf("only %d arguments were usual", accepted)
	}
}
