package policy

import "regexp"

// Linux allows names of 15 bytes. It allows more characters too, which have a meaning here or in YAML.
const devicePattern = `[0-9a-zA-Z._-]{1,15}`

var (
	deviceName   = regexp.MustCompile("^" + devicePattern + "$")
	deviceSyntax = listOf(func(item string) (string, *Error) { return item, checkDevice(item) },
		func(text []byte, name string) []byte { return append(text, name...) }, devicePattern)
)

func checkDevice(name string) *Error {
	if !deviceName.MatchString(name) {
		return errorf("%s is not a device's name: use up to 15 letters, digits, '.', '-' and '_', as in eth0, without a pattern or a direction", quote(name))
	}
	return nil
}
