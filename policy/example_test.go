package policy_test

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/xdp-policer/policer/policy"
)

func Example() {
	p, err := policy.Parse("dns.yaml", strings.NewReader(`
rules:
  - name: dns
    match: {proto: udp, dport: 53}
    rate: 100/s
`))
	if err != nil {
		log.Fatal(err)
	}
	if err := p.Rules[0].Set("per", "src"); err != nil {
		log.Fatal(err)
	}
	if err := p.Validate(); err != nil {
		log.Fatal(err)
	}
	if _, err := p.WriteTo(os.Stdout); err != nil {
		log.Fatal(err)
	}
	// Output:
	// rules:
	//   - name: dns
	//     match: {proto: udp, dport: 53}
	//     per: src
	//     rate: 100pps  # default burst: 25 packets
}

func ExampleParse_invalid() {
	_, err := policy.Parse("web.yaml", strings.NewReader("rules:\n  - name: web\n    rate: 10m\n"))
	fmt.Println(err)
	// Output:
	// web.yaml:3: web: rate: "10m" is ambiguous: write 10mbit for bits or 10MB/s for bytes a second, or 10mpps for packets
}
