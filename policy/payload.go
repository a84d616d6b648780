package policy

import (
	"regexp"
	"strconv"
	"strings"
)

// A [Payload] has up to LongestPayload bytes, which lie within the first PayloadReach.
const (
	LongestPayload = 32
	PayloadReach   = 256
)

const (
	hexDigits       = "0123456789abcdef"
	payloadExamples = `write an offset and hex digits, as in "0:ffffffff54", or an offset and text, as in "4:'GET '", with both kinds of quote`
)

var (
	payloadSyntax = func() syntax[[]Payload] {
		s := listOf(parsePayload, appendPayload, numberPattern+` *: *(0x)?([0-9a-fA-F? ]|'[^'\\]*')+`)
		items := s.parse
		s.parse = func(text string) ([]Payload, *Error) {
			return items(quotedText.ReplaceAllStringFunc(text, commasInHex))
		}
		return s
	}()
	quotedText = regexp.MustCompile(`'[^']*'`)
)

// commasInHex keeps a comma in quoted text from parting two items.
func commasInHex(quoted string) string { return strings.ReplaceAll(quoted, ",", "'2c'") }

func parsePayload(item string) (Payload, *Error) {
	offsetText, body, hasOffset := strings.Cut(item, ":")
	if !hasOffset || strings.Contains(offsetText, "'") {
		return Payload{}, errorf("%s has no offset: %s", quote(item), payloadExamples)
	}
	offset, err := parseInteger(strings.TrimSpace(offsetText), 0, PayloadReach-1)
	if err != nil {
		err.Message = "the offset " + err.Message + `, as in "0:ffffffff54"`
		return Payload{}, err
	}
	if body = strings.TrimSpace(body); strings.HasPrefix(body, "0x") || strings.HasPrefix(body, "0X") {
		body = body[2:]
	}
	p := Payload{Offset: uint8(offset)}
	parts := strings.Split(body, "'")
	if len(parts)%2 == 0 {
		return p, errorf("%s opens a quote and does not close it: %s", quote(item), payloadExamples)
	}
	var bytes, mask []byte
	for i, part := range parts {
		if i%2 == 1 {
			if strings.Contains(part, `\`) {
				return p, errorf(`%s has a backslash, but text has no escapes: write such bytes in hex, as in "0:ffff'ping'0d0a"`, quote(item))
			}
			bytes, mask = append(bytes, part...), append(mask, strings.Repeat("\xff", len(part))...)
			continue
		}
		digits := strings.ToLower(strings.ReplaceAll(part, " ", ""))
		if strings.Trim(digits, hexDigits+"?") != "" {
			return p, errorf("%s is neither hex digits nor text in single quotes: %s", quote(item), payloadExamples)
		}
		if len(digits)%2 == 1 {
			return p, errorf(`%s ends within a byte: give each byte two digits, with ? for any digit, as in "0:ff5?"`, quote(item))
		}
		for ; digits != ""; digits = digits[2:] {
			high, highMask := digitValue(digits[0])
			low, lowMask := digitValue(digits[1])
			bytes, mask = append(bytes, high<<4|low), append(mask, highMask<<4|lowMask)
		}
	}
	p.Bytes, p.Mask = string(bytes), string(mask)
	return p, p.check()
}

func digitValue(digit byte) (value, mask byte) {
	if digit == '?' {
		return 0, 0
	}
	return byte(strings.IndexByte(hexDigits, digit)), 0xf
}

func (p Payload) check() *Error {
	switch size := len(p.Bytes); {
	case size == 0:
		return errorf("there are no bytes after the offset: %s", payloadExamples)
	case size > LongestPayload:
		return errorf(`%d bytes are too many: keep up to %d that tell the packets apart, as in "0:ffffffff54"`, size, LongestPayload)
	case int(p.Offset)+size > PayloadReach:
		return errorf(`%d bytes at offset %d end beyond the first %d, which are all that can be matched: use earlier ones, as in "0:ffffffff54"`,
			size, p.Offset, PayloadReach)
	case len(p.Mask) != size:
		return errorf("Bytes and Mask differ in length: give each byte a mask")
	}
	for i, mask := range []byte(p.Mask) {
		if strings.IndexByte("\x00\x0f\xf0\xff", mask) < 0 || p.Bytes[i]&^mask != 0 {
			return errorf("byte %d does not suit its mask: use the masks 00, 0f, f0 and ff, and clear the bits outside them", i)
		}
	}
	return nil
}

// isText holds for bytes that read as a word, and that neither a shell nor YAML changes between double quotes.
func (p Payload) isText() bool {
	const shortestWord = 3
	return len(p.Bytes) >= shortestWord && strings.Count(p.Mask, "\xff") == len(p.Mask) &&
		!strings.ContainsFunc(p.Bytes, func(c rune) bool { return c < ' ' || c > '~' || strings.ContainsRune("'\"\\,$`!", c) })
}

func appendPayload(text []byte, p Payload) []byte {
	text = append(strconv.AppendUint(text, uint64(p.Offset), 10), ':')
	if p.isText() {
		return append(text, "'"+p.Bytes+"'"...)
	}
	for i := range min(len(p.Bytes), len(p.Mask)) {
		for _, shift := range [...]int{4, 0} {
			digit := hexDigits[p.Bytes[i]>>shift&0xf]
			if p.Mask[i]>>shift&0xf == 0 {
				digit = '?'
			}
			text = append(text, digit)
		}
	}
	return text
}
