package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/dump"
	"github.com/xdp-policer/policer/loader"
)

type dumpOptions struct {
	loader.DumpOptions
	count int
	write string
	top   bool
}

func newDumpCommand() *cobra.Command {
	var o dumpOptions
	cmd := &cobra.Command{
		Use:   "dump DEV",
		Short: "Show the packets that are dropped",
		Long: `Dump prints a line for each packet that the policer drops, which tcpdump never sees:
the time, the rule, the level that refused it, its addresses and its length. It runs
until it is interrupted, or has seen --count packets.

Under a flood it samples, and says at what rate. It changes no verdict, and ends in
the kernel however the process ends.`,
		Example: `  policer dump eth0 --rule dns
  timeout 10 policer dump eth0 --top
  policer dump eth0 --write - | wireshark -k -i -`,
		Args:              operands("DEV"),
		ValidArgsFunction: completeDevices,
		RunE: interruptible(func(cmd *cobra.Command, args []string) error {
			switch {
			case cmd.Flags().Changed("count") && o.count < 1:
				return usagef("--count %d is no number of packets: give 1 or more, or leave it out", o.count)
			case cmd.Flags().Changed("write") && o.write == "":
				return usagef("--write needs a file, or - for standard output")
			case o.write == "-" && o.top:
				return usagef("--top and --write - both print to standard output: name a file")
			case o.write == "-" && isTerminal(cmd.OutOrStdout()):
				return usagef("--write - would print a capture on the terminal: pipe it to a program, or name a file")
			}
			return o.run(cmd, args[0])
		}),
	}
	addRuleFlag(cmd, &o.Rule)
	cmd.Flags().BoolVar(&o.All, "all", false, "show the packets that pass as well")
	cmd.Flags().IntVar(&o.count, "count", 0, "exit after `N` packets")
	cmd.Flags().StringVar(&o.write, "write", "", "save the packets in `OUT.pcapng`, or print that for -")
	cmd.Flags().BoolVar(&o.top, "top", false, "print only, at the end, what stands out, and a rule that blocks the flood")
	return cmd
}

func (o *dumpOptions) run(cmd *cobra.Command, device string) (err error) {
	o.Payloads, o.Compare = o.write != "", o.top
	source, err := loader.StartDump(device, o.DumpOptions)
	if err != nil {
		return err
	}
	defer source.Close()

	var outputs []dump.Output
	if o.write != "" {
		w := cmd.OutOrStdout()
		if o.write != "-" {
			file, failure := os.Create(o.write)
			if failure != nil {
				return fmt.Errorf("saving the packets: %w", failure)
			}
			defer func() { err = errors.Join(err, file.Close()) }()
			w = file
		}
		pcapng, err := dump.NewPcapng(w, &source.Device)
		if err != nil {
			return err
		}
		outputs = append(outputs, pcapng)
	}
	top := dump.NewTop(&source.Device)
	if o.top {
		outputs = append(outputs, top)
	} else if o.write != "-" {
		outputs = append(outputs, dump.NewLines(cmd.OutOrStdout(), &source.Device))
	}
	remark(cmd, "%s", o.announcement(source.Device))
	shown := dump.Source(source)
	if o.top && !o.All {
		shown = top.Comparing(source)
	}
	err = dump.Run(cmd.Context(), shown, o.count, outputs, func(text string) { remark(cmd, "%s", text) })
	if !o.top {
		return err
	}
	hook := source.Device.Hook()
	_, unwritten := io.WriteString(cmd.OutOrStdout(), top.Tables()+top.Offer(hook, policyOn([]string{hook})))
	return errors.Join(err, unwritten)
}

func (o *dumpOptions) announcement(d loader.Device) string {
	text := "listening on " + d.Hook() + " for dropped packets"
	if o.All {
		text = "listening on " + d.Hook() + " for all packets"
	} else if d.Observing {
		text = "listening on " + d.Hook() + ", which only observes, for packets that would be dropped"
	}
	if o.top && o.count == 0 {
		text += "; Ctrl-C prints what stands out"
	}
	return text
}
