package toolkit

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// linking says how units become a module.
type linking int

const (
	whole       linking = iota // one unit is all of it
	relocatable                // -rdc=true
	optimized                  // -dlto
)

// buildUnits compiles each unit, and asks for each wanted kernel in one that declares it.
func (j *job) buildUnits() ([]*object, error) {
	units := j.units()
	objects, pending := make([]*object, len(units)), slices.Clone(j.source.Names)
	took := func(i int, built *object) {
		objects[i] = built
		pending = slices.DeleteFunc(pending, func(name string) bool { _, found := built.kernel(name); return found })
	}
	for i, u := range units {
		if len(j.source.Names) == 0 || len(units) == 1 {
			built, err := u.build(j.source.Names)
			if err != nil {
				return nil, err
			}
			took(i, built)
			continue
		}
		mentioned := slices.DeleteFunc(slices.Clone(pending), func(name string) bool { return !strings.Contains(u.Code, identifierOf(name)) })
		built, err := u.compile(mentioned)
		if err != nil && len(mentioned) > 0 {
			built, err = u.compile(nil)
		}
		if err != nil {
			return nil, err
		}
		took(i, built)
	}
	// The rest come from headers or macros, or stand beside a name that is only in a comment.
	for i := 0; i < len(units) && len(pending) > 0; i++ {
		built, err := units[i].compileThoseThatFit(slices.Concat(objects[i].binary().Names, pending))
		if err != nil {
			return nil, err
		}
		if built != nil {
			took(i, built)
		}
	}
	if len(pending) > 0 {
		return nil, fault.New(fault.Compile, "none of the sources has the kernel %s. %s", pending[0], nameAdvice)
	}
	return objects, nil
}

// identifierOf strips a kernel's name of its namespaces and template arguments.
func identifierOf(name string) string {
	stem, _, _ := strings.Cut(name, "<")
	return strings.TrimSpace(stem[strings.LastIndexByte(stem, ':')+1:])
}

// link makes one module of objects, and of the device runtime library if they call it.
func (j *job) link(objects []*object) (*Binary, error) {
	if err := checkDefinitions(objects); err != nil {
		return nil, err
	}
	linked, err := j.merge(objects)
	if err != nil {
		return nil, err
	}
	callsRuntime := runtimeImport.Match(linked.ptx)
	linker, err := j.findLinker()
	if err != nil && len(objects) == 1 && j.linking == relocatable && !callsRuntime {
		linked.cubin = objects[0].cubin
		return linked.binary(), nil // the driver loads relocatable code that lacks nothing
	}
	if err != nil {
		return nil, err
	}
	run := func(inputs []cuda.LinkInput, options ...string) ([]byte, error) {
		type output struct {
			code []byte
			log  string
		}
		made, err := inBackground(j.ctx, func() (made output, err error) {
			made.code, made.log, err = linker.Link(inputs, options)
			return made, err
		})
		if err != nil || len(made.code) == 0 || unresolved.MatchString(made.log) {
			return nil, explainLink(err, made.log)
		}
		linked.log = strings.TrimSpace(linked.log + "\n" + made.log)
		return made.code, nil
	}
	var inputs []cuda.LinkInput
	for _, o := range objects {
		input := cuda.LinkInput{Kind: cuda.CubinInput, Name: o.fileName, Data: o.cubin}
		if o.ltoIR != nil {
			input.Kind, input.Data = cuda.LTOIRInput, o.ltoIR
		} else if len(o.cubin) == 0 {
			input.Kind, input.Data = cuda.PTXInput, o.ptx
		}
		inputs = append(inputs, input)
	}
	options := append(linkerOptions(j.options, forAssembler), "-arch="+j.architectureOf(objects))
	if j.linking == optimized {
		if linked.ptx, err = run(inputs, slices.Concat(options, linkerOptions(j.options, forOptimizer), []string{"-lto", "-ptx"})...); err != nil {
			return nil, err
		}
		linked.ptx = symbolTable.ReplaceAll(linked.ptx, nil)
		inputs = []cuda.LinkInput{{Kind: cuda.PTXInput, Name: "the optimized code", Data: linked.ptx}}
	}
	if callsRuntime {
		library, err := j.deviceRuntime()
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, library)
	}
	if linked.cubin, err = run(inputs, options...); err != nil {
		return nil, err
	}
	return linked.binary(), nil
}

// strongDefinition matches the PTX of a function or variable that other units can see, and may not define.
var strongDefinition = regexp.MustCompile(`(?m)^\.visible (?:\.(?:func|entry) +(?:\.attribute\S+ )?(?:\([^)]*\) *)?([\w$]+)[^;{]*\{|` +
	`\.(?:global|const) (?:\.attribute\S+ )?(?:\.align \d+ )?(?:\.\w+ )+([\w$]+))`)

// checkDefinitions finds a symbol that is defined twice. nvJitLink only prints that, and then takes either.
func checkDefinitions(objects []*object) error {
	owners := map[string]*object{}
	for _, o := range objects {
		for _, match := range strongDefinition.FindAllSubmatch(o.ptx, -1) {
			symbol := string(match[1]) + string(match[2])
			if first := owners[symbol]; first != nil && first != o {
				return fault.New(fault.Compile, "%s and %s both define %s; define each symbol once, or make it static or inline",
					first.fileName, o.fileName, nameOf(symbol))
			}
			owners[symbol] = o
		}
	}
	return nil
}

// merge joins all but the objects' machine code.
func (j *job) merge(objects []*object) (*object, error) {
	all, owners := &object{linked: true}, map[string]string{}
	for _, o := range objects {
		all.ptx, all.log, all.byNVCC = append(all.ptx, o.ptx...), strings.TrimSpace(all.log+"\n"+o.log), all.byNVCC || o.byNVCC
		for _, k := range o.kernels {
			if first, twice := all.kernel(k.name); twice && first.symbol != k.symbol {
				return nil, fault.New(fault.Compile, "%s and %s each have a kernel %s; rename one, or name the kernels that you want",
					owners[k.name], o.fileName, k.name)
			} else if !twice {
				all.kernels, owners[k.name] = append(all.kernels, k), o.fileName
			}
		}
	}
	if len(j.source.Names) > 0 {
		all.keepOnly(j.source.Names)
	}
	return all, nil
}

var (
	runtimeImport = regexp.MustCompile(`\.extern\s+\.func\s*(\([^)]*\)\s*)?(__)?cuda`)
	ptxTarget     = regexp.MustCompile(`(?m)^\.target sm_(\w+)`)
)

// architectureOf returns the GPU's architecture, in the form that the most demanding object has it.
func (j *job) architectureOf(objects []*object) string {
	own := fmt.Sprint(j.target.Architecture)
	var best []byte
	for _, o := range objects {
		if match := ptxTarget.FindSubmatch(o.ptx); match != nil && (len(o.cubin) > 0 || bytes.HasPrefix(match[1], []byte(own))) && len(match[1]) > len(best) {
			best = match[1]
		}
	}
	return "sm_" + cmp.Or(string(best), own)
}

const deviceRuntimeFile = "libcudadevrt.a"

func (j *job) deviceRuntime() (cuda.LinkInput, error) {
	for _, path := range j.beside(deviceRuntimeFile) {
		if data, err := os.ReadFile(path); err == nil {
			return cuda.LinkInput{Kind: cuda.LibraryInput, Name: deviceRuntimeFile, Data: data}, nil
		}
	}
	return cuda.LinkInput{}, fault.New(fault.Compile, "a kernel that launches kernels needs %s; %s", deviceRuntimeFile, installAdvice(j.nvrtc.Major))
}

func (c *Compiler) linkerFile() string { return fmt.Sprint("libnvJitLink.so.", c.nvrtc.Major) }

func (c *Compiler) findLinker() (*cuda.Linker, error) {
	// The last is for the loader's own search path.
	for _, path := range append(c.beside(c.linkerFile()), c.linkerFile()) {
		if linker, err := cuda.LoadLinker(path, c.nvrtc.Major); err == nil {
			return linker, nil
		}
	}
	return nil, fault.New(fault.Compile, "linking needs NVIDIA's %s; %s", c.linkerFile(), installAdvice(c.nvrtc.Major))
}
