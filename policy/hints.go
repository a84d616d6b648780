package policy

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// The remedies for YAML that does not say what its writer meant.
const (
	quoteFlags   = `YAML gives "!" a meaning of its own, so put flags in quotes, as in "syn,!ack"`
	quoteAddress = `put an IPv6 address or a name that ends in ":" in quotes`
	useException = `a match has no "not": to make an exception, put a rule that takes those packets ahead of this one, ` +
		`such as {name: exempt, match: {src: 10.0.0.0/8}}`
)

func syntaxRemedy(load *yaml.LoadError, nearby, line []byte) string {
	switch {
	case load.Stage == yaml.ReaderStage:
		return "save the file as plain UTF-8 text"
	case strings.Contains(load.Message, "max depth"):
		return "the nesting is past the limit; a policy needs five levels"
	case bytes.ContainsRune(line, '\t'):
		return "indent with spaces, not tabs"
	case bytes.ContainsRune(nearby, '\u00a0'):
		return "replace the no-break spaces with plain ones"
	case bytes.Contains(nearby, []byte("```")):
		return "remove the lines of backticks around the policy"
	case bytes.Contains(nearby, []byte("//")):
		return `start a comment with "#", not "//"`
	case bytes.ContainsRune(line, '@'):
		return `put the name of a list in quotes, as in "@blocked"`
	case bytes.ContainsRune(line, '!') && !bytes.Contains(bytes.ToLower(nearby), []byte("tcp-flags")):
		return useException
	case bytes.ContainsRune(line, '!'):
		return quoteFlags
	case bytes.Contains(line, []byte(": >")):
		return "for more than a number, write a range, such as 1024-65535"
	case spaceRemedy(string(nearby)) != "":
		return spaceRemedy(string(nearby))
	case bytes.Contains(line, []byte("::")):
		return quoteAddress
	}
	return "check the indentation, brackets and quotes"
}

var gluedKey = regexp.MustCompile(`(?:^|[\s{,])([a-z][a-z-]*):([^\s,}]+)`)

// spaceRemedy finds a key whose colon lacks its space, which makes key and value one word.
func spaceRemedy(text string) string {
	for _, found := range gluedKey.FindAllStringSubmatch(strings.ToLower(text[:min(len(text), 1000)]), -1) {
		if key := found[1]; keysByName[key] != nil || slices.Contains([]string{"name", "match", "file", "rules", "malformed"}, key) {
			return "put a space after the colon, as in " + quote(key+": "+found[2])
		}
	}
	return ""
}

// negates reports whether a value starts as other tools' exceptions do.
func negates(text string) bool {
	return strings.HasPrefix(text, "!") || strings.HasPrefix(strings.ToLower(text), "not ")
}
