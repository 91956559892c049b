package toolkit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/subprocess"
)

// nvcc is NVIDIA's offline compiler, with the host's compiler that preprocesses for it.
type nvcc struct{ path, version, host string }

// nvccCandidates lists each nvcc that is installed, best first.
func (c *Compiler) nvccCandidates() (paths []string) {
	for _, place := range c.places {
		if place.nvcc != "" && exists(place.nvcc) {
			paths = append(paths, place.nvcc)
		}
	}
	if path, err := exec.LookPath("nvcc"); err == nil {
		paths = append(paths, path)
	}
	return paths
}

var nvccRelease = regexp.MustCompile(`release ((\d+)\.\d+)`)

// findNVCC returns the first of NVRTC's major version, which the driver and the linker are known to suit.
func (j *job) findNVCC() (*nvcc, error) {
	for _, path := range j.nvccCandidates() {
		said, _ := subprocess.Run(j.ctx, "", nil, path, "--version")
		if release := nvccRelease.FindStringSubmatch(said.Stdout); release != nil && release[2] == strconv.Itoa(j.nvrtc.Major) {
			host, err := hostCompiler()
			return &nvcc{path, release[1], host}, err
		}
	}
	remedy := fmt.Sprintf("set CUDA_HOME to a CUDA %d toolkit", j.nvrtc.Major)
	if j.nvrtc.Major > oldestMajor { // CUDA 12's wheel of that name has no nvcc
		remedy = fault.Spell("set XPURUNTIME_SEARCH_PATH to a site-packages with NVIDIA's wheel nvidia-cuda-nvcc",
			`install xpuruntime's nvcc extra (pip install ".[nvcc]" in its source folder)`) + ", or " + remedy
	}
	return nil, fault.New(fault.Compile, "there is no nvcc of CUDA %d here; %s", j.nvrtc.Major, remedy)
}

// DescribeNVCC names the compiler for host code, or says how to get one.
func (c *Compiler) DescribeNVCC() (string, error) {
	found, err := (&job{Compiler: c, ctx: context.Background()}).findNVCC()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("nvcc %s (%s)", found.version, found.path), nil
}

func hostCompiler() (string, error) {
	for _, name := range []string{os.Getenv("NVCC_CCBIN"), os.Getenv("CXX"), "g++", "c++", "clang++"} {
		if path, err := exec.LookPath(name); err == nil && !shellSyntax.MatchString(path) {
			return filepath.Abs(path)
		}
	}
	return "", fault.New(fault.Compile, "nvcc needs a C++ compiler; install g++ (such as `apt install g++`), or set CXX to one")
}

// shellSyntax matches what is not text between the quotes that nvcc puts into its shell commands.
var shellSyntax = regexp.MustCompile("[$`\"\\\\\n]")

// The files of a run. The preprocessor looks for an #include in quotes from the source's own folder first.
// So that is deep enough for no "../" to lead out of the run's.
const (
	nvccStem      = "xpuruntime-unit"
	nvccSourceDir = "x/x/x/x/x/x/x/x/x/x/x/x"
	responseFile  = "preprocessor-options"
)

// symbolTable matches the PTX of a variable that holds the address of each wanted kernel. That makes
// nvcc instantiate them, and tells their symbols. It is taken out again before the code is assembled.
var symbolTable = regexp.MustCompile(`(?m)^(?:\.\w+ )*\.align 8 \.u64 xpu_symbols_\d+\[\d+\] = \{([^}]*)\};`)

// runNVCC compiles the unit's device code. It returns an object with no kernels yet, and the symbol of each expression.
func (u *unit) runNVCC(r route, options, expressions []string) (built *object, symbols []string, err error) {
	own, err := translateOptions(options, u.folder())
	if err != nil {
		return nil, nil, err
	}
	relocated, needsIquote := u.Relocated(absolute(u.folder()), u.fileName)
	if needsIquote {
		own.preprocessor = append(own.preprocessor, "-iquote", absolute(u.folder()))
	}
	text := u.text(r, relocated)
	if len(expressions) > 0 {
		text += fmt.Sprintf("__device__ void* xpu_symbols_%d[] = {(void*)&%s};\n", u.index, strings.Join(expressions, ", (void*)&"))
	}
	source := filepath.Join(nvccSourceDir, fmt.Sprint(nvccStem, u.index, ".cu"))
	dir, err := writeInputs(map[string]string{source: text, responseFile: own.response(r.nvcc, u.includes)})
	if err != nil {
		return nil, nil, fault.New(fault.Compile, "nvcc cannot run here: %v; set TMPDIR to a plainly named folder that can be written", err)
	}
	defer os.RemoveAll(dir)

	built = &object{byNVCC: true}
	stem := strings.TrimSuffix(filepath.Base(source), ".cu")
	read := func(suffix string) []byte {
		data, _ := os.ReadFile(filepath.Join(dir, stem+suffix))
		return data
	}
	run := func(args ...string) error {
		log, err := r.nvcc.run(u.ctx, dir, slices.Concat(own.flags, args))
		built.log = strings.TrimSpace(built.log + "\n" + strings.ReplaceAll(fromOurFile.ReplaceAllString(log, ""), source, u.fileName))
		if err != nil && u.ctx.Err() == nil {
			return &rejection{fmt.Sprintf("nvcc %s, %v", r.nvcc.version, err), built.log}
		}
		return err
	}
	if u.linking != whole {
		own.flags = append(own.flags, "-rdc=true")
	}
	phase := []string{"-ptx"}
	if u.linking == optimized {
		phase = []string{"-fatbin", "-dlto"} // the only phase that makes both forms
	}
	if err := run(append(phase, "--keep", "-Xcompiler", "@"+responseFile, source)...); err != nil {
		return nil, nil, err
	}
	u.noteIncludes(own.searched, read(".cpp1.ii"))
	built.ptx, built.ltoIR = read(".ptx"), read(".ltoir")
	if table := symbolTable.FindSubmatch(built.ptx); table != nil {
		symbols = strings.Split(string(table[1]), ", ")
	}
	if len(built.ptx) == 0 || len(symbols) != len(expressions) || len(built.ltoIR) == 0 && u.linking == optimized {
		return nil, nil, fault.New(fault.Compile, "%s did not make the code that was asked for; give no option that chooses its output\n%s", r.nvcc.path, built.log)
	}
	built.ptx = symbolTable.ReplaceAll(built.ptx, nil)
	if own.virtual || u.linking == optimized {
		return built, symbols, nil
	}
	if err = os.WriteFile(filepath.Join(dir, stem+".ptx"), built.ptx, 0o600); err == nil {
		err = run("-cubin", stem+".ptx")
	}
	built.cubin = read(".cubin")
	return built, symbols, err
}

// fromOurFile matches the preprocessor's mention of the file that includes the user's.
var fromOurFile = regexp.MustCompile(`(?m)^(In file included| +) from ` + nvccSourceDir + `\S+:\n`)

// writeInputs makes a folder with these files, which the caller removes.
func writeInputs(files map[string]string) (dir string, err error) {
	if dir, err = os.MkdirTemp("", "xpuruntime-build-"); err != nil {
		return "", err
	}
	if real, _ := filepath.Abs(dir); shellSyntax.MatchString(real) {
		err = fmt.Errorf("it would hand the name %q to a shell", real)
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
	}
	if err != nil {
		_ = os.RemoveAll(dir)
	}
	return dir, err
}

// The host's compiler only preprocesses, so any version will do.
var nvccFlags = strings.Fields("--allow-unsupported-compiler --expt-relaxed-constexpr --extended-lambda -Wno-deprecated-gpu-targets")

// run returns what nvcc said.
func (n *nvcc) run(ctx context.Context, dir string, args []string) (string, error) {
	said, err := subprocess.Run(ctx, dir, []string{"TMPDIR=."}, n.path, slices.Concat([]string{"-ccbin", n.host}, nvccFlags, args)...)
	return said.Stderr + said.Stdout, err
}
