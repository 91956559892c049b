// Command generate writes what C and Python need to call package bind.
//
//	generate PACKAGE FOLDER   entries.go and include/entries.h for the marked functions, and bind/ for gopy
//	generate PACKAGE FILE.py  a typed Python function for each of the others, and for each wait
package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"text/template"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: generate PACKAGE FOLDER|FILE.py")
		os.Exit(2)
	}
	if err := generate(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func generate(pattern, target string) error {
	b, err := readFFI(pattern)
	if err != nil {
		return err
	}
	if filepath.Ext(target) == ".py" {
		return write(target, pythonModule, b)
	}
	return errors.Join(
		write(filepath.Join(target, "entries.go"), goEntries, b),
		write(filepath.Join(target, "include", "entries.h"), cHeader, b),
		write(filepath.Join(target, "bind", "bind.go"), goCold, b),
	)
}

func write(path string, t *template.Template, b *ffi) error {
	var text bytes.Buffer
	if err := t.Execute(&text, b); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o644)
}
