package dot

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
)

// Node is one box of the picture.
type Node struct {
	Kind   string // kernel, copy, fill, event, foreign, if or while
	Name   string
	Detail string // sizes, shown under the name
	Parent int    // the earlier if or while node whose body holds this one, or -1
}

// maxText clips a name or detail, in characters: Graphviz rejects very long strings.
const maxText = 400

var styles = map[string]string{
	"kernel":  `fillcolor="#dbeafe"`,
	"copy":    `fillcolor="#dcfce7"`,
	"fill":    `fillcolor="#fef9c3"`,
	"event":   `fillcolor="#f3e8ff", shape=ellipse`,
	"foreign": `fillcolor="#e2e8f0"`,
	"if":      `fillcolor="#fed7aa", shape=hexagon, style=filled`,
	"while":   `fillcolor="#fed7aa", shape=hexagon, style=filled`,
}

// Render returns the DOT text of a graph. Node i is named n<i>, and a body is drawn as a frame
// around its nodes. Names and details are shown as they are, whatever characters they hold.
func Render(nodes []Node, edges [][2]int) string {
	p := picture{nodes: nodes, bodies: map[int][]int{}, entered: make([]bool, len(nodes)), left: make([]bool, len(nodes))}
	for i, node := range nodes {
		p.bodies[node.Parent] = append(p.bodies[node.Parent], i)
	}
	for _, edge := range edges {
		if nodes[edge[0]].Parent == nodes[edge[1]].Parent {
			p.left[edge[0]], p.entered[edge[1]] = true, true
		}
	}
	p.line(0, `digraph xpuruntime {`)
	p.line(1, `graph [compound=true, ranksep=0.35, nodesep=0.25];`)
	p.line(1, `node [shape=box, style="rounded,filled", color="#475569", fillcolor="#f1f5f9", fontname="Helvetica", fontsize=11];`)
	p.line(1, `edge [color="#475569", arrowsize=0.7];`)
	p.writeBody(-1, 1)
	for _, edge := range edges {
		p.writeEdge(edge[0], edge[1])
	}
	p.line(0, `}`)
	return p.text.String()
}

type picture struct {
	text          strings.Builder
	nodes         []Node
	bodies        map[int][]int
	entered, left []bool // whether a node has a predecessor, or a successor, in its own body
}

func (p *picture) line(depth int, format string, args ...any) {
	p.text.WriteString(strings.Repeat("  ", depth))
	fmt.Fprintf(&p.text, format, args...)
	p.text.WriteByte('\n')
}

func (p *picture) writeBody(parent, depth int) {
	for _, i := range p.bodies[parent] {
		if len(p.bodies[i]) == 0 {
			p.writeNode(i, depth)
			continue
		}
		p.line(depth, `subgraph cluster_%d {`, i)
		p.line(depth+1, `graph [style="rounded,filled", color="#c2410c", fillcolor="#fff7ed"];`)
		p.writeNode(i, depth+1)
		p.writeBody(i, depth+1)
		for _, child := range p.bodies[i] {
			if !p.entered[child] {
				p.line(depth+1, `n%d -> n%d [style=dashed];`, i, child)
			}
		}
		p.line(depth, `}`)
	}
}

func (p *picture) writeNode(i, depth int) {
	node := p.nodes[i]
	label := escape(cmp.Or(node.Name, node.Kind))
	if node.Detail != "" {
		label += `\n` + escape(node.Detail)
	}
	style := styles[node.Kind]
	if style != "" {
		style = ", " + style
	}
	p.line(depth, `n%d [label="%s"%s];`, i, label, style)
}

// writeEdge starts an edge that leaves a conditional at the foot of its frame, so that what
// follows the body is drawn below it.
func (p *picture) writeEdge(from, to int) {
	if len(p.bodies[from]) == 0 || p.nodes[from].Parent != p.nodes[to].Parent {
		p.line(1, `n%d -> n%d;`, from, to)
		return
	}
	for i, last := range p.lastNodes(from) {
		if i == 0 {
			p.line(1, `n%d -> n%d [ltail=cluster_%d, minlen=2];`, last, to, from)
		} else {
			p.line(1, `n%d -> n%d [style=invis, minlen=2];`, last, to)
		}
	}
}

// lastNodes returns the plain nodes with which node i ends.
func (p *picture) lastNodes(i int) (last []int) {
	if len(p.bodies[i]) == 0 {
		return []int{i}
	}
	for _, child := range p.bodies[i] {
		if !p.left[child] {
			last = append(last, p.lastNodes(child)...)
		}
	}
	return last
}

var escapes = strings.NewReplacer(`"`, `\"`, `\`, `\\`, "&", "&amp;", "\n", `\n`)

// escape makes text safe between double quotes, where Graphviz would expand backslashes and HTML
// entities. What cannot be printed, or put in an SVG file, becomes U+FFFD.
func escape(text string) string {
	if runes := []rune(text); len(runes) > maxText {
		text = string(runes[:maxText]) + "…"
	}
	return escapes.Replace(strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text))
}
