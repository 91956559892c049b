package kernelcache

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	defaultLimit  = 512 << 20
	entrySuffix   = ".kernel"
	partialSuffix = ".partial"

	// abandonedAfter is the age at which a partial file's writer is taken to have died.
	abandonedAfter = time.Hour
)

// Cache is a directory of entries, each a checksum, the build's inputs and the compiled bytes.
type Cache struct {
	dir   string
	limit int64
}

// Default returns the cache under XPURUNTIME_CACHE_DIR, or else under the user's cache directory.
func Default() *Cache {
	base := os.Getenv("XPURUNTIME_CACHE_DIR")
	if base == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return &Cache{}
		}
		base = filepath.Join(user, "xpuruntime")
	}
	return &Cache{dir: filepath.Join(base, "kernels"), limit: defaultLimit}
}

// Dir returns where the entries go, or "" if the user has no cache directory.
func (c *Cache) Dir() string { return c.dir }

// A Build compiles, and says where the compiler looked for files. With nil Lookups it does not know,
// and its bytes are not stored.
type Build func(context.Context) ([]byte, Lookups, error)

// Get returns the bytes stored under key, or else builds and stores them. The key holds all that the
// result depends on, apart from the files that the compiler looks for. Failures are never cached.
func (c *Cache) Get(ctx context.Context, key []string, build Build) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	root := c.open()
	if root == nil {
		data, _, err := build(ctx)
		return data, err
	}
	defer root.Close()

	name, data, found := find(root, entryName(key))
	if found {
		return data, nil
	}
	began := time.Now()
	data, lookups, err := build(ctx)
	if err != nil {
		return nil, err
	}
	if inputs, known := inputsOf(lookups, began); known && lookups != nil && int64(len(data)) < c.limit {
		write(root, name, encodeEntry(inputs, data))
		c.evict(root)
	}
	return data, nil
}

// find returns the data of an entry whose inputs are as they were, or else the name for a new one.
// An outdated entry leads to another by how its inputs differ, so each version of a header keeps its build.
func find(root *os.Root, name string) (last string, data []byte, found bool) {
	for {
		entry, found := read(root, name)
		if !found {
			return name, nil, false
		}
		inputs, data := decodeEntry(entry)
		changed := changes(inputs)
		if changed == nil {
			return name, data, true
		}
		name = entryName(append(changed, name))
	}
}

// SourceDir returns a folder that holds a source under its file name, for debuggers, or "" if it cannot.
func (c *Cache) SourceDir(fileName, source string) string {
	root := c.open()
	if root == nil {
		return ""
	}
	defer root.Close()
	name := entryName([]string{fileName, source})
	if root.MkdirAll(name, 0o700) != nil || !replace(root, filepath.Join(name, fileName), []byte(source)) {
		return ""
	}
	dir, _ := filepath.Abs(filepath.Join(c.dir, name))
	return dir
}

// open returns the directory, or nil unless this user alone can write to it: entries are code.
func (c *Cache) open() *os.Root {
	if os.MkdirAll(c.dir, 0o700) != nil {
		return nil
	}
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return nil
	}
	info, err := root.Stat(".")
	if err != nil || info.Mode()&0o022 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		root.Close()
		return nil
	}
	return root
}

func entryName(key []string) string {
	hash := sha256.New()
	for _, part := range key {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(hash.Sum(nil)) + entrySuffix
}

// checksum covers the name too, so that an entry is good only under its own key.
func checksum(name string, data []byte) []byte {
	hash := sha256.New()
	hash.Write([]byte(name))
	hash.Write(data)
	return hash.Sum(nil)
}

func read(root *os.Root, name string) (data []byte, found bool) {
	entry, err := root.ReadFile(name)
	if err != nil || len(entry) < sha256.Size {
		return nil, false
	}
	sum, data := entry[:sha256.Size], entry[sha256.Size:]
	if !bytes.Equal(sum, checksum(name, data)) {
		return nil, false
	}
	_ = root.Chtimes(name, time.Time{}, time.Now()) // eviction goes by last use
	return data, true
}

func write(root *os.Root, name string, data []byte) {
	replace(root, name, append(checksum(name, data), data...))
}

// replace renames a finished file into place, so a reader sees all of it or none.
func replace(root *os.Root, name string, contents []byte) (done bool) {
	partial := rand.Text() + partialSuffix
	if done = root.WriteFile(partial, contents, 0o600) == nil && root.Rename(partial, name) == nil; !done {
		_ = root.Remove(partial)
	}
	return done
}

// evict removes abandoned files, and the least recently used entries beyond the limit.
func (c *Cache) evict(root *os.Root) {
	files, _ := fs.ReadDir(root.FS(), ".")
	var entries []fs.FileInfo
	for _, file := range files {
		info, err := root.Lstat(file.Name())
		switch {
		case err != nil: // another process removed it
		case strings.HasSuffix(file.Name(), entrySuffix):
			entries = append(entries, info)
		case strings.HasSuffix(file.Name(), partialSuffix) && time.Since(info.ModTime()) > abandonedAfter:
			_ = root.Remove(file.Name())
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, entry := range entries {
		if total += entry.Size(); total > c.limit {
			_ = root.RemoveAll(entry.Name())
		}
	}
}
