package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// someZones returns names of 5 to 16 letters under a few top-level domains.
func someZones(count int) []string {
	random := rand.New(rand.NewPCG(1, 2))
	zones := make([]string, count)
	for i := range zones {
		label := make([]byte, 5+random.IntN(12))
		for j := range label {
			label[j] = 'a' + byte(random.IntN(26))
		}
		zones[i] = string(label) + []string{".com", ".com", ".net", ".org", ".co.uk"}[random.IntN(5)]
	}
	return zones
}

func queryFor(name string) string {
	message := []byte("\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00")
	for label := range strings.SplitSeq(name, ".") {
		message = append(append(message, byte(len(label))), label...)
	}
	return string(message) + "\x00\x00\x01\x00\x01"
}

// contentWorkloads each add one key to the usual rule, which is their yardstick.
func contentWorkloads() []workload {
	const settings = "per: src, " + ample
	with := func(name, key, payload string, atMost float64) workload {
		return workload{
			name: name, policy: fmt.Sprintf("rules:\n- {name: r, match: {proto: udp, dport: 9000, %s}, %s}\n", key, settings),
			traffic: traffic{payload: payload}, fate: conforms, against: singleOne, single: oneRule(settings), atMost: atMost,
		}
	}
	const serverQuery = "\xff\xff\xff\xffTSource Engine Query\x00"
	zones := someZones(1000)
	query := queryFor("wWw." + zones[0])
	return []workload{
		with("a rule with ttl", "ttl: 60-64", "", 1.15),
		with("a rule with payload", `payload: "0:ffffffff54"`, serverQuery, 1.15),
		with("a rule with 25 bytes of payload", fmt.Sprintf(`payload: "0:%x"`, serverQuery), serverQuery, 0),
		with("a rule with dns-type", "dns-type: a", query, 0),
		with("a rule with 1,000 zones", "dns-zone: ["+strings.Join(zones, ", ")+"]", query, 1.6),
	}
}
