// Package subprocess runs compilers, from a program that may treat its children in any way.
package subprocess

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Output is what a compiler printed.
type Output struct{ Stdout, Stderr string }

// failure matches a line that reports an error.
var failure = regexp.MustCompile(`(?m)^\S.*\b(error *|fatal +): `)

// Run runs a compiler in dir, or if that is "" in the working directory, with env added to the environment.
func Run(ctx context.Context, dir string, env []string, path string, args ...string) (Output, error) {
	cmd := exec.CommandContext(ctx, path, args...)
	// The include path is what the options say, as it is for NVRTC.
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "CPATH=") || strings.HasPrefix(entry, "CPLUS_INCLUDE_PATH=")
	})
	cmd.Dir, cmd.Env = dir, slices.Concat(inherited, []string{"LC_ALL=C"}, env)
	// The work is done by the driver's children, so a cancellation ends the whole group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	// A program that ignores SIGCHLD, or reaps every child, takes the exit status away. And a child
	// that it forked meanwhile may hold the pipes open after the compiler has ended well.
	if errors.Is(err, syscall.ECHILD) && !failure.Match(stderr.Bytes()) || errors.Is(err, exec.ErrWaitDelay) {
		err = ctx.Err()
	}
	return Output{stdout.String(), stderr.String()}, err
}
