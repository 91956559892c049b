package rewrite

// A block's threads take turns on one core, and only where they say so. The rewrites here add
// such places. None can change what a correct kernel computes, since CUDA promises no order
// among threads.

var assignments = []string{"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="}

// loop is the header of a for or while statement. Its fields are token indices.
type loop struct {
	condition, end int // the condition is [condition, end)
	close          int
}

func (r *rewriter) loopAt(i int) (l loop, ok bool) {
	if !r.is(i, "for", "while") || !r.is(i+1, "(") || r.tokens[i+1].partner == i+1 {
		return l, false
	}
	l = loop{condition: i + 2, close: r.tokens[i+1].partner}
	l.end = l.close
	if r.is(i, "while") {
		return l, true
	}
	l.condition = r.find(i+2, l.close, ";") + 1
	l.end = r.find(l.condition, l.close, ";")
	return l, l.end < l.close
}

func (r *rewriter) rewriteLoops() {
	found, strides := r.findVolatiles(), r.strideNames()
	volatiles := found.names
	if len(volatiles) > 0 && r.contains(0, len(r.tokens), "__shared__") && r.isBalanced() {
		r.keepWarpsInStep(found)
	}
	for i := range r.tokens {
		l, ok := r.loopAt(i)
		switch {
		case !ok:
		case r.mentions(l.end, l.close, strides):
			r.tokens[l.close].before += ", __xr::stride()"
		case r.find(l.condition, l.end, "=", "{") < l.end: // it may be a declaration
		case l.condition == l.end:
			if len(volatiles) > 0 && r.is(i, "for") {
				r.tokens[l.end].before += "__xr::poll(), true"
			}
		case r.is(i, "while") && r.addsStride(l, strides):
			r.tokens[l.condition].before += "__xr::stride(), "
		case len(volatiles) > 0 && r.is(i, "while") && !(l.end == l.condition+1 && r.is(l.condition, "0", "false")),
			r.mentions(l.condition, l.end, volatiles):
			r.tokens[l.condition].before += "__xr::poll(), "
		}
	}
}

// addsStride looks as far as the end of the body's first block or statement.
func (r *rewriter) addsStride(l loop, strides map[string]bool) bool {
	end := r.next(r.find(l.close+1, len(r.tokens), "{", ";"))
	return anyIn(l.close+1, end, func(i int) bool { return r.is(i, "+=") && r.mentions(i, r.find(i, end, ";", ")"), strides) })
}

// strideNames returns gridDim, and the names assigned a product of it.
func (r *rewriter) strideNames() map[string]bool {
	names := map[string]bool{"gridDim": true}
	for i := range r.tokens {
		if r.is(i, "=") && r.isIdentifier(i-1) {
			end := r.find(i, len(r.tokens), ";", ",", ")", "}")
			if r.contains(i, end, "gridDim") && !r.contains(i, end, "threadIdx", "blockIdx", "/") {
				names[r.at(i-1)] = true
			}
		}
	}
	return names
}
