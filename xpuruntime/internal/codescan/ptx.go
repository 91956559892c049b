package codescan

import (
	"regexp"
	"strings"
)

var header = regexp.MustCompile(`\.(entry|func)\b(?:\s*\.attribute\s*\([^)]*\)|\s*\([^)]*\))*\s*([\w$%]+)`)

// anyFunction is the symbol that a call through a pointer leads to.
const anyFunction = "*"

// PTX reads text that has no comments.
func PTX(text string) Code {
	if !strings.Contains(text, "%envreg1") && !strings.Contains(text, ".tensor") {
		return nil
	}
	code, callable := Code{}, function{}
	headers := header.FindAllStringSubmatchIndex(text, -1)
	for i, at := range headers {
		symbol, rest := text[at[4]:at[5]], text[at[1]:]
		if i+1 < len(headers) {
			rest = text[at[1]:headers[i+1][0]]
		}
		if body := bodyOf(rest); body != "" {
			code[symbol] = readBody(body)
			if text[at[2]:at[3]] == "func" {
				callable.mentions = append(callable.mentions, symbol)
			}
		}
	}
	code[anyFunction] = callable
	return code
}

// bodyOf returns what lies in the braces after a function's name, or nothing if it is only declared.
func bodyOf(text string) string {
	head, body, _ := strings.Cut(text, "{")
	if strings.Count(head, ";") > strings.Count(head, ".pragma") {
		return ""
	}
	for i, depth := 0, 1; i < len(body); i++ {
		if body[i] == '{' {
			depth++
		} else if body[i] == '}' {
			if depth--; depth == 0 {
				return body[:i]
			}
		}
	}
	return body
}

func readBody(body string) (f function) {
	for word := range strings.FieldsFuncSeq(body, func(r rune) bool { return strings.ContainsRune(" \t\r\n,;(){}[]", r) }) {
		switch {
		case word == "%envreg1":
			f.evidence |= readsWorkspace
		case word == "trap":
			f.evidence |= traps
		case strings.HasPrefix(word, "atom."):
			f.evidence |= hasAtomic
		case storesTensor(word):
			f.evidence |= storesTensors
		case word == ".callprototype" || word == ".calltargets":
			f.mentions = append(f.mentions, anyFunction)
		case word[0] != '%' && !strings.Contains(word, "."):
			f.mentions = append(f.mentions, word)
		}
	}
	return f
}

// storesTensor knows a copy's direction by its destination, which an instruction names first.
func storesTensor(instruction string) bool {
	if !strings.HasPrefix(instruction, "cp.") || !strings.Contains(instruction, ".tensor") {
		return false
	}
	return strings.Index(instruction, ".global") < strings.Index(instruction, ".shared")
}
