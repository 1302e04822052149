//go:build linux

// Command glovebox-guest is PID 1 of every sandbox. Only Glovebox starts it.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
package main

import (
	"fmt"
	"os"

	"github.com/glovebox-mcp/glovebox/guest"
)

func main() {
	if err := guest.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "glovebox-guest:", err)
		os.Exit(1)
	}
}
