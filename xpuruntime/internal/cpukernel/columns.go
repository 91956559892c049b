package cpukernel

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cpukernel/rewrite"
)

// A diagnostic's groups are its file, line, column and text. GCC follows them with the source's line, and marks under that.
var diagnostic = regexp.MustCompile(`(?m)^(.+?):(\d+):(\d+):( .*)(?:(\n *\d+ \| .*)(?:\n +\| .*)+)?`)

// withSourceColumns corrects what the compiler said of code. The preprocessor and the rewriter keep
// each token's line, but not its column.
func (b *builder) withSourceColumns(said, code string) string {
	return diagnostic.ReplaceAllStringFunc(said, func(whole string) string {
		found := diagnostic.FindStringSubmatch(whole)
		file, text, quoted := found[1], found[4], found[5]
		line, _ := strconv.Atoi(found[2])
		column, _ := strconv.Atoi(found[3])
		source := b.sourceLine(file, line)
		if source == "" {
			return whole
		}
		correct := rewrite.SourceColumn(source, rewrite.CompiledLines(code, file, line), column, text)
		if correct == 0 || correct == column {
			return whole
		}
		if quoted != "" {
			indent := utf8.RuneCountInString(source[:correct-1])
			quoted += "\n" + strings.Repeat(" ", strings.Index(quoted, "|")-1) + "| " + strings.Repeat(" ", indent) + "^"
		}
		return fmt.Sprintf("%s:%d:%d:%s%s", file, line, correct, text, quoted)
	})
}

// sourceLine returns "" for a line that cannot be read, or is in a built-in header.
func (b *builder) sourceLine(file string, line int) string {
	if strings.Contains(file, builtinDir) {
		return ""
	}
	var code string
	if at := slices.IndexFunc(b.units, func(u *unit) bool { return u.Path == file || u.file == file }); at >= 0 {
		code = b.units[at].Code
	} else if filepath.IsAbs(file) {
		read, _ := os.ReadFile(file)
		code = string(read)
	}
	if lines := strings.Split(strings.TrimPrefix(code, "\ufeff"), "\n"); line >= 1 && line <= len(lines) {
		return lines[line-1]
	}
	return ""
}
