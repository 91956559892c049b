package toolkit

import (
	"fmt"
	"slices"

	"github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cheaders"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// lastLookup is a path that cannot exist. To see NVRTC try it shows that its lookups are observed.
const lastLookup = "/dev/null/xpuruntime"

// runNVRTC returns an object with no kernels yet, and the symbol of each expression.
func (u *unit) runNVRTC(r route, options, expressions []string) (*object, []string, error) {
	for _, dir := range u.includes {
		options = append(options, "--include-path="+dir)
	}
	if r.defaultDevice {
		options = append(options, defaultDevice)
	}
	if u.linking != whole {
		options = append(options, "-rdc=true")
	}
	program := cuda.Program{
		Source:   u.text(r, "#line 1\n"+u.copied()) + "#ifdef __has_include\n#if __has_include(\"" + lastLookup + "\")\n#endif\n#endif\n",
		FileName: u.fileName, Headers: cheaders.ByName(), Names: expressions, Options: options,
	}
	output, err := u.callNVRTC(program)
	if err != nil {
		return nil, nil, err
	}
	if len(output.PTX) == 0 {
		return nil, nil, fault.New(fault.Compile, "NVRTC made no code that can be loaded; leave out options such as -optix-ir")
	}
	built := &object{ptx: output.PTX, cubin: output.Cubin, log: output.Log}
	if u.linking == optimized { // NVRTC then makes no PTX, which lists the kernels
		program.Options = append(slices.Clip(options), "-dlto")
		if output, err = u.callNVRTC(program); err != nil {
			return nil, nil, err
		}
		built.ltoIR = output.LTOIR
	}
	return built, output.Symbols, nil
}

func (u *unit) callNVRTC(program cuda.Program) (cuda.Output, error) {
	output, err := inBackground(u.ctx, func() (cuda.Output, error) { return u.nvrtc.Compile(u.ctx, program) })
	last := slices.IndexFunc(output.Lookups, func(l cuda.Lookup) bool { return l.Path == lastLookup })
	// A precompiled header stands in for files that are then never opened.
	if err == nil && last < 0 || hasOption(program.Options, "pch", "use-pch") {
		u.lookups = nil
	}
	if last >= 0 {
		output.Lookups = output.Lookups[:last]
	}
	for _, lookup := range output.Lookups {
		u.noteLookup(lookup.Path, lookup.Found)
	}
	if err != nil && u.ctx.Err() == nil {
		err = &rejection{fmt.Sprint(err), output.Log}
	}
	return output, err
}
