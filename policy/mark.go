package policy

import (
	"fmt"
	"math"
	"strings"
)

var markSyntax = func() syntax[[]Mark] {
	s := listOf(parseMark, appendMark, numberPattern+"( */ *"+numberPattern+")?")
	s.most = math.MaxUint32
	return s
}()

func parseMark(item string) (Mark, *Error) {
	valueText, maskText, hasMask := strings.Cut(item, "/")
	value, err := parseInteger(strings.TrimSpace(valueText), 0, math.MaxUint32)
	mask := int64(math.MaxUint32)
	if hasMask && err == nil {
		mask, err = parseInteger(strings.TrimSpace(maskText), 0, math.MaxUint32)
	}
	if err != nil {
		err.Message += "; a mark is written 0x10, or with a mask 0x10/0xf0"
		return Mark{}, err
	}
	m := Mark{uint32(value), uint32(mask)}
	return m, m.check()
}

func (m Mark) check() *Error {
	switch {
	case m.Mask == 0:
		return errorf("a mask of 0 takes every packet: set the bits that count, as in 0x10/0xf0")
	case m.Value&^m.Mask != 0:
		return errorf("%#x has bits outside the mask %#x, so no packet can match: keep the value within the mask, as in 0x10/0xf0", m.Value, m.Mask)
	}
	return nil
}

func appendMark(text []byte, m Mark) []byte {
	if text = fmt.Appendf(text, "%#x", m.Value); m.Mask != math.MaxUint32 {
		text = fmt.Appendf(text, "/%#x", m.Mask)
	}
	return text
}
