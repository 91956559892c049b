package cpukernel

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/subprocess"
)

const compilerRemedy = "install g++ or clang++ (such as `apt install g++` or `conda install cxx-compiler`), or set CXX to one"

// toolchain is a C++ compiler that works.
type toolchain struct {
	command          []string
	target           []string // the flags that select this processor
	clang            bool
	countsCharacters bool // in a diagnostic's column, unless told otherwise
	version          string
	identity         string // changes with the compiler and with the processor's features
}

// toolchains holds those already probed, by command.
var toolchains sync.Map

// DescribeCompiler names the C++ compiler that builds kernels, or says how to get one.
func DescribeCompiler() (string, error) {
	tools, err := findToolchain()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s (%s)", tools.version, strings.Join(tools.command, " ")), nil
}

func findToolchain() (*toolchain, error) {
	command, err := findCommand()
	if err != nil {
		return nil, err
	}
	key := strings.Join(command, "\x00")
	if known, ok := toolchains.Load(key); ok {
		return known.(*toolchain), nil
	}
	tools, err := probe(command)
	if err == nil {
		toolchains.Store(key, tools)
	}
	return tools, err
}

func findCommand() ([]string, error) {
	if chosen := strings.TrimSpace(os.Getenv("CXX")); chosen != "" {
		// It is a path, which may have spaces in it, or else a command with arguments.
		for _, words := range [][]string{{chosen}, strings.Fields(chosen)} {
			if path, found := locate(words[0]); found {
				return append([]string{path}, words[1:]...), nil
			}
		}
		return nil, fault.New(fault.Compile,
			"the CPU device needs a C++ compiler, and CXX names %q, which was not found; %s", chosen, compilerRemedy)
	}
	for _, name := range []string{"c++", "g++", "clang++"} {
		if path, found := locate(name); found {
			return []string{path}, nil
		}
	}
	return nil, fault.New(fault.Compile,
		"the CPU device needs a C++ compiler, and none of c++, g++ and clang++ is on PATH; %s", compilerRemedy)
}

func locate(name string) (path string, found bool) {
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	return path, err == nil
}

// probe asks for the predefined macros, which name the compiler and every feature that it will use.
func probe(command []string) (*toolchain, error) {
	tools := &toolchain{command: command, target: []string{"-march=native"}}
	ask := []string{"-std=c++17", "-x", "c++", "-dM", "-E", os.DevNull}
	macros, _, err := tools.run(context.Background(), "", slices.Concat(tools.target, ask)...)
	if err != nil {
		tools.target = nil
		macros, _, err = tools.run(context.Background(), "", ask...)
	}
	_, version, found := strings.Cut(macros, `#define __VERSION__ "`)
	if err == nil && !found {
		err = errors.New("it did not give its version")
	}
	if err != nil {
		return nil, fault.New(fault.Compile, "the C++ compiler %s does not work; %s\n%v", command[0], compilerRemedy, err)
	}
	tools.version, _, _ = strings.Cut(version, `"`)
	if tools.clang = strings.Contains(macros, "#define __clang__ "); !tools.clang {
		major, _ := strconv.Atoi(strings.Split(tools.version, ".")[0])
		tools.countsCharacters = major >= 11
		tools.version = "g++ " + tools.version
	}
	tools.identity = fmt.Sprintf("%q %x", command, sha256.Sum256([]byte(macros)))
	return tools, nil
}

// run returns what the compiler printed and its diagnostics, which are also the error if it fails.
func (t *toolchain) run(ctx context.Context, dir string, args ...string) (printed, said string, err error) {
	var env []string
	if dir != "" {
		env = []string{"TMPDIR=" + dir}
	}
	output, err := subprocess.Run(ctx, dir, env, t.command[0], slices.Concat(t.command[1:], args)...)
	if err != nil && output.Stderr != "" {
		err = errors.New(strings.TrimSpace(output.Stderr))
	}
	return output.Stdout, output.Stderr, err
}
