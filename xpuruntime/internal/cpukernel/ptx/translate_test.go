package ptx

import (
	"math/rand/v2"
	"strings"
	"testing"
)

var operands = []Operand{{"=r", "x"}, {"r", "y"}, {"l", "p"}}

func TestWhatIsNotKnownIsRefusedByName(t *testing.T) {
	for text, want := range map[string]string{
		"add.cc.u32 %0, %1, %1;":                    "add.cc.u32",
		"cvt.sat.u8.u32 %0, %1;":                    "cvt.sat.u8.u32",
		"add.u32 %0, %1;":                           "add.u32",
		"mov.u32 %0, %%smid;":                       "%smid",
		"mov.u32 %0, %3;":                           "%3",
		"ld.shared::cluster.u32 %0, [%1];":          "ld.shared::cluster.u32",
		"cp.async.bulk.shared.global [%1], [%2], 4": "cp.async.bulk",
		"bra ELSEWHERE;":                            "a branch",
		"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0}, {%1}, {%1}, {%1};": "mma.sync",
	} {
		if code, err := Translate(Statement{text, operands}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %q and %v", text, code, err)
		}
	}
}

func TestMalformedTextGivesOneLineOrAnError(t *testing.T) {
	words := strings.Fields(`mov.b32 mov.b64 ld.v2.u32 st.shared.f32 atom.cas.b32 cvt.rn.f16x2.f32 setp.lt.s32 bar.sync bra
		shfl.sync.up.b32 cp.async.ca.shared.global ldmatrix.sync.aligned.x1.m8n8.b16 .reg .pred r<2> @p L: %0 %1 %2 , , ; { } {} [ ] [] | !`)
	random := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		text := ""
		for range random.IntN(9) {
			text += words[random.IntN(len(words))] + []string{" ", "\n"}[random.IntN(2)]
		}
		if code, err := Translate(Statement{text, operands}); (err == nil) == (code == "") || strings.Contains(code, "\n") {
			t.Fatalf("%q gave %q and %v", text, code, err)
		}
	}
}
