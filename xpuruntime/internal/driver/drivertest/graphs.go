package drivertest

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// numbered sets the IDs in place, each parent before its body.
func numbered(nodes []driver.Node) []driver.Node {
	next := 0
	var number func([]driver.Node)
	number = func(nodes []driver.Node) {
		for i := range nodes {
			nodes[i].ID = next
			next++
			number(nodes[i].Body)
		}
	}
	number(nodes)
	return nodes
}

// chain makes each node follow the one before.
func chain(nodes ...driver.Node) []driver.Node {
	for i := 1; i < len(nodes); i++ {
		nodes[i].After = []int{i - 1}
	}
	return nodes
}

func (f *fixture) graph(nodes ...driver.Node) driver.Graph {
	f.Helper()
	graph, err := f.device.NewGraph(numbered(nodes))
	f.must(err)
	f.later(graph.Destroy)
	return graph
}

func (f *fixture) replay(graph driver.Graph) {
	f.Helper()
	f.must(f.main.Replay(graph))
}

// appendNode appends a decimal digit to the int32 at x, which shows the order of the work.
func (f *fixture) appendNode(x uintptr, digit int32) driver.Node {
	f.Helper()
	return driver.Node{Kind: driver.KernelNode, Launch: *f.launch("append", x, digit)}
}

func (f *fixture) addNode(x uintptr, amount int32) driver.Node {
	f.Helper()
	return driver.Node{Kind: driver.KernelNode, Launch: *f.launch("add", x, amount)}
}

func storeNode(x uintptr, value int32) driver.Node {
	return driver.Node{Kind: driver.FillNode, Fill: driver.Fill{Address: x, Count: 1, Pattern: int32Bytes(value)}}
}

func copyNode(dst, src uintptr) driver.Node {
	return driver.Node{Kind: driver.CopyNode, Copies: []driver.Copy{driver.Linear(dst, src, 4)}}
}

func after(node driver.Node, earlier ...int) driver.Node {
	node.After = earlier
	return node
}

// updated applies the changed nodes as the runtime does, building anew if the graph refuses.
func (f *fixture) updated(graph driver.Graph, nodes []driver.Node, changed ...*driver.Node) driver.Graph {
	f.Helper()
	numbered(nodes)
	taken, err := graph.Update(changed)
	f.must(err)
	if !taken {
		f.Log("the graph refused the update")
		return f.graph(nodes...)
	}
	return graph
}

func testGraphOrder(f *fixture) {
	x := f.ints(0, 0)
	nodes := []driver.Node{
		storeNode(x, 1),
		after(f.addNode(x, 2), 0),
		after(f.addNode(x, 4), 0),
		after(f.appendNode(x, 5), 2, 1),
		after(copyNode(x+4, x), 3),
		{Kind: driver.KernelNode, Launch: *f.launch("nothing")},
	}
	graph := f.graph(nodes...)
	clear(nodes[0].Fill.Pattern)
	clear(nodes[3].Launch.Args)
	clear(nodes[4].Copies)
	clear(nodes)
	f.expectInts("before any replay", x, 0, 0)

	for _, stream := range []driver.Stream{f.stream(false), f.device.LegacyStream()} {
		open := f.hold(stream)
		f.store(stream, x, 9)
		f.must(stream.Replay(graph))
		f.must(stream.Launch(f.launch("append", x, int32(6))))
		f.expectDone("a held replay", stream, false)
		open()
		f.finish(stream)
		f.expectInts("a replay between other work", x, 756, 75)
	}
}

func testGraphFills(f *fixture)  { checkFills(f, inGraph) }
func testGraphCopies(f *fixture) { checkCopies(f, inGraph) }
func testBodyFills(f *fixture)   { checkFills(f, inBody) }
func testBodyCopies(f *fixture)  { checkCopies(f, inBody) }

func inGraph(f *fixture) way {
	return func(node driver.Node) { f.replay(f.graph(node)) }
}

func inBody(f *fixture) way {
	flag := f.ints(1)
	return func(node driver.Node) { f.replay(f.graph(ifNode(flag, node))) }
}

func testGraphEvents(f *fixture) {
	start, end, x := f.event(true), f.event(true), f.ints(0)
	graph := f.graph(chain(
		driver.Node{Kind: driver.EventNode, Event: start}, f.addNode(x, 1), driver.Node{Kind: driver.EventNode, Event: end})...)
	for range 2 {
		open := f.hold(f.main)
		f.replay(graph)
		f.expectDone("the event of a held replay", end, false)
		open()
		f.must(end.Wait(f.deadline()))
		if elapsed, err := end.Since(start); err != nil || elapsed < 0 {
			f.Errorf("Since() = %v, %v", elapsed, err)
		}
	}
}

func testLargeGraph(f *fixture) {
	const count = 10_000
	x := f.ints(0)
	f.replay(f.graph(chain(slices.Repeat([]driver.Node{f.addNode(x, 1)}, count)...)...))
	f.expectInts("a long chain", x, count)
}

func testUpdateArguments(f *fixture) {
	x := f.ints(0)
	graph := f.graph(chain(f.appendNode(x, 1), f.appendNode(x, 2))...)
	open := f.hold(f.main)
	f.replay(graph)
	for _, digit := range []int32{3, 4} {
		node := f.appendNode(x, digit)
		node.ID = 1
		if taken, err := graph.Update([]*driver.Node{&node}); !taken || err != nil {
			f.Fatalf("Update() = %v, %v for a kernel's arguments", taken, err)
		}
		clear(node.Launch.Args)
		f.replay(graph)
	}
	open()
	f.expectInts("queued replays keep their values", x, 121314)
}

func testUpdateAddresses(f *fixture) {
	for name, makeNode := range map[string]func(dst, src uintptr) driver.Node{
		"Copy": copyNode,
		"Fill": func(dst, _ uintptr) driver.Node { return storeNode(dst, 0x04030201) },
		"PitchedCopy": func(dst, src uintptr) driver.Node {
			return driver.Node{Kind: driver.CopyNode, Copies: []driver.Copy{
				{Dst: pitched(dst, 2, 0), Src: pitched(src, 2, 0), Width: 2, Height: 2, Depth: 1},
			}}
		},
	} {
		for _, kind := range memoryKinds {
			f.run(name+"To"+kind.String(), func(f *fixture) {
				src, old := f.ints(0x04030201), f.allocate(kind, 8)
				f.put(old, make([]byte, 8))
				graph := f.graph(makeNode(old, src))
				for _, offset := range []uintptr{0, 1} {
					dst, want := f.allocate(kind, 8), make([]byte, 8)
					f.put(dst, want)
					copy(want[offset:], []byte{1, 2, 3, 4})
					nodes := []driver.Node{makeNode(dst+offset, src)}
					graph = f.updated(graph, nodes, &nodes[0])
					f.replay(graph)
					f.expectBytes("the new place", dst, want)
				}
				f.expectInts("the old place", old, 0, 0)
			})
		}
	}
}

func ifNode(flag uintptr, body ...driver.Node) driver.Node {
	return driver.Node{Kind: driver.IfNode, Flag: flag, Body: body}
}

func whileNode(flag uintptr, body ...driver.Node) driver.Node {
	return driver.Node{Kind: driver.WhileNode, Flag: flag, Body: body}
}

func testIf(f *fixture) {
	for _, kind := range memoryKinds {
		flag, input, x := f.allocate(kind, 4), f.ints(0), f.ints(0)
		graph := f.graph(chain(
			copyNode(flag, input), storeNode(x, 1),
			ifNode(flag, chain(f.appendNode(x, 2), f.appendNode(x, 3))...),
			ifNode(flag), f.appendNode(x, 4))...)
		for _, c := range [][2]int32{{0, 14}, {-256, 1234}, {0, 14}, {1, 1234}} {
			f.store(f.main, input, c[0])
			f.replay(graph)
			f.expectInts(kind.String()+" flag", x, c[1])
		}
	}
}

func testWhile(f *fixture) {
	flag, x := f.ints(0), f.ints(0)
	// The body's nodes are unordered, and the flag is read after all of them.
	graph := f.graph(chain(
		storeNode(x, 0), whileNode(flag, f.addNode(flag, -1), f.addNode(x, 2)), whileNode(flag), f.appendNode(x, 7))...)
	for _, turns := range []int32{0, 1, 100, 0} {
		f.store(f.main, flag, turns)
		f.replay(graph)
		f.expectInts("after the loop", x, 20*turns+7)
	}
}

func testWhileWithAnEarlyFlag(f *fixture) {
	flag, x := f.ints(3), f.ints(0)
	loop := whileNode(flag, chain(f.appendNode(x, 1), f.addNode(flag, -1), f.appendNode(x, 2))...)
	loop.FlagAfter = []int{1}
	f.replay(f.graph(chain(loop, f.appendNode(x, 3))...))
	f.expectInts("after the loop", x, 1212123)
}

func testNestedConditionals(f *fixture) {
	outer, inner, x := f.ints(3), f.ints(0), f.ints(0)
	f.replay(f.graph(whileNode(outer, chain(
		copyNode(inner, outer),
		whileNode(inner, chain(f.addNode(inner, -1), ifNode(inner, f.appendNode(x, 1)))...),
		f.appendNode(x, 2),
		f.addNode(outer, -1))...)))
	f.expectInts("an if in a loop in a loop", x, 112122)
}

func testUpdateConditionals(f *fixture) {
	oldFlag, flag, x := f.ints(0), f.ints(0), f.ints(0)
	loop := func(flag uintptr, digit int32) []driver.Node {
		return []driver.Node{whileNode(flag, chain(f.addNode(flag, -1), f.appendNode(x, digit))...)}
	}
	graph := f.graph(loop(oldFlag, 1)...)
	f.store(f.main, oldFlag, 1)
	f.replay(graph)

	nodes := loop(oldFlag, 2)
	graph = f.updated(graph, nodes, &nodes[0].Body[1])
	f.store(f.main, oldFlag, 2)
	f.replay(graph)
	f.expectInts("a new argument in the body", x, 122)

	nodes = loop(flag, 2)
	graph = f.updated(graph, nodes, &nodes[0], &nodes[0].Body[0])
	f.store(f.main, flag, 3)
	f.replay(graph)
	f.expectInts("a new flag", x, 122222)
}
