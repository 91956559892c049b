package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBothSidesComeFromOneSource(t *testing.T) {
	folder := t.TempDir()
	if err := generate("./testdata/good", folder); err != nil {
		t.Fatal(err)
	}
	for name, lines := range map[string][]string{
		"entries.go": {"//export xpuruntime_Settle", "defer inner.Rescue(&status)\n\tstatus = inner.Settle(first, second, slice)"},
		"include/entries.h": {
			"#define GO_MAX_AXES (64)",
			"    int64_t item_type;\n    int64_t shape[64];\n} go_box_facts;",
			"int64_t (*Settle)(int64_t first, int64_t second, int64_t slice);",
			"X(Settle, 2, (operands[0], operands[1], slice))",
		},
	} {
		text, err := os.ReadFile(filepath.Join(folder, name))
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range lines {
			if !strings.Contains(string(text), line) {
				t.Errorf("%s lacks %q", name, line)
			}
		}
		if strings.Contains(string(text), "Cold") {
			t.Errorf("%s has a function that is not marked", name)
		}
	}
}

func TestGopySeesOnlyWrappersThatRecover(t *testing.T) {
	folder := t.TempDir()
	if err := generate("./testdata/good", folder); err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(filepath.Join(folder, "bind", "bind.go"))
	want := "func Cold(name string) (status int64) {\n\tdefer inner.Rescue(&status)\n\tinner.Cold(name)\n"
	if err != nil || !strings.Contains(string(text), want) || strings.Contains(string(text), "Settle") {
		t.Errorf("got %v and\n%s", err, text)
	}
}

func TestPythonsTypesComeFromTheGoBodies(t *testing.T) {
	path := filepath.Join(t.TempDir(), "_go.py")
	if err := generate("./testdata/good", path); err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		"def settle(first: int, second: int, *, op: str, timeout: float | None) -> int:",
		`TypedDict("DescribeCPUBoxReply", {"Shape": list[int] | None})`,
		"def describe_cpu_box(box: int, axes: Sequence[int]) -> DescribeCPUBoxReply:",
		`return take_reply(call("DescribeCPUBox", box, dumps(axes)))`,
	} {
		if !strings.Contains(string(text), line) {
			t.Errorf("%q is not in\n%s", line, text)
		}
	}
}

func TestWhatCouldCrashIsRefused(t *testing.T) {
	err := generate("./testdata/bad", t.TempDir())
	for _, culprit := range []string{"padded.flag", "Wordy", "Named", "Fickle", "Endless"} {
		if err == nil || !strings.Contains(err.Error(), culprit) {
			t.Errorf("%s was not refused: %v", culprit, err)
		}
	}
}
