package kernelcache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func newCache(t *testing.T) *Cache {
	t.Setenv("XPURUNTIME_CACHE_DIR", t.TempDir())
	return Default()
}

// builds gets key's entry, checks it, and reports whether it had to be built.
func builds(t *testing.T, c *Cache, key ...string) (built bool) {
	t.Helper()
	want := strings.Repeat(strings.Join(key, "|"), 1000)
	got, err := c.Get(t.Context(), key, func(context.Context) ([]byte, Lookups, error) {
		built = true
		return []byte(want), Lookups{}, nil
	})
	if err != nil || string(got) != want {
		t.Errorf("Get(%q) gave %d wrong bytes, %v", key, len(got), err)
	}
	return built
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c *Cache) path(key ...string) string { return filepath.Join(c.dir, entryName(key)) }

func TestEachKeyIsBuiltOnce(t *testing.T) {
	c := newCache(t)
	got := []bool{builds(t, c, "ab", "c"), builds(t, c, "a", "bc"), builds(t, Default(), "ab", "c")}
	if want := []bool{true, true, false}; !slices.Equal(got, want) {
		t.Errorf("built %v, want %v", got, want)
	}
}

func TestFailureIsNotCached(t *testing.T) {
	c, failure := newCache(t), errors.New("no")
	if _, err := c.Get(t.Context(), []string{"k"}, func(context.Context) ([]byte, Lookups, error) { return nil, nil, failure }); err != failure {
		t.Errorf("got %v", err)
	}
	if !builds(t, c, "k") {
		t.Error("the failure was cached")
	}
}

func TestDamagedEntryIsRebuilt(t *testing.T) {
	c := newCache(t)
	builds(t, c, "k")
	builds(t, c, "other")
	good, _ := os.ReadFile(c.path("k"))
	other, _ := os.ReadFile(c.path("other"))
	for i, damaged := range [][]byte{nil, good[:10], good[:100], append(good, 0), other} {
		must(t, os.WriteFile(c.path("k"), damaged, 0o600))
		if !builds(t, c, "k") || builds(t, c, "k") {
			t.Errorf("damage %d was not repaired by one build", i)
		}
	}
}

func TestUnusableDirectoryMeansNoCache(t *testing.T) {
	shared := newCache(t)
	builds(t, shared, "k")
	must(t, os.Chmod(shared.Dir(), 0o777))
	for _, c := range []*Cache{shared, {}, {dir: filepath.Join(shared.path("k"), "under-a-file")}} {
		for range 2 {
			if !builds(t, c, "k") {
				t.Errorf("%q was used", c.Dir())
			}
		}
	}
}

func TestEvictsLeastRecentlyUsed(t *testing.T) {
	c := newCache(t)
	c.limit = 2500
	builds(t, c, "a")
	builds(t, c, "b")
	abandoned := filepath.Join(c.dir, "x"+partialSuffix)
	must(t, os.WriteFile(abandoned, nil, 0o600))
	for i, path := range []string{abandoned, c.path("b"), c.path("a")} {
		must(t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Duration(-2-i)*time.Hour)))
	}
	builds(t, c, "a")
	builds(t, c, "c")
	left, _ := filepath.Glob(filepath.Join(c.dir, "*"))
	if len(left) != 2 || !slices.Contains(left, c.path("a")) || !slices.Contains(left, c.path("c")) {
		t.Errorf("left %v, want the entries a and c", left)
	}
}

// Caches share nothing but the directory, so goroutines race here as processes do.
func TestConcurrentUseWhileEvicting(t *testing.T) {
	dir := newCache(t).dir
	var users sync.WaitGroup
	for range 8 {
		users.Go(func() {
			for i := range 40 {
				builds(t, &Cache{dir: dir, limit: 2500}, "abcd"[i%4:][:1])
			}
		})
	}
	users.Wait()
}

func TestABuildWithUncertainInputsIsNotKept(t *testing.T) {
	c, header := newCache(t), filepath.Join(t.TempDir(), "header.h")
	for name, lookUp := range map[string]func() Lookups{
		"unknown":            func() Lookups { return nil },
		"removed meanwhile":  func() Lookups { return Lookups{header + ".gone": true} },
		"not a regular file": func() Lookups { return Lookups{os.DevNull: true} },
		"edited meanwhile": func() Lookups {
			for began, changed := time.Now(), (time.Time{}); !changed.After(began); { // a file's clock is coarse
				must(t, os.WriteFile(header, []byte("new"), 0o600))
				_, changed = input{path: header}.current()
			}
			return Lookups{header: true}
		},
	} {
		_, err := c.Get(t.Context(), []string{name}, func(context.Context) ([]byte, Lookups, error) { return nil, lookUp(), nil })
		if must(t, err); !builds(t, c, name) {
			t.Errorf("%s: the build was kept", name)
		}
	}
}

// A limit on file size fails a write halfway, as a full disk does.
func TestAFullDiskLeavesNoPartOfAnEntry(t *testing.T) {
	c := newCache(t)
	builds(t, c, "old")
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	built := func() []bool {
		must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: limit.Max}))
		defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)) }()
		large := strings.Repeat("x", 2000)
		return []bool{builds(t, c, large), builds(t, c, large), builds(t, c, "old")}
	}()
	left, _ := os.ReadDir(c.dir)
	if want := []bool{true, true, false}; !slices.Equal(built, want) || len(left) != 1 {
		t.Errorf("built %v, want %v, and left %v", built, want, left)
	}
}
