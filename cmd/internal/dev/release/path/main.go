// Command path builds the last release if need be, and prints where its binary
// is. Make runs it before the tests, so that root compiles nothing.
package main

import (
	"fmt"
	"log"

	"github.com/xdp-policer/policer/cmd/internal/dev/release"
)

func main() {
	path, err := release.Binary()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(path)
}
