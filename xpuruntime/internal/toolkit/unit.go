package toolkit

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// A unit is a translation unit of a job.
type unit struct {
	*job
	driver.Unit
	index    int
	fileName string // in messages
	known    *route // once it has compiled
}

// A route is a way to compile a unit. The zero route is NVRTC on the source as it is.
type route struct {
	nvcc          *nvcc
	defaultDevice bool   // a function may lack __device__, as on the CPU device
	ownFeatures   bool   // the code is for this one architecture, such as sm_90a
	declarations  string // of names that the source uses without a header
}

func (j *job) units() (units []*unit) {
	for index, given := range j.source.AllUnits() {
		name := "kernel.cu"
		if index > 0 {
			name = fmt.Sprintf("kernel%d.cu", index+1)
		}
		units = append(units, &unit{job: j, Unit: given, index: index, fileName: cmp.Or(given.Path, name)})
	}
	return units
}

// folder is where an #include in quotes is looked for first.
func (u *unit) folder() string {
	dir, _ := filepath.Split(u.Path)
	return cmp.Or(strings.TrimSuffix(dir, "/"), dir, ".")
}

// build compiles the unit for some kernels, or with no names for all.
func (u *unit) build(names []string) (*object, error) {
	if len(names) == 0 {
		return u.everyKernel()
	}
	built, err := u.compile(names)
	if err != nil && strings.HasSuffix(err.Error(), nameAdvice) {
		// A kernel that shares its name with a host function has no address by that name, but it has a symbol.
		if all, _ := u.everyKernel(); all != nil && all.keepOnly(names) {
			return all, nil
		}
	}
	return built, err
}

// A rejection is a compiler's verdict on a source.
type rejection struct{ compiler, log string }

func (r *rejection) Error() string { return r.log }

// compile takes the first route that works. Only a source that fails pays for the later ones.
func (u *unit) compile(names []string) (*object, error) {
	if u.known != nil {
		built, err := u.take(*u.known, names)
		return built, u.explain(err)
	}
	built, byNVRTC := u.takeAmended(route{}, names)
	var rejected *rejection
	if !errors.As(byNVRTC, &rejected) || onlyNamesAreWrong(rejected.log, u.fileName) {
		return built, u.explain(byNVRTC)
	}
	// That option changes the meaning of headers that are written for both sides, so it is no default. In
	// code to be linked, it would also have the linker look for what the host code calls.
	tryDefaultDevice := func() bool {
		if !strings.Contains(rejected.log, defaultDevice) || hasOption(u.options, "default-device", "device-as") {
			return false
		}
		var err error
		if built, err = u.takeAmended(route{defaultDevice: true}, names); !hasHostCode.MatchString(fmt.Sprint(err)) {
			byNVRTC = err
		}
		return err == nil
	}
	if u.linking == whole && tryDefaultDevice() {
		return built, nil
	}
	compiler, absent := u.findNVCC()
	if absent != nil {
		if u.linking != whole && tryDefaultDevice() {
			return built, nil
		}
		return nil, u.explainWithoutNVCC(byNVRTC, absent)
	}
	built, byNVCC := u.takeAmended(route{nvcc: compiler}, names)
	switch {
	case byNVCC == nil, u.linking != whole && tryDefaultDevice():
		return built, nil
	case u.Path != "" || hasHostCode.MatchString(byNVRTC.Error()):
		return nil, u.explain(byNVCC)
	}
	return nil, u.explain(byNVRTC)
}

const defaultDevice = "-default-device"

var (
	undefinedName    = regexp.MustCompile(`identifier "(\w+)" is undefined`)
	needsOwnFeatures = regexp.MustCompile(`not supported on \.target 'sm_\d+'`)

	// A host's C library declares these wherever nvcc is used, or most sources take it to.
	shortTypes   = map[string]string{"uchar": "char", "ushort": "short", "uint": "int", "ulong": "long"}
	standardName = regexp.MustCompile(`^(u?int(\d+|ptr)_t|INFINITY|NAN|M_[A-Z0-9_]+|U?(CHAR|SHRT|INT|L?LONG)_M(IN|AX))$`)
)

const undeclaredLaunch = "the required runtime APIs are not declared"

const standardHeaders = "#include <limits.h>\n#include <math.h>\n#include <stdint.h>\n"

// takeAmended takes a route, and again while the compiler's complaint is one that an amendment may answer.
func (u *unit) takeAmended(r route, names []string) (*object, error) {
	built, err := u.take(r, names)
	if err == nil {
		u.known = &r
	}
	var rejected *rejection
	if !errors.As(err, &rejected) {
		return built, err
	}
	amended := r
	declare := func(lines string) {
		if !strings.Contains(amended.declarations, lines) {
			amended.declarations += lines
		}
	}
	for _, match := range undefinedName.FindAllStringSubmatch(rejected.log, -1) {
		if base, found := shortTypes[match[1]]; found {
			declare(fmt.Sprintf("typedef unsigned %s %s;\n", base, match[1]))
		} else if standardName.MatchString(match[1]) {
			declare(standardHeaders)
		}
	}
	if strings.Contains(rejected.log, undeclaredLaunch) {
		declare("#include <cuda_device_runtime_api.h>\n")
	}
	if needsOwnFeatures.MatchString(rejected.log) && u.target.Architecture >= 90 && !hasOption(u.options, architectureOptions...) {
		amended.ownFeatures = true
	}
	if amended == r {
		return nil, err
	}
	return u.takeAmended(amended, names)
}

// take runs one compiler once.
func (u *unit) take(r route, names []string) (*object, error) {
	if err := u.ctx.Err(); err != nil {
		return nil, err
	}
	var expressions []string
	for _, name := range names {
		expressions = append(expressions, name, "xpu_probe_kernel<"+signature.Probe(name)+">")
	}
	options := slices.Clone(u.options)
	if r.ownFeatures {
		options = append(options, "--gpu-architecture="+u.architecture()+"a")
	}
	run := u.runNVRTC
	if r.nvcc != nil {
		run = u.runNVCC
	}
	built, symbols, err := run(r, u.withDefaults(options), expressions)
	if err != nil {
		return nil, err
	}
	built.fileName = u.fileName
	for i, name := range names {
		sig, err := signature.Decode(symbols[2*i+1])
		if err != nil {
			return nil, err
		}
		built.kernels = append(built.kernels, kernel{name, symbols[2*i], sig})
	}
	return built, nil
}

// epilogue follows the user's source, whose line numbers therefore stay as they are. The symbol of
// an instance of its kernel spells out a signature.
var epilogue = "\n\n#line 1 \"" + epilogueFile + "\"\n#pragma nv_diag_suppress 1215, 1444\n" + signature.Prelude +
	"template <class xpu_T> __global__ void xpu_probe_kernel() {}\n"

const epilogueFile = "signature"

// text returns what the compiler reads, around the lines that give it the source.
func (u *unit) text(r route, source string) string {
	return r.declarations + u.definitions + source + epilogue
}

// copied returns the source for another place than the start of a file, where a byte-order mark may stand.
func (u *unit) copied() string { return lineEnds.Replace(strings.TrimPrefix(u.Code, "\ufeff")) }

// To NVRTC a lone carriage return ends no line, and so no comment.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
