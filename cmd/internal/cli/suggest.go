package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/suggest"
	"github.com/xdp-policer/policer/policy"
)

type suggestOptions struct {
	keys            ruleFlags
	rates           []string
	plot            string
	packets, asJSON bool
	capture         capture.Options
	asPolicy        bool
	capacities      map[string]policy.Rate
}

func newSuggestCommand() *cobra.Command {
	o := suggestOptions{capacities: map[string]policy.Rate{}}
	cmd := &cobra.Command{
		Use:   "suggest CAPTURE",
		Short: "Draft a policy, or size one rule, from a packet capture",
		Long: `With --policy, suggest finds the services in a capture and prints a policy that drops
none of it: a limit for each source, under a total that is fair. Comments say which
numbers are guesses.

Otherwise it finds, for each rate, the smallest burst at which every packet of every
flow conforms. Without --rate it picks a range of rates. It draws the curve,
names the flows that set it, and prints a set command with headroom. Without --per
it also prints one for a fair bucket, which needs a deeper burst.

Give it a capture of good traffic only. CAPTURE may be "-". It needs no privileges.`,
		Example: `  policer suggest busy-hour.pcap --policy --capacity dns=50kpps > eth0.yaml
  policer suggest busy-hour.pcap --proto udp --dport 53 --per src --packets
  policer suggest busy-hour.pcap --per dst --rate 10mbit --rate 50mbit --json`,
		Args: operands("CAPTURE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case o.asPolicy:
				return o.draft(cmd, args[0])
			case len(o.capacities) > 0:
				return usagef("--capacity sizes the totals of a whole policy: add --policy")
			}
			return o.run(cmd, args[0])
		},
	}
	cmd.Flags().BoolVar(&o.asPolicy, "policy", false, "print a whole policy for the services in the capture")
	cmd.Flags().Func("capacity", "with --policy, what the server can carry of a service, as `SERVICE=RATE`; repeat it for several", o.addCapacity)
	completeFlag(cmd, "capacity")
	o.keys = addRuleFlags(cmd, func(k policy.Key) bool {
		return k.Match || slices.Contains([]string{"per", "overhead", "fair", "remember"}, k.Name)
	})
	cmd.Flags().StringArrayVar(&o.rates, "rate", nil, "a `RATE` to size the burst for; repeat it for several (default: a range)")
	completeFlag(cmd, "rate")
	cmd.Flags().BoolVar(&o.packets, "packets", false, "pick a range of packet rates, not of bit rates")
	cmd.Flags().BoolVar(&o.asJSON, "json", false, "print a JSON list of rates and bursts")
	addOutputFlag(cmd, &o.plot, "plot", "also draw the curve in `OUT.svg`")
	addCaptureFlags(cmd, &o.capture)
	return cmd
}

func (o *suggestOptions) addCapacity(text string) error {
	name, value, _ := strings.Cut(text, "=")
	if name = strings.ToLower(strings.TrimSpace(name)); name == "" || value == "" {
		return errors.New("write a service and a rate, as in dns=50kpps")
	}
	rate, err := policy.ParseRate(value)
	switch {
	case err != nil:
		return err
	case rate.Unit == policy.LinkShare:
		return errors.New("a capture has no link to take a share of: write a rate such as 100mbit")
	case o.capacities[name] != policy.Rate{}:
		return fmt.Errorf("%s is given twice: keep one", name)
	}
	o.capacities[name] = rate
	return nil
}

func (o *suggestOptions) draft(cmd *cobra.Command, path string) error {
	for _, name := range append(o.keys.names(), "rate", "packets", "json", "plot") {
		if cmd.Flags().Changed(name) {
			return usagef("--%s is for sizing one rule, and --policy chooses its own: keep one", name)
		}
	}
	packets, err := openCapture(cmd, path, o.capture, false)
	if err != nil {
		return err
	}
	draft, err := suggest.NewDraft(packets.Reader, o.capacities)
	if packets.Close(); err != nil {
		return err
	}
	warn(cmd, append(packets.Remarks(), draft.Remarks()...))
	return draft.Write(cmd.OutOrStdout())
}

func (o *suggestOptions) run(cmd *cobra.Command, path string) error {
	curve, input, remarks, err := o.measure(cmd, path)
	if err == nil && o.plot != "" {
		err = writeOutput(o.plot, []fs.FileInfo{input}, curve.WriteSVG)
	}
	switch {
	case err != nil:
		return err
	case o.asJSON:
		err = curve.WriteJSON(cmd.OutOrStdout())
	default:
		err = curve.WriteText(cmd.OutOrStdout())
	}
	warn(cmd, append(remarks, curve.Remarks()...))
	return err
}

func (o *suggestOptions) measure(cmd *cobra.Command, path string) (curve *suggest.Curve, input fs.FileInfo, remarks []string, err error) {
	// The rate only lets the other keys be checked.
	rule := policy.Rule{Name: "NAME", Rate: policy.Rate{Unit: policy.Bytes, Num: 1, Den: 1}}
	if err := o.keys.applyTo(&rule); err != nil {
		return nil, nil, nil, err
	}
	if err := (&policy.Policy{Rules: []policy.Rule{rule}}).Validate(); err != nil {
		return nil, nil, nil, err
	}
	rates, err := o.parseRates()
	if err != nil {
		return nil, nil, nil, err
	}
	packets, err := openCapture(cmd, path, o.capture, false)
	if err != nil {
		return nil, nil, nil, err
	}
	defer packets.Close()
	switch {
	case rates != nil:
		curve, err = suggest.Measure(packets.Reader, &rule, rates)
	case o.packets:
		curve, err = suggest.Survey(packets.Reader, &rule, policy.Packets)
	default:
		curve, err = suggest.Survey(packets.Reader, &rule, policy.Bytes)
	}
	return curve, packets.Info, packets.Remarks(rule), err
}

func (o *suggestOptions) parseRates() (rates []suggest.Rate, err error) {
	for _, text := range o.rates {
		rate, err := policy.ParseRate(text)
		switch {
		case err != nil:
			return nil, usagef("--rate: %w", err)
		case rate.Unit == policy.LinkShare:
			return nil, usagef("--rate: %q is a share of a link, and a capture has none: write a rate such as 100mbit", text)
		case o.packets && rate.Unit != policy.Packets:
			return nil, usagef("--rate: %q counts bytes, which contradicts --packets: keep one", text)
		case o.plot != "" && slices.ContainsFunc(rates, func(r suggest.Rate) bool { return r.Unit != rate.Unit }):
			return nil, usagef("--plot cannot draw bit rates and packet rates on one axis: give rates of one kind")
		}
		rates = append(rates, suggest.Rate{Rate: rate, Text: strings.TrimSpace(text)})
	}
	return rates, nil
}
