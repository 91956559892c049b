package main

import (
	"regexp"
	"strings"
	"text/template"
)

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z])`)

func snake(name string) string {
	return strings.ToLower(wordStart.ReplaceAllString(name, "$1${3}_$2$4"))
}

func parse(text string) *template.Template {
	helpers := template.FuncMap{"snake": snake, "upper": strings.ToUpper, "join": strings.Join}
	return template.Must(template.New("").Funcs(helpers).Parse(text + wrapper))
}

// wrapper is all of a wrapper but its name.
const wrapper = `{{define "wrapper"}}{{.Declaration}} (status int64) {
	defer inner.Rescue(&status)
	{{if not .Void}}status = {{end}}inner.{{.Name}}({{join .Params ", "}})
	return status
}{{end}}`

var goCold = parse(`// Code generated from package bind. DO NOT EDIT.

package bind

import inner "{{.Path}}"

func TakeReply(id int64) string { return inner.TakeReply(id) }
{{range .Cold}}
func {{.Name}}{{template "wrapper" .}}
{{end}}`)

var goEntries = parse(`// Code generated from package bind. DO NOT EDIT.

package main

import "C"

import inner "{{.Path}}"
{{range .Entries}}
//export xpuruntime_{{.Name}}
func xpuruntime_{{.Name}}{{template "wrapper" .}}
{{end}}`)

var cHeader = parse(`/* Code generated from package bind. DO NOT EDIT. */
#pragma once
#include <stdint.h>
{{range .Constants}}
#define GO_{{snake .Name | upper}} ({{.Value}})
{{- end}}
{{range .Structs}}
typedef struct {
{{- range .Fields}}
    int64_t {{snake .Name}}{{if .Length}}[{{.Length}}]{{end}};
{{- end}}
} go_{{snake .Name}};
{{end}}
typedef struct {
{{- range .Entries}}
    int64_t (*{{.Name}})({{range $i, $p := .Params}}{{if $i}}, {{end}}int64_t {{snake $p}}{{else}}void{{end}});
{{- end}}
} go_entries;

/* X(name, symbol) for every entry. */
#define GO_EACH_ENTRY(X){{range .Entries}} \
    X({{.Name}}, "xpuruntime_{{.Name}}"){{end}}

/* X(name, operand count, arguments) for every wait. */
#define GO_EACH_WAIT(X, operands, slice){{range .Entries}}{{if .Wait}} \
    X({{.Name}}, {{len .Operands}}, ({{range $i, $_ := .Operands}}operands[{{$i}}], {{end}}slice)){{end}}{{end}}
`)

var pythonModule = parse(`# Code generated from package bind by "make generate". DO NOT EDIT.
# mypy: disable-error-code=no-any-return
"""The calls into Go. Each is documented at its namesake in xpuruntime/internal/bind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from json import dumps
from typing import TYPE_CHECKING, TypedDict

from xpuruntime._core import wait
from xpuruntime._native import acquire, call, take_reply

if TYPE_CHECKING:
{{- range .Dicts}}
    {{.}}
{{- end}}
{{range .Functions}}
{{- $params := join .Params ", "}}{{$comma := and $params ", "}}
{{- $arguments := print $comma (join .Arguments ", ")}}
{{- if eq .Route "acquire"}}
def {{snake .Name}}(receiver: Callable[[int], object]{{$comma}}{{$params}}) -> None:
    acquire(receiver, "{{.Name}}"{{$arguments}})
{{- else}}
{{- $call := printf "call(%q%s)" .Name $arguments}}
{{- if eq .Route "wait"}}
{{- $params = print $params $comma "*, op: str, timeout: float | None"}}
{{- $call = printf "wait(%q, op, timeout%s)" .Name $arguments}}
{{- else if .Job}}
{{- $params = print $params $comma "*, op: str = \"\", timeout: float | None = None"}}
{{- $call = printf "call(%q%s, op=op, timeout=timeout)" .Name $arguments}}
{{- end}}
def {{snake .Name}}({{$params}}) -> {{.Result}}:
    {{if .Reply}}return take_reply({{$call}})
    {{- else if eq .Result "bool"}}return {{$call}} != 0
    {{- else if eq .Result "int"}}return {{$call}}
    {{- else}}{{$call}}{{end}}
{{- end}}
{{- end}}
`)
