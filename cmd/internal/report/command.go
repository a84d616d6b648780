package report

import (
	"regexp"
	"strings"

	"github.com/xdp-policer/policer/policy"
)

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// SetCommand is the line that sets a rule on a device, quoted for a shell.
func SetCommand(device string, r *policy.Rule) string {
	words := []string{"policer", "set", device, r.Name}
	for key, value := range r.Settings() {
		words = append(words, "--"+key, value)
	}
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(Text(word), "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
