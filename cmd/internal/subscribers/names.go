package subscribers

import (
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

const (
	longestName = 63
	// Fifty bits keep 200,000 names apart even if none has a Latin letter.
	digestLength = 10
)

func isNameCharacter(c rune) bool {
	return c <= unicode.MaxASCII && (unicode.IsLetter(c) || unicode.IsDigit(c) || strings.ContainsRune("._-:", c))
}

func isForeign(c rune) bool { return !isNameCharacter(c) }

// ruleName returns text itself if a rule may have that name. The result depends on
// no other row, so a subscriber keeps its name, and its buckets, whoever comes or goes.
func ruleName(text string) string {
	if len(text) <= longestName && !strings.ContainsFunc(text, isForeign) {
		return text
	}
	return digestedName(text, text)
}

// digestedName is what can be kept of text, and then a digest of identity.
func digestedName(text, identity string) string {
	unaccented := strings.Map(func(c rune) rune {
		if unicode.Is(unicode.Mn, c) {
			return -1
		}
		return c
	}, norm.NFKD.String(text))
	stem := strings.Join(strings.FieldsFunc(unaccented, isForeign), "-")
	stem = stem[:min(len(stem), longestName-digestLength-1)]
	sum := sha256.Sum256([]byte(identity))
	digest := strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:digestLength])
	// A leading dash would make the name a flag on a command line.
	return strings.TrimLeft(stem+"-"+digest, "-")
}

var roundedNumber = regexp.MustCompile(`^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+$`)

// nameIn reads a cell that tells one subscriber from another.
func nameIn(cell string) (string, error) {
	switch {
	case cell == "":
		return "", errors.New("the name is empty: give each row one")
	case strings.Contains(cell, "+") && roundedNumber.MatchString(cell):
		return "", fmt.Errorf("%q is a number that a spreadsheet has rounded, so that others may look the same: format the column as text", cell)
	}
	return oneLine(cell)
}
