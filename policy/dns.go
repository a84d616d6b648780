package policy

import (
	"math"
	"strings"
	"unicode"
)

var dnsTypes = numbers{math.MaxUint16, []namedNumber{
	{"a", 1}, {"ns", 2}, {"cname", 5}, {"soa", 6}, {"null", 10}, {"ptr", 12}, {"hinfo", 13}, {"mx", 15}, {"txt", 16},
	{"aaaa", 28}, {"loc", 29}, {"srv", 33}, {"naptr", 35}, {"dname", 39}, {"ds", 43}, {"sshfp", 44}, {"rrsig", 46}, {"nsec", 47},
	{"dnskey", 48}, {"nsec3", 50}, {"nsec3param", 51}, {"tlsa", 52}, {"cds", 59}, {"cdnskey", 60}, {"svcb", 64}, {"https", 65},
	{"spf", 99}, {"tkey", 249}, {"ixfr", 251}, {"axfr", 252}, {"any", 255}, {"uri", 256}, {"caa", 257},
}}

// The limits of RFC 1035, for a name as it is written without its last dot.
const longestLabel, longestZone = 63, 253

var zoneSyntax = listOf(parseZone, func(text []byte, zone string) []byte { return append(text, zone...) },
	`([0-9a-zA-Z_/-]{1,63}([.][0-9a-zA-Z_/-]{1,63})*[.]?|[.])`)

func parseZone(item string) (string, *Error) {
	if item == "." {
		return item, nil
	}
	zone := strings.TrimSuffix(item, ".")
	if err := checkLabels(zone); err != nil {
		return "", err
	}
	return strings.ToLower(zone), nil
}

func checkLabels(zone string) *Error {
	foreign := func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune("-_/", c)
	}
	switch {
	case strings.HasPrefix(zone, "*") || strings.HasPrefix(zone, "."):
		return errorf("%s is not a name: a zone takes in all the names under it, so write it as in example.com", quote(zone))
	case strings.ContainsFunc(zone, func(c rune) bool { return c > unicode.MaxASCII }):
		return errorf("%s is not ASCII: write the name as it is sent, as in xn--bcher-kva.example", quote(zone))
	case len(zone) > longestZone:
		return errorf("%s is longer than the %d characters of a DNS name: write it as in example.com", quote(zone), longestZone)
	}
	for label := range strings.SplitSeq(zone, ".") {
		if label == "" || len(label) > longestLabel || strings.ContainsFunc(label, foreign) {
			return errorf("%s is not a name: put 1 to %d letters, digits, '-' or '_' between the dots, as in example.com", quote(zone), longestLabel)
		}
	}
	return nil
}

func checkZone(zone string) *Error {
	plain, err := parseZone(zone)
	if err == nil && plain != zone {
		return errorf("%s has capitals or a last dot: write %s", quote(zone), plain)
	}
	return err
}
