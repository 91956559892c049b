package cheaders

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"strings"
	"sync"
)

//go:embed include
var files embed.FS

// ByName returns each header's text by both its names, such as math.h and cmath. The map is shared.
var ByName = sync.OnceValue(func() map[string]string {
	headers := map[string]string{}
	entries, _ := files.ReadDir("include")
	for _, entry := range entries {
		text, _ := files.ReadFile("include/" + entry.Name())
		headers[entry.Name()] = string(text)
		headers["c"+strings.TrimSuffix(entry.Name(), ".h")] = "#include <" + entry.Name() + ">\n"
	}
	return headers
})

// Digest changes whenever a header does.
var Digest = sync.OnceValue(func() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, ByName()))) // a map prints in the order of its keys
})
