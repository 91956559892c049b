package ptx

import (
	"regexp"
	"slices"
	"strings"
)

var (
	label      = regexp.MustCompile(`(?m)^\s*([\w$]+):(?:[^:]|$)`)
	branch     = regexp.MustCompile(`\bbra(?:\.uni)?\s+([\w$]+)`)
	store      = regexp.MustCompile(`\b(st|atom|red)\.[\w.:]+`)
	ownStorage = regexp.MustCompile(`\.(shared|local|param)\b`)
)

type span struct{ start, end int }

func (s span) holds(at int) bool { return s.start <= at && at <= s.end }

// loadsAfterStores reports whether a function makes a non-coherent load after a store to global memory:
// in a loop that holds both, or elsewhere. It goes by the order of the text, and only speed and
// rounding depend on it.
func loadsAfterStores(body string) (inLoop, elsewhere bool) {
	if !strings.Contains(body, ".nc") {
		return false, false
	}
	var stores []int
	for _, at := range store.FindAllStringIndex(body, -1) {
		if !ownStorage.MatchString(body[at[0]:at[1]]) {
			stores = append(stores, at[0])
		}
	}
	storing := slices.DeleteFunc(loops(body), func(loop span) bool { return !slices.ContainsFunc(stores, loop.holds) })
	for _, at := range nonCoherent.FindAllStringIndex(body, -1) {
		if slices.ContainsFunc(storing, func(loop span) bool { return loop.holds(at[0]) }) {
			inLoop = true
		} else if len(stores) > 0 && stores[0] < at[0] {
			elsewhere = true
		}
	}
	return inLoop, elsewhere
}

// loops returns the text between each backward branch and its target.
func loops(body string) (found []span) {
	labels := map[string]int{}
	for _, at := range label.FindAllStringSubmatchIndex(body, -1) {
		if name := body[at[2]:at[3]]; labels[name] == 0 {
			labels[name] = at[3]
		}
	}
	for _, at := range branch.FindAllStringSubmatchIndex(body, -1) {
		if target := labels[body[at[2]:at[3]]]; 0 < target && target < at[0] {
			found = append(found, span{target, at[0]})
		}
	}
	return found
}
