package cuda

import (
	"encoding/binary"
	"maps"
	"slices"
	"testing"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// fakeTemplates labels each node with the original that it is a copy of.
type fakeTemplates struct {
	live      map[cu.Template]map[cu.Node]cu.Node
	next      uintptr
	copied    int
	clonesFor int // how many clones succeed
}

func (f *fakeTemplates) Clone(t cu.Template, nodes []cu.Node) (cu.Template, cu.Status) {
	if f.clonesFor--; f.clonesFor < 0 {
		return 0, cu.NotSupported
	}
	clone, copies := map[cu.Node]cu.Node{}, map[cu.Node]cu.Node{}
	for node, label := range f.live[t] {
		f.next++
		clone[cu.Node(f.next)], copies[node] = label, cu.Node(f.next)
	}
	for i, node := range nodes {
		nodes[i] = copies[node]
	}
	f.next++
	f.live[cu.Template(f.next)], f.copied = clone, f.copied+len(clone)
	return cu.Template(f.next), cu.OK
}

func (f *fakeTemplates) DestroyNodes(nodes []cu.Node) cu.Status {
	for _, template := range f.live {
		for _, node := range nodes {
			delete(template, node)
		}
	}
	return cu.OK
}

func (f *fakeTemplates) DestroyTemplate(t cu.Template) cu.Status {
	delete(f.live, t)
	return cu.OK
}

func splitFake(count, clonesFor int) (*fakeTemplates, []*childGraph, cu.Status) {
	const whole = 1
	f := &fakeTemplates{live: map[cu.Template]map[cu.Node]cu.Node{whole: {}}, next: whole, clonesFor: clonesFor}
	children := make([]*childGraph, count)
	var nodes []cu.Node
	for i := range children {
		children[i] = &childGraph{}
		for range 1 + i%3 {
			f.next++
			node := cu.Node(f.next)
			f.live[whole][node], children[i].nodes, nodes = node, append(children[i].nodes, node), append(nodes, node)
		}
	}
	return f, children, split(f, whole, nodes, children)
}

func TestSplitGivesEachChildItsOwnNodes(t *testing.T) {
	for _, count := range []int{1, 2, 3, 7, 256} {
		f, children, status := splitFake(count, 1<<20)
		if status != cu.OK || len(f.live) != count {
			t.Fatalf("%d child graphs: status %d, and %d templates", count, status, len(f.live))
		}
		for i, p := range children {
			if got := slices.Sorted(maps.Values(f.live[p.template])); !slices.Equal(got, p.nodes) {
				t.Errorf("child graph %d of %d has nodes %v, not %v", i, count, got, p.nodes)
			}
		}
		if f.copied > 20*count {
			t.Errorf("%d child graphs took %d copies of nodes", count, f.copied)
		}
	}
}

func TestAFailedSplitLeavesOnlyWhatTheChildrenOwn(t *testing.T) {
	for clonesFor := range 9 {
		f, children, status := splitFake(5, clonesFor)
		for _, p := range children {
			f.DestroyTemplate(p.template)
		}
		if status == cu.OK || len(f.live) > 0 {
			t.Errorf("after %d clones: status %d, and %d templates left", clonesFor, status, len(f.live))
		}
	}
}

// launchOn has the driver capture k(number) on s.
func (r *rig) launchOn(t testing.TB, s driver.Stream, number int) {
	binary.NativeEndian.PutUint32(r.launch.Args, uint32(number))
	must(t, s.Launch(&r.launch))
}

func TestACaptureReadsEachOperationOnceAndInOrderOnWhateverStream(t *testing.T) {
	r := newRig(t, "__global__ void k(int number) {}")
	other, err := r.NewStream(0, true)
	must(t, err)
	defer other.Destroy()
	capture, err := r.BeginCapture(r.stream)
	must(t, err)
	defer func() { must(t, capture.Finish(false)) }()
	must(t, capture.Join(other, r.device))
	streams, count := []driver.Stream{r.stream, other}, 0
	for _, round := range [][]int{{0}, {0, 0, 0}, {1}, {1, 1}, {0, 1, 0}, {}, {1, 0}, make([]int, 300), {0}} {
		first := count
		for _, s := range round {
			r.launchOn(t, streams[s], count)
			count++
		}
		arguments, readable, err := capture.Arguments(first)
		if must(t, err); !readable {
			t.Skip("this driver does not tell a kernel node's arguments")
		}
		if size, _ := capture.Size(); size != count || len(arguments) != len(round) {
			t.Fatalf("%v: %d operations of %d, and %d arguments", round, size, count, len(arguments))
		}
		for i, argument := range arguments {
			if got := int(binary.NativeEndian.Uint32(argument)); got != first+i {
				t.Fatalf("%v: operation %d has the argument of %d", round, first+i, got)
			}
		}
	}
}
