package kernel

import (
	"math"
	"testing"
)

// widen is the exact value of a finite 16-bit float with that many bits of fraction.
func widen(bits uint64, fractionBits int) float64 {
	exponent, fraction := int(bits>>fractionBits), float64(bits&(1<<fractionBits-1))
	if exponent > 0 {
		fraction += float64(int(1) << fractionBits)
	}
	return math.Ldexp(fraction, max(exponent, 1)-(1<<(14-fractionBits)-1)-fractionBits)
}

func TestNarrowFloatRoundsEveryValueAndEveryTie(t *testing.T) {
	for fractionBits, one := range map[int]uint64{10: 0x3c00, 7: 0x3f80} {
		infinity := uint64(0x7fff) >> fractionBits << fractionBits
		expect := func(value float64, want uint64) {
			if got, infinite := narrowFloat(value, fractionBits); got != want || infinite != (want&0x7fff == infinity) {
				t.Fatalf("%g with %d fraction bits gave %#x, %v; want %#x", value, fractionBits, got, infinite, want)
			}
		}
		expect(1, one)
		expect(math.MaxFloat64, infinity)
		for bits := range infinity {
			value := widen(bits, fractionBits)
			tie := (value + widen(bits+1, fractionBits)) / 2
			expect(value, bits)
			expect(-value, bits|0x8000)
			expect(tie, bits+bits&1)
			expect(math.Nextafter(tie, 0), bits)
			expect(math.Nextafter(tie, math.Inf(1)), bits+1)
		}
	}
}
