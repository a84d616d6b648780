package policy

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// WriteTo writes the policy as YAML that [Parse] reads back unchanged. Comments
// give the tokens in each burst that is a default or a time.
func (p *Policy) WriteTo(w io.Writer) (int64, error) {
	var text []byte
	if p.PassMalformed {
		text = append(text, "malformed: pass\n"...)
	}
	if len(p.Lists) > 0 {
		text = append(text, "lists:\n"...)
	}
	for _, l := range p.Lists {
		text = append(text, "  - name: "+yamlName(l.Name)+"\n"...)
		if l.File != "" {
			text = append(text, "    file: "+strconv.Quote(l.File)+"\n"...)
		}
	}
	if len(p.Groups) > 0 {
		text = appendRules(text, "groups", p.Groups)
	}
	n, err := w.Write(appendRules(text, "rules", p.Rules))
	return int64(n), err
}

func appendRules(text []byte, heading string, rules []Rule) []byte {
	if len(rules) == 0 {
		return append(text, heading+": []\n"...)
	}
	const usualLength = 256
	text = append(slices.Grow(text, usualLength*len(rules)), heading+":\n"...)
	for i := range rules {
		text = rules[i].appendYAML(text)
	}
	return text
}

func (r *Rule) appendYAML(text []byte) []byte {
	text = append(text, "  - name: "+yamlName(r.Name)+"\n"...)
	var match []string
	for _, k := range keys {
		value := k.get(r)
		switch {
		case value == "":
		case k.Match:
			match = append(match, k.Name+": "+k.yaml(value))
		default:
			text, match = appendMatch(text, match), nil
			text = append(text, "    "+k.Name+": "+k.yaml(value)+r.burstComment(k.Name)+"\n"...)
		}
	}
	return appendMatch(text, match)
}

func appendMatch(text []byte, match []string) []byte {
	if match == nil {
		return text
	}
	return append(text, "    match: {"+strings.Join(match, ", ")+"}\n"...)
}

// burstComment resolves a burst that is a time on its own line, and a default one on its rate's.
func (r *Rule) burstComment(key string) string {
	for _, b := range r.buckets() {
		switch {
		case !r.hasDepth(b):
		case key == b.rateKey && (b.burst == Burst{} || b.burstKey == "burst" && r.Burst == Burst{}):
			return fmt.Sprintf("  # default burst: %d %s", b.burst.At(*b.rate), b.rate.tokenName())
		case key == b.burstKey && b.burst.Time != 0:
			return fmt.Sprintf("  # %d %s", b.burst.At(*b.rate), b.rate.tokenName())
		}
	}
	return ""
}

func (k *key) yaml(value string) string {
	switch k.Name {
	case "parent":
		return yamlName(value)
	case "description":
		return strconv.Quote(value)
	}
	const itemsOnLine = 8
	items := strings.Split(value, ",")
	for i, item := range items {
		if k.Name == "dns-zone" || k.Name == "device" || item == "null" {
			items[i] = yamlName(item)
		} else if strings.ContainsAny(item, ":!@") {
			items[i] = `"` + item + `"`
		}
	}
	if len(items) == 1 {
		return items[0]
	}
	var lines []string
	for line := range slices.Chunk(items, itemsOnLine) {
		lines = append(lines, strings.Join(line, ", "))
	}
	return "[" + strings.Join(lines, ",\n      ") + "]"
}

// yamlName quotes a name that any YAML reader could take for something other than text.
func yamlName(name string) string {
	keywords := []string{"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
	if !startsWithLetter(name) || strings.Contains(name, ":") || slices.Contains(keywords, strings.ToLower(name)) {
		return strconv.Quote(name)
	}
	return name
}
