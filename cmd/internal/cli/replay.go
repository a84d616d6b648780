package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/dump"
	"github.com/xdp-policer/policer/cmd/internal/replay"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/cmd/internal/review"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

type replayOptions struct {
	engine, write, plot string
	trace, asJSON       bool
	asTop               bool
	linkSpeed           uint64
	capture             capture.Options
}

func newReplayCommand() *cobra.Command {
	var o replayOptions
	cmd := &cobra.Command{
		Use:   "replay FILE CAPTURE",
		Short: "Try a policy on a packet capture",
		Long: `Replay runs a pcap or pcapng capture, gzipped or not, through the policy in FILE on
the capture's own clock. It shows what each rule would pass, mark, delay and drop, and which
flows lose most. It touches no device. One of FILE and CAPTURE may be "-".

The kernel engine is a private copy of the real BPF program, and needs root. The
model engine is plain Go, and gives the same verdicts while no flow table overflows.`,
		Example: "  policer replay eth0.yaml yesterday.pcap.gz\n  policer replay eth0.yaml flood.pcap --trace --write passed.pcap",
		Args:    operands("FILE", "CAPTURE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case o.trace && o.asJSON:
				return usagef("--trace and --json both print to standard output: keep one")
			case o.asTop && (o.trace || o.asJSON):
				return usagef("--top prints to standard output, as --trace and --json do: keep one")
			case o.plot != "" && o.plot == o.write:
				return usagef("--plot and --write name the same file: give each its own")
			case args[0] == "-" && args[1] == "-":
				return usagef("FILE and CAPTURE cannot both be standard input: name a file for one")
			}
			return o.run(cmd, args[0], args[1])
		},
	}
	addChoiceFlag(cmd, &o.engine, "engine", "`ENGINE` to run: kernel or model (default: kernel where permitted)", "kernel", "model")
	cmd.Flags().BoolVar(&o.trace, "trace", false, "print only a line for each packet: number, rule, outcome, and pass, drop or delay")
	cmd.Flags().BoolVar(&o.asJSON, "json", false, "print the counters as a JSON object")
	cmd.Flags().BoolVar(&o.asTop, "top", false, "print what stands out among the dropped packets, and a rule that blocks the flood")
	addOutputFlag(cmd, &o.write, "write", "save the packets that pass, as marked and at their departure times, in `OUT.pcap`")
	addOutputFlag(cmd, &o.plot, "plot", "also draw the rates and the wait over time in `OUT.svg`")
	cmd.Flags().Func("link-speed", "`RATE` of the link, for a policy with rates such as 20%", func(text string) error {
		rate, err := policy.ParseRate(text)
		if err == nil && rate.Unit != policy.Bytes {
			err = errors.New("write a speed such as 10gbit")
		}
		o.linkSpeed = uint64(math.Round(8 * report.PerSecond(rate)))
		return err
	})
	completeFlag(cmd, "link-speed")
	addCaptureFlags(cmd, &o.capture)
	return cmd
}

func (o *replayOptions) run(cmd *cobra.Command, policyPath, capturePath string) error {
	p, err := readPolicy(cmd, policyPath)
	if err != nil {
		return err
	}
	if err := p.SetLinkSpeed(o.linkSpeed); err != nil {
		return fmt.Errorf("%s: %w, or give --link-speed", policyPath, err)
	}
	// What an entry has left today says nothing about the time of the capture.
	for i := range p.Lists {
		dropTimes(&p.Lists[i])
	}
	warn(cmd, review.Warnings(p, review.Ethernet))
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	r := &replay.Replay{Policy: p}
	if o.trace {
		r.Trace = out
	} else if o.asTop {
		r.Top = dump.NewTop(&loader.Device{})
	}
	result, remarks, err := o.replay(cmd, r, policyPath, capturePath)
	switch {
	case err != nil, o.trace:
	case o.asTop:
		err = result.WriteTop(out, r.Top)
	case o.asJSON:
		err = result.WriteJSON(out)
	default:
		err = result.WriteText(out)
	}
	err = cmp.Or(err, out.Flush())
	warn(cmd, remarks)
	return err
}

func (o *replayOptions) replay(cmd *cobra.Command, r *replay.Replay, policyPath, capturePath string) (*replay.Result, []string, error) {
	p := r.Policy
	var err error
	if r.Engine, err = o.newEngine(cmd, p); err != nil {
		return nil, nil, err
	}
	defer r.Engine.Close()
	packets, err := openCapture(cmd, capturePath, o.capture, o.trace && isTerminal(cmd.OutOrStdout()))
	if err != nil {
		return nil, nil, err
	}
	defer packets.Close()

	policyInfo, _ := os.Stat(policyPath) // nil for "-", and then the same as no file
	inputs := []fs.FileInfo{packets.Info, policyInfo}
	var result *replay.Result
	if o.write == "" {
		result, err = r.Run(packets.Reader)
	} else {
		err = writeOutput(o.write, inputs, func(w io.Writer) (err error) {
			if r.Passed, err = capture.NewWriter(w, packets.Reader, report.Delays(p)); err == nil {
				result, err = r.Run(packets.Reader)
			}
			return err
		})
	}
	if err == nil && o.plot != "" {
		err = writeOutput(o.plot, inputs, result.WriteSVG)
	}
	if err != nil {
		return nil, nil, err
	}
	return result, append(packets.Remarks(slices.Concat(p.Rules, p.Groups)...), result.Remarks()...), nil
}

func (o *replayOptions) newEngine(cmd *cobra.Command, p *policy.Policy) (replay.Engine, error) {
	if o.engine == "model" {
		return replay.NewModel(p)
	}
	kernel, err := loader.NewSimulator(p, policy.DefaultMaxFlows)
	switch {
	case err == nil:
		return kernel, nil
	case errors.As(err, new(*policy.Error)):
		return nil, err
	case o.engine == "kernel" || !errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("%w, or use --engine model", err)
	}
	remark(cmd, "note: using the model engine, since the kernel engine needs root")
	return replay.NewModel(p)
}
