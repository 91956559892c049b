package cpukernel

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// A modelWarp runs each statement for all its active lanes at once, as GPUs before Volta did.
type modelWarp struct {
	v, x                        [32]uint32 // in shared memory, and in each lane's register
	broken, continued, returned uint32     // sets of lanes
}

type modelValue struct {
	code string
	of   func(w *modelWarp, lane uint32) uint32
}

type modelStatement struct {
	code string
	run  func(w *modelWarp, active uint32)
}

func (v modelValue) each(w *modelWarp) (values [32]uint32) {
	for lane := range uint32(32) {
		values[lane] = v.of(w, lane)
	}
	return values
}

func (v modelValue) among(w *modelWarp, active uint32) (holds uint32) {
	for lane, value := range v.each(w) {
		holds |= min(value, 1) << lane
	}
	return holds & active
}

type programWriter struct {
	*rand.Rand
	functions []modelStatement // the calls of those that are written
}

func (p programWriter) value() modelValue {
	k := p.Uint32N(32)
	if p.IntN(3) == 0 {
		return modelValue{fmt.Sprintf("(x * 5 + t + %d)", k), func(w *modelWarp, t uint32) uint32 { return w.x[t]*5 + t + k }}
	}
	return modelValue{fmt.Sprintf("(v[(t + %d) %% 32] * 3 + x)", k), func(w *modelWarp, t uint32) uint32 { return w.v[(t+k)%32]*3 + w.x[t] }}
}

func (p programWriter) below(limit uint32) modelValue {
	v := p.value()
	return modelValue{fmt.Sprintf("%s / 7 %% %d", v.code, limit), func(w *modelWarp, t uint32) uint32 { return v.of(w, t) / 7 % limit }}
}

func (p programWriter) assignment() modelStatement {
	v, k, toMemory := p.value(), p.IntN(32), p.IntN(3) > 0
	target := "x"
	if toMemory {
		target = fmt.Sprintf("v[t ^ %d]", k)
	}
	return modelStatement{target + " = " + v.code, func(w *modelWarp, active uint32) {
		for lane, value := range v.each(w) {
			if active>>lane&1 != 0 && toMemory {
				w.v[lane^k] = value
			} else if active>>lane&1 != 0 {
				w.x[lane] = value
			}
		}
	}}
}

func (p programWriter) block(depth int, inLoop bool) modelStatement {
	var parts []modelStatement
	code := ""
	for range 1 + p.IntN(3) {
		parts = append(parts, p.statement(depth, inLoop))
		code += parts[len(parts)-1].code + "\n"
	}
	if len(parts) > 1 || strings.Contains(code, "if") || p.IntN(2) == 0 {
		code = "{\n" + code + "}"
	}
	return modelStatement{code, func(w *modelWarp, active uint32) {
		for _, part := range parts {
			part.run(w, active&^(w.broken|w.continued|w.returned))
		}
	}}
}

func (p programWriter) statement(depth int, inLoop bool) modelStatement {
	switch kind := p.IntN(10); {
	case kind < 2 && depth > 0:
		c, first, second := p.below(2), p.block(depth-1, inLoop), p.block(depth-1, inLoop)
		if kind == 0 {
			second = modelStatement{"", func(*modelWarp, uint32) {}}
		} else {
			second.code = " else " + second.code
		}
		return modelStatement{"if (" + c.code + ") " + first.code + second.code, func(w *modelWarp, active uint32) {
			taken := c.among(w, active)
			first.run(w, taken)
			second.run(w, active&^taken)
		}}
	case kind < 5 && depth > 0:
		return p.loop(depth)
	case kind == 5:
		c, way := p.below(6), 0
		if inLoop {
			way = p.IntN(3)
		}
		return modelStatement{"if (!(" + c.code + ")) " + []string{"return;", "break;", "continue;"}[way], func(w *modelWarp, active uint32) {
			*[]*uint32{&w.returned, &w.broken, &w.continued}[way] |= active &^ c.among(w, active)
		}}
	case kind == 6 && len(p.functions) > 0:
		return p.functions[p.IntN(len(p.functions))]
	case kind == 7:
		first, second := p.assignment(), p.assignment()
		return modelStatement{first.code + ", " + second.code + ";", func(w *modelWarp, active uint32) {
			first.run(w, active)
			second.run(w, active)
		}}
	}
	only := p.assignment()
	return modelStatement{only.code + ";", only.run}
}

func (p programWriter) loop(depth int) modelStatement {
	c, body, form := p.below(4), p.block(depth-1, true), p.IntN(4)
	code := []string{
		"for (int i = 0; i < 4 && COND; i++) BODY",
		"{ int n = 0; while (n++ < 4 && COND) BODY }",
		"{ int n = 0; do BODY while (++n < 4 && COND); }",
		"for (int i : four) BODY",
	}[form]
	return modelStatement{strings.NewReplacer("COND", c.code, "BODY", body.code).Replace(code), func(w *modelWarp, active uint32) {
		broken, continued := w.broken, w.continued
		w.broken, w.continued = 0, 0
		for turn := range 4 {
			if form < 2 || form == 2 && turn > 0 {
				active = c.among(w, active)
			}
			body.run(w, active)
			active, w.continued = active&^(w.broken|w.returned), 0
		}
		w.broken, w.continued = broken, continued
	}}
}

// function returns a definition, and adds its call to those that later code may make.
func (p *programWriter) function(name string, depth int) string {
	body := p.block(depth, false)
	p.functions = append(p.functions, modelStatement{name + "(v, t, x);", func(w *modelWarp, active uint32) {
		returned := w.returned
		body.run(w, active)
		w.returned = returned
	}})
	return fmt.Sprintf("__device__ void %s(volatile unsigned* v, unsigned t, unsigned& x) { %s }\n", name, body.code)
}

func TestRandomWarpProgramsAgreeWithAModel(t *testing.T) {
	const programs = 24
	source, names := "__device__ const int four[4] = {};\n", ""
	var calls []modelStatement
	for seed := range uint64(programs) {
		p := programWriter{Rand: rand.New(rand.NewPCG(seed, 0))}
		for i, depth := range []int{1, 1, 3} {
			source += p.function(fmt.Sprintf("f%d_%d", seed, i), depth)
		}
		calls, names = append(calls, p.functions[2]), names+fmt.Sprint(" k", seed)
		source += fmt.Sprintf(`__global__ void k%d(unsigned* out) {
			__shared__ unsigned s[64];
			unsigned t = threadIdx.x %% 32, x = t * t, *v = s + threadIdx.x - t;
			v[t] = t * 11;
			%s
			out[threadIdx.x / 32 * 64 + t] = v[t], out[threadIdx.x / 32 * 64 + 32 + t] = x;
		}`+"\n", seed, p.functions[2].code)
	}
	loaded := load(t, source, names, "-G", "-w")
	for seed, call := range calls {
		var w modelWarp
		for lane := range uint32(32) {
			w.v[lane], w.x[lane] = lane*11, lane*lane
		}
		call.run(&w, 1<<32-1)
		out := array[uint32](t, 128)
		loaded.run(t, fmt.Sprint("k", seed), 1, 64, out)
		if !slices.Equal(out, slices.Concat(w.v[:], w.x[:], w.v[:], w.x[:])) {
			t.Errorf("program %d differs from the model", seed)
		}
	}
}
