// Command bench measures the policer beside other programs, and compares it with
// its targets. It needs root, two idle CPUs, nft and iptables, and keeps to network
// namespaces of its own. docs/performance.md gives the method.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// experiment yields one or more lines of the report.
type experiment struct {
	section, name string
	run           func() ([]result, error)
}

func (e experiment) String() string { return e.section + ": " + e.name }

// slowRounds is the most rounds of an experiment in which each takes seconds.
const slowRounds = 3

type options struct {
	only                      *regexp.Regexp
	rounds                    int
	binary                    string
	from, json, svg, markdown string
}

func main() {
	log.SetFlags(0)
	o := options{only: regexp.MustCompile("")}
	flag.Func("only", "run only the experiments whose \"section: name\" matches this `expression`", func(text string) (err error) {
		o.only, err = regexp.Compile(text)
		return err
	})
	flag.IntVar(&o.rounds, "rounds", 5, "how often to take each figure")
	flag.StringVar(&o.binary, "binary", cmp.Or(os.Getenv("POLICER_BINARY"), "./policer"), "the `program` whose commands are timed")
	flag.StringVar(&otherBinary, "beside", "", "also time the XDP program that this other build of the `program` attaches")
	flag.StringVar(&o.json, "json", "build/bench.json", "write the results to this `file`")
	flag.StringVar(&o.from, "from", "", "measure nothing, and take the results from this JSON `file`")
	flag.StringVar(&o.svg, "svg", "", "write the chart to this `file`")
	flag.StringVar(&o.markdown, "markdown", "", "replace the tables in this Markdown `file`, or print them for -")
	flag.Parse()
	if err := o.run(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func (o *options) run() error {
	obtain := o.measure
	if o.from != "" {
		obtain = func() (*report, error) { return readReport(o.from) }
	}
	r, err := obtain()
	if err == nil && o.svg != "" {
		err = r.writeChart(o.svg)
	}
	if err == nil && o.markdown != "" {
		err = r.writeMarkdown(o.markdown)
	}
	return err
}

func (o *options) chosen() ([]experiment, error) {
	// Memory comes first, while the kernel has nothing of the others' left to free.
	all := slices.Concat(memoryExperiments(o.rounds), packetExperiments(o.rounds), vethExperiments(o.rounds), tcExperiments(o.rounds), commandExperiments(o.binary, o.rounds), checkExperiments(o.binary, o.rounds))
	all = slices.Concat(all, viewExperiments(o.binary, o.rounds), dumpExperiments(o.binary, o.rounds), goodputExperiments(o.rounds))
	all = append(all, watchExperiments(o.binary, o.rounds)...)
	all = slices.Concat(all, fairExperiments(o.rounds), shapingExperiments(o.rounds))
	all = slices.Concat(all, importExperiments(o.binary, o.rounds), podExperiments(o.binary, o.rounds), tapExperiments(o.binary))
	all = append(all, listExperiments(o.binary, o.rounds)...)
	all = append(all, stateExperiments(o.binary, o.rounds)...)
	var names []string
	for _, e := range all {
		names = append(names, e.String())
	}
	all = slices.DeleteFunc(all, func(e experiment) bool { return !o.only.MatchString(e.String()) })
	switch {
	case flag.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q: choose experiments with -only", flag.Arg(0))
	case len(all) == 0:
		return nil, fmt.Errorf("-only %q matches none of these:\n%s", o.only, strings.Join(names, "\n"))
	case o.rounds < 1:
		return nil, errors.New("-rounds must be 1 or more")
	case os.Geteuid() != 0:
		return nil, errors.New("measuring needs root")
	case runtime.NumCPU() < 2:
		return nil, errors.New("measuring needs two CPUs")
	}
	return all, nil
}

// measure goes on past an experiment that fails, and saves what the others found.
func (o *options) measure() (*report, error) {
	experiments, err := o.chosen()
	if err != nil {
		return nil, err
	}
	r := newReport(o.rounds)
	var failures []error
	for _, e := range experiments {
		results, err := e.run()
		if err != nil {
			failures = append(failures, fmt.Errorf("%v: %w", e, err))
		}
		for _, line := range results {
			line.Section = e.section
			r.add(line)
		}
	}
	fmt.Printf("\n%s\n", r.tally())
	return r, errors.Join(append(failures, r.writeJSON(o.json))...)
}
