package main

import (
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/xdp-policer/policer/policy"
)

const (
	decimal    = `([0-9]+\.?[0-9]*|\.[0-9]+) *`
	multiplier = `([kKmMgGtT][iI]?)?`
	number     = `(0|[1-9][0-9]*|0[xX][0-9a-fA-F]+)`
	address    = `([0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9a-fA-F]*:[0-9a-fA-F:.]+)(/[0-9]{1,3})?`
)

// anyCase matches one of the words. JSON Schema's patterns have no flag for letter case.
func anyCase(words ...string) string {
	var pattern strings.Builder
	for _, c := range strings.Join(words, "|") {
		if upper := unicode.ToUpper(c); upper != c {
			pattern.WriteString("[" + string(c) + string(upper) + "]")
		} else {
			pattern.WriteRune(c)
		}
	}
	return "(" + pattern.String() + ")"
}

func text(pattern string, examples ...string) schema {
	return schema{Type: "string", Pattern: "^ *(" + pattern + ") *$", Examples: examples}
}

func integer(least, most int64) schema {
	return schema{Type: "integer", Minimum: &least, Maximum: &most}
}

func either(choices ...schema) schema { return schema{AnyOf: choices} }

// list takes items that match a pattern or another choice, alone, between commas or in a YAML list.
func list(item string, examples []string, others ...schema) schema {
	one := either(append(others, text("("+item+")( *, *("+item+"))*", examples...))...)
	return either(one, schema{Type: "array", Items: &one, MinItems: 1})
}

func numbers(most int64, names []string) schema {
	item := number + "( *- *" + number + ")?"
	if names != nil {
		item += "|" + anyCase(names...)
	}
	return list(item, names, integer(0, most))
}

func definitions() map[string]schema {
	timeUnit := anyCase("ns", "us", "ms", "s", "sec", "seconds?", "m", "min", "minutes?", "h", "hr", "hours?", "d", "days?")
	bits, period := multiplier+anyCase("bits?"), " */ *("+decimal+")?"+timeUnit
	rateUnits := []string{
		bits + "(" + period + ")?", multiplier + "(B|" + anyCase("bytes?") + ")" + period,
		multiplier + anyCase("pps"), anyCase("packets?") + "?" + period, "%",
	}
	deed := anyCase("pass", "drop", "delay", "ecn") + "|" + anyCase("dscp", "pcp", "mpls-tc") + " +[0-9a-zA-Z]+"
	return map[string]schema{
		"name":      either(text("[0-9a-zA-Z._:-]{1,63}"), schema{Type: "integer"}),
		"addresses": list(address, nil),
		"time":      text(decimal+timeUnit, "1s", "1min"),
		"rate":      text(decimal+"("+strings.Join(rateUnits, "|")+")", "10mbit", "1gbit", "10MB/s", "100pps", "3/min", "20%"),
		"burst": either(integer(0, math.MaxInt64),
			text(decimal+"("+multiplier+anyCase("b", "bytes?", "bits?")+"?|"+timeUnit+")", "64KiB", "1MB", "100ms")),
		"action": list("("+deed+")( +("+deed+"))*", []string{"pass", "drop", "dscp af11", "ecn", "pcp 1", "mpls-tc 1"}),
	}
}

var (
	definitionOf = map[string]string{
		"src": "addresses", "dst": "addresses", "parent": "name", "window": "time",
		"ban": "time", "remember": "time", "max-delay": "time",
		"rate": "rate", "peak-rate": "rate", "excess-rate": "rate", "guarantee": "rate",
		"burst": "burst", "peak-burst": "burst", "excess-burst": "burst", "guarantee-burst": "burst",
		"conform": "action", "exceed": "action", "violate": "action",
	}
	largestNumber = map[string]int64{
		"proto": 255, "sport": 65535, "dport": 65535, "icmp-type": 255, "dscp": 63, "vlan": 4095, "length": math.MaxUint32,
	}
)

func valueOf(k policy.Key) schema {
	switch {
	case definitionOf[k.Name] != "":
		return ref(definitionOf[k.Name])
	case largestNumber[k.Name] != 0:
		return numbers(largestNumber[k.Name], k.Words)
	case k.Name == "max-flows":
		return integer(1, policy.MaxFlows)
	case k.Name == "overhead":
		return integer(-128, 1024)
	case k.Name == "weight":
		return integer(1, 1000)
	case k.Name == "description":
		return schema{Type: "string"}
	case k.Name == "per" || k.Name == "fair":
		return list(anyCase("src", "dst")+"/[0-9]+/[0-9]+|"+anyCase(k.Words...), k.Words)
	case k.List:
		return list(anyCase(k.Words...), k.Words)
	case slices.Contains(k.Words, "true"):
		return either(schema{Type: "boolean"}, text(anyCase(k.Words...)))
	}
	return text(anyCase(k.Words...), k.Words...)
}
