package rewrite

import (
	"strconv"
	"strings"
)

// SourceColumn finds in a line of the source the token that a message is about, given its column in one of
// that line's CompiledLines. For a token that came of a macro it finds the macro. Columns count bytes from 1, and 0 is none.
func SourceColumn(source string, compiled []string, column int, message string) int {
	var from []token
	target := -1
	for _, part := range compiled {
		for _, t := range scan(part, "\x00").tokens {
			// A missing semicolon is reported just after a token.
			if target < 0 && t.start+len(t.text) == column-1 && strings.Contains(message, "expected") {
				target = len(from) + 1
			}
			if t.start == column-1 && (target < 0 || strings.Contains(message, "'"+t.text+"'")) {
				target = len(from)
			}
			from = append(from, t)
		}
	}
	to := scan(comment.ReplaceAllStringFunc(source, func(text string) string { return strings.Repeat(" ", len(text)) }), "\x00").tokens
	if target < 0 || len(to) == 0 || len(from)*len(to) > 1<<20 {
		return 0
	}
	// common[i][j] is the length of the longest sequence that from[i:] and to[j:] share.
	common := make([][]int32, len(from)+1)
	for i := len(from); i >= 0; i-- {
		common[i] = make([]int32, len(to)+1)
		for j := len(to) - 1; j >= 0 && i < len(from); j-- {
			if common[i][j] = max(common[i+1][j], common[i][j+1]); from[i].text == to[j].text {
				common[i][j] = common[i+1][j+1] + 1
			}
		}
	}
	unmatched := 0 // the source's first token after the last match
	for i, j := 0, 0; i <= target && i < len(from) && j < len(to); {
		switch {
		case from[i].text == to[j].text && i == target:
			return to[j].start + 1
		case from[i].text == to[j].text:
			i, j, unmatched = i+1, j+1, j+1
		case common[i+1][j] > common[i][j+1]:
			i++
		default:
			j++
		}
	}
	if unmatched == len(to) {
		return to[unmatched-1].start + len(to[unmatched-1].text) + 1
	}
	return to[unmatched].start + 1
}

// CompiledLines returns what the code has for a line of a file: several lines, where a system's macro splits it.
func CompiledLines(code, file string, line int) (lines []string) {
	inFile, at := false, 0
	for text := range strings.Lines(code) {
		if strings.HasPrefix(text, "# ") {
			if marker := lineMarker.FindStringSubmatch(text); marker != nil {
				at, _ = strconv.Atoi(marker[1])
				inFile = marker[2] == file
				continue
			}
		}
		if inFile && at == line {
			lines = append(lines, strings.TrimRight(text, "\r\n"))
		}
		at++
	}
	return lines
}
