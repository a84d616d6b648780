// Policer limits the rate of received packets with XDP.
package main

import (
	"os"

	"github.com/xdp-policer/policer/cmd/internal/cli"
)

func main() { os.Exit(cli.Main()) }
