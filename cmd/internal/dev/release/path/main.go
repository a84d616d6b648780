// Command path builds the releases if need be, and prints the folder that holds
// them. Make runs it before the tests, so that root compiles nothing.
package main

import (
	"fmt"
	"log"
	"path/filepath"

	"github.com/xdp-policer/policer/cmd/internal/dev/release"
)

func main() {
	var source string
	for _, r := range release.All {
		var err error
		if source, err = r.Source(); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(filepath.Dir(source))
}
