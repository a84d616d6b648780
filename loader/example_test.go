package loader_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// Limit each source of DNS queries, change the rate, and read the counters.
// Policing goes on after the program exits, until [loader.Detach].
func Example() {
	p, err := policy.Parse("dns.yaml", strings.NewReader(`
rules:
  - name: dns
    match: {proto: udp, dport: 53}
    per: src
    rate: 10/min
    burst: 20
`))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := loader.Apply("eth0", p, loader.Options{}); err != nil {
		log.Fatal(err)
	}

	_, err = loader.Update("eth0", loader.Options{}, func(p *policy.Policy) error {
		return p.Rules[0].Set("rate", "1/min")
	})
	if err != nil {
		log.Fatal(err)
	}

	policer, err := loader.Open("eth0")
	if err != nil {
		log.Fatal(err)
	}
	counters, err := policer.Counters()
	policer.Close()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(counters.Rules[0].Dropped.Packets, "queries dropped")
}
