package ptx

import (
	"strings"
	"testing"
)

const head = "// Generated\n.version 8.0\n.target sm_90\n.address_size 64\n"

func entry(body string) string {
	return ".visible .entry k(\n.param .u64 k_param_0\n)\n.maxntid 64, 1, 1\n{\n" + body + "\nret;\n}\n"
}

func kernelOf(text string) *Kernel {
	if m := Parse(text); m != nil {
		return m.Kernel("k")
	}
	return nil
}

func TestAKernelTakesOnlyWhatItReaches(t *testing.T) {
	k := kernelOf(head + `.func (.param .b32 r) helper(.param .b32 a);
.global .align 4 .b8 counter[4];
.const .align 4 .b8 table[8] = {1, 2};
.global .align 4 .b8 __cudart_i2opi_f[24] = {65, 144};
.extern .shared .align 16 .b8 dynamic[];
.visible .entry other() { ld.const.u32 %r1, [table+4]; st.global.u32 [counter], %r1; }
` + entry("// counter } is only mentioned\nmov.u32 %r1, dynamic;\n{ call.uni (r),\nhelper,\n(a); }") +
		`.func (.param .b32 r) helper(.param .b32 a) { ld.global.nc.u32 %r1, [__cudart_i2opi_f+4]; }`)
	text := k.Waiting(Proceed)
	for word, want := range map[string]int{"helper(": 2, "__cudart_i2opi_f[24]": 1, "dynamic[]": 1, "counter": 0, "table": 0, "other": 0, ".nc": 0} {
		if got := strings.Count(text, word); got != want {
			t.Errorf("%q stands %d times, not %d, in\n%s", word, got, want, text)
		}
	}
}

func TestTheWaitComesFirst(t *testing.T) {
	k := kernelOf(head + entry("@%p1 ret;\nld.global.L1::no_allocate.nc.u32 %r1, [%rd1];"))
	const rest = "\n\n@%p1 ret;\nld.global.L1::no_allocate.u32 %r1"
	for then, want := range map[Entry]string{
		Proceed:    "1, 1\n{\ngriddepcontrol.wait;" + rest,
		Release:    "1, 1\n{\ngriddepcontrol.wait;\ngriddepcontrol.launch_dependents;" + rest,
		CheckGuard: "k_param_0\n, .param .u64 xpu_guard)\n.maxntid 64, 1, 1\n{\ngriddepcontrol.wait;\n{",
	} {
		if text := k.Waiting(then); !strings.Contains(text, want) {
			t.Errorf("%q gave\n%s", then, text)
		}
	}
}

func TestRefusals(t *testing.T) {
	const load, write = "ld.global.nc.f32 %f1, [%rd1];\n", "st.global.f32 [%rd2], %f1;\n"
	for name, text := range map[string]string{
		"an older GPU":          strings.Replace(head, "sm_90", "sm_89", 1) + entry(""),
		"a debug build":         strings.Replace(head, "sm_90", "sm_90, debug", 1) + entry(""),
		"line numbers":          head + entry(".loc 1 1 0") + `.file 1 "kernel.cu"`,
		"no such kernel":        head,
		"cut short":             head + ".visible .entry k() {",
		"a variable":            head + ".global .u32 n;\n" + entry("ld.global.u32 %r1, [n];"),
		"a managed variable":    head + ".global .attribute(.managed) .align 4 .u32 n;\n" + entry("mov.u64 %rd1, n;"),
		"a callee's variable":   head + ".global .u32 n;\n.func f() { st.global.u32 [n+0], 1; }\n" + entry("call.uni f, ();"),
		"a variable of its own": head + entry(".global .u32 n;"),
		"a constant":            head + ".const .u32 c;\n" + entry("mov.u64 %rd1, c;"),
		"a constant by address": head + entry("ld.const.u32 %r1, [%rd1];"),
		"a texture":             head + entry("tex.1d.v4.f32.s32 {%f1, %f2, %f3, %f4}, [%rd1, {%r1}];"),
		"a surface":             head + entry("suld.b.1d.b32.trap {%r1}, [%rd1, {%r2}];"),
		"a uniform load":        head + entry("ldu.global.f32 %f1, [%rd1];"),
		"a tensor map":          head + entry("cp.async.bulk.tensor.1d.shared::cluster.global [%r1], [%rd1, {%r2}], [%r3];"),
		"clusters":              head + ".entry k()\n.reqnctapercluster 2, 1, 1\n{ ret; }",
		"its own wait":          head + entry("griddepcontrol.wait;"),
		"its own release":       head + entry("griddepcontrol.launch_dependents;"),
		"an outside call":       head + ".extern .func (.param .b32 r) vprintf(.param .b64 a);\n" + entry("call.uni (r), vprintf, (a);"),
		"another kernel":        head + ".entry child() { ret; }\n" + entry("mov.u64 %rd1, child;"),
		"function pointers":     head + ".entry other() { p: .callprototype _ (); }\n" + entry(""),
		"a load after a store":  head + entry(write+load),
		"a product in a loop":   head + entry("$L1:\n"+load+"mul.f32 %f1, %f1, %f1;\n"+write+"@%p1 bra $L1;"),
	} {
		if kernelOf(text) != nil {
			t.Errorf("a kernel with %s was taken", name)
		}
	}
}

func TestOnlyALoopThatStoresHasItsLoadsHeldBack(t *testing.T) {
	const load, loop = "ld.global.nc.f32 %f1, [%rd1];\n", "@%p1 bra $L1;\n"
	for body, want := range map[string]bool{
		"$L1:\n" + load + "st.global.f32 [%rd2], %f1;\n" + loop:               true,
		"$L1:\n" + load + "atom.add.u32 %r1, [%rd2], 1;\n" + loop:             true,
		"$L1:\n" + load + loop + "st.global.f32 [%rd2], %f1;":                 false,
		"$L1:\n" + load + "st.shared.f32 [%r2], %f1;\n" + loop:                false,
		"$L1:\nld.global.f32 %f1, [%rd1];\nst.global.f32 [%rd2], %f1;" + loop: false,
	} {
		if got := kernelOf(head + entry(body)).LoadsInOrder; got != want {
			t.Errorf("LoadsInOrder is %v for\n%s", got, body)
		}
	}
}
