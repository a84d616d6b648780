package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
)

// machine is where a run took place.
type machine struct {
	CPU      string `json:"cpu"`
	CPUs     int    `json:"cpus"`
	Virtual  bool   `json:"virtual"`
	Linux    string `json:"linux"`
	Nftables string `json:"nftables"`
	Iptables string `json:"iptables"`
}

// thisMachine calls what it cannot find out unknown.
func thisMachine() machine {
	find := func(pattern string, text []byte) string {
		if found := regexp.MustCompile(pattern).FindSubmatch(text); found != nil {
			return string(found[1])
		}
		return ""
	}
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	nft, _ := exec.Command("nft", "--version").Output()
	iptables, _ := exec.Command("iptables", "--version").Output()
	const unknown = "unknown"
	return machine{
		CPU: cmp.Or(find(`model name\s*: (.*)`, cpus), runtime.GOARCH), CPUs: runtime.NumCPU(),
		Virtual:  find(`\b(hypervisor)\b`, cpus) != "",
		Linux:    cmp.Or(find(`^([\d.]+)`, release), unknown),
		Nftables: cmp.Or(find(` v(\S+)`, nft), unknown),
		Iptables: cmp.Or(find(` v(.*)`, iptables), unknown),
	}
}

func (m machine) String() string {
	kind := "CPUs"
	if m.Virtual {
		kind = "virtual CPUs"
	}
	return fmt.Sprintf("%d %s (%s), Linux %s, nftables %s, iptables %s", m.CPUs, kind, m.CPU, m.Linux, m.Nftables, m.Iptables)
}
