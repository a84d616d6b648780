// Command bench measures the policer beside other programs, and holds it to its
// targets. It needs root, two idle CPUs, nft and iptables, and keeps to network
// namespaces of its own. docs/performance.md gives the method.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
)

type bench struct {
	only    *regexp.Regexp
	rounds  int
	results []result
}

func main() {
	log.SetFlags(0)
	b := bench{only: regexp.MustCompile("")}
	flag.Func("only", "measure only the work whose name matches this `expression`", func(text string) (err error) {
		b.only, err = regexp.Compile(text)
		return err
	})
	flag.IntVar(&b.rounds, "rounds", 5, "how often to take each figure")
	output := flag.String("json", "build/bench.json", "the `file` for the results")
	flag.Parse()
	if b.rounds < 1 {
		log.Fatal("bench: -rounds must be 1 or more")
	}
	if err := b.run(*output); err != nil {
		log.Fatal("bench: ", err)
	}
}

func (b *bench) run(output string) error {
	for _, section := range []func() error{b.timePackets} {
		if err := section(); err != nil {
			return err
		}
	}
	text, err := json.MarshalIndent(b.results, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(output), 0o755); err != nil {
		return err
	}
	return os.WriteFile(output, append(text, '\n'), 0o644)
}

func (b *bench) wants(work string) bool { return b.only.MatchString(work) }

func (b *bench) add(r result) {
	if len(b.results) == 0 || b.results[len(b.results)-1].Section != r.Section {
		fmt.Printf("\n"+lineFormat+"\n", r.Section, "policer (range)", "ratio (range)", "target", "others")
	}
	b.results = append(b.results, r)
	fmt.Println(&r)
}
