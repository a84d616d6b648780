package cli

import (
	"net"
	"strings"

	"github.com/spf13/cobra"
)

// completeFlag offers words as a flag's value, also after a comma.
func completeFlag(cmd *cobra.Command, flag string, words ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		earlier := typed[:strings.LastIndex(typed, ",")+1]
		var offers []string
		for _, word := range words {
			offers = append(offers, earlier+word)
		}
		return startingWith(typed, offers)
	}))
}

func startingWith(typed string, words []string) (offers []string, _ cobra.ShellCompDirective) {
	for _, word := range words {
		if strings.HasPrefix(word, typed) {
			offers = append(offers, word)
		}
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}

// completeDevices offers network devices as the first argument.
func completeDevices(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	devices, err := net.Interfaces()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var names []string
	for _, d := range devices {
		names = append(names, d.Name)
	}
	return startingWith(typed, names)
}
