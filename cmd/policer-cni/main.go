// Policer-cni is a chained CNI plugin that limits a container's traffic.
package main

import (
	"os"

	"github.com/xdp-policer/policer/cmd/internal/cni"
)

func main() { os.Exit(cni.Main(os.Args[1:])) }
