package fault

// language is set by the linker for the Python extension, and so before any package makes its errors.
var language string

// Spell returns the words of a message that name part of the API, as this process's users write them.
func Spell(inGo, inPython string) string {
	if language == "python" {
		return inPython
	}
	return inGo
}
