package subscribers

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Decimal is the mark before a number's fraction, or zero where the table does not say.
type Decimal byte

// The decimal marks.
const (
	Point Decimal = '.'
	Comma Decimal = ','
)

// oneLine gives text one spelling, whichever system typed it.
func oneLine(cell string) (string, error) {
	if !utf8.ValidString(cell) {
		return "", fmt.Errorf("%.80q is not UTF-8: %s", cell, encodingRemedy)
	}
	return norm.NFC.String(strings.Join(strings.Fields(cell), " ")), nil
}

var (
	leadingNumber = regexp.MustCompile(`^[0-9.,]+(?:[ '’\x{a0}\x{202f}][0-9][0-9.,]*)*`)
	// In eitherWay, the mark may be a decimal one or stand between thousands.
	eitherWay  = regexp.MustCompile(`^[1-9][0-9]{0,2}[.,][0-9]{3}$`)
	thousands  = regexp.MustCompile(`^[1-9][0-9]{0,2}(?:[^0-9][0-9]{3})+$`)
	scientific = regexp.MustCompile(`^[0-9](?:[.,][0-9]+)?[eE][-+]?[0-9]{1,2}$`)
	notDigits  = regexp.MustCompile(`[^0-9]`)
	// A policy refuses these units as bits or bytes, which a column in bits settles.
	looseBits = regexp.MustCompile(`^([kKMG])(?:bps|b/s|b)?$`)
)

// quantity rewrites a rate, size or time as a policy spells it. A bare number takes the column's unit.
func quantity(cell, columnUnit string, mark Decimal) (string, error) {
	cell = withoutExponent(cell)
	number := leadingNumber.FindString(cell)
	if number == "" {
		return cell, nil
	}
	unit := strings.TrimSpace(cell[len(number):])
	if unit == "" {
		unit = columnUnit
	} else if strings.HasSuffix(columnUnit, "bit") {
		unit = looseBits.ReplaceAllString(unit, "${1}bit")
	}
	number, err := plainNumber(number, mark)
	return number + unit, err
}

// withoutExponent writes 1.28E+05 out in full, and leaves other text alone.
func withoutExponent(text string) string {
	if !strings.ContainsAny(text, "eE") || !scientific.MatchString(text) {
		return text
	}
	value, _ := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64) // the pattern admits only numbers
	return strconv.FormatFloat(value, 'f', -1, 64)
}

// plainNumber takes out what stands between thousands, and makes the decimal mark a point.
func plainNumber(number string, mark Decimal) (string, error) {
	whole, fraction := number, ""
	last := strings.LastIndexAny(number, ".,")
	switch {
	case last < 0 || strings.Count(number, number[last:last+1]) > 1:
	case mark == 0 && eitherWay.MatchString(number):
		return "", fmt.Errorf("%q may have a decimal mark or a thousands separator: say which with --decimal point or --decimal comma", number)
	case mark == 0 || mark == Decimal(number[last]):
		whole, fraction = number[:last], strings.TrimRight("."+number[last+1:], "0")
	}
	if notDigits.MatchString(whole) {
		if !thousands.MatchString(whole) || strings.Contains(whole, string(rune(mark))) {
			return "", fmt.Errorf("%.80q is not a number: write it like 1500 or 2%c5", number, max(mark, Comma))
		}
		whole = notDigits.ReplaceAllString(whole, "")
	}
	return whole + strings.TrimSuffix(fraction, "."), nil
}

// listItems splits a cell of several values. Spaces split too, except around the dash of a range or a slash.
func listItems(cell string) ([]string, error) {
	if strings.Contains(cell, ",") && eitherWay.MatchString(cell) {
		return nil, fmt.Errorf("%q may be one number or two: leave the comma out, or put a space after it", cell)
	}
	var items []string
	for part := range strings.FieldsFuncSeq(cell, func(c rune) bool { return c == ',' || c == ';' || c == '\n' }) {
		words := strings.Fields(part)
		if len(words) > 1 && strings.ContainsAny(words[1][:1], "-/") {
			words = []string{strings.Join(words, " ")}
		}
		// A number with a space between its thousands must not pass for two.
		if len(words) > 1 && thousands.MatchString(strings.Join(words, " ")) {
			return nil, fmt.Errorf("%.80q may be one number or several: leave the space out, or put a comma before it", cell)
		}
		items = append(items, words...)
	}
	return items, nil
}
