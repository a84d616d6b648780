package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/policy"
)

var classOrLetter = regexp.MustCompile(`\[[^]]*]|[a-z]`)

// anyCase lets the letters of a pattern match in upper case too. JSON Schema has no flag for that.
func anyCase(pattern string) string {
	return classOrLetter.ReplaceAllStringFunc(pattern, func(found string) string {
		if len(found) > 1 {
			return found
		}
		return "[" + found + strings.ToUpper(found) + "]"
	})
}

// valueOf describes a key's values. A list takes its items alone, between commas or in a YAML list.
func valueOf(k policy.Key) schema {
	// A pattern that spells a word out knows what must follow it, as a value follows dscp.
	spelled := regexp.MustCompile(`[a-z-]+`).FindAllString(k.Pattern, -1)
	patterns := slices.DeleteFunc(slices.Clone(k.Words), func(word string) bool { return slices.Contains(spelled, word) })
	if k.Pattern != "" {
		patterns = append(patterns, k.Pattern)
	}
	var choices []schema
	if item := "(" + anyCase(strings.Join(patterns, "|")) + ")"; len(patterns) > 0 {
		if k.List {
			item += "( *, *" + item + ")*"
		}
		choices = append(choices, schema{Type: "string", Pattern: "^ *" + item + " *$", Examples: k.Words})
	}
	if k.Most != 0 {
		choices = append(choices, schema{Type: "integer", Minimum: &k.Least, Maximum: &k.Most})
	}
	if slices.Contains(k.Words, "true") {
		choices = append(choices, schema{Type: "boolean"})
	}
	if k.List {
		choices = append(choices, schema{Type: "array", Items: &schema{AnyOf: choices}, MinItems: 1})
	}
	return schema{Description: k.Help, AnyOf: choices}
}
