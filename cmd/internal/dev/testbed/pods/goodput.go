package pods

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
)

// Place is a network namespace.
type Place interface{ Do(func() error) error }

// A policer's first burst adds a sixteenth to a run this long, and headers take a twenty-third.
const seconds = 4

// goodput has iperf3 send over one TCP connection, and returns the bits a second that arrived.
func goodput(ctx context.Context, from, to Place, address netip.Addr) (float64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := exec.CommandContext(ctx, "iperf3", "--server", "--one-off", "--forceflush", "--bind", address.String())
	log, err := server.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := to.Do(server.Start); err != nil {
		return 0, err
	}
	defer func() {
		cancel()
		_ = server.Wait() // the client's report has any fault
	}()
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if strings.Contains(lines.Text(), "listening") {
			break
		}
	}

	var printed strings.Builder
	client := exec.CommandContext(ctx, "iperf3", "--json", "--time", fmt.Sprint(seconds), "--client", address.String())
	client.Stdout = &printed
	err = from.Do(client.Run)
	var report struct {
		Error string
		End   struct {
			Received struct {
				Rate float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	if json.Unmarshal([]byte(printed.String()), &report) != nil || report.End.Received.Rate == 0 {
		return 0, fmt.Errorf("iperf3 carried nothing: %s", fmt.Sprint(report.Error, " ", err))
	}
	return report.End.Received.Rate, nil
}

// Goodputs measures a pod's download from its node, and then its upload, in bits a second.
func Goodputs(ctx context.Context, node, pod Place, address netip.Addr) (download, upload float64, err error) {
	if download, err = goodput(ctx, node, pod, address); err != nil {
		return 0, 0, err
	}
	upload, err = goodput(ctx, pod, node, Gateway)
	return download, upload, err
}

// Goodputs is [Goodputs] for the pod.
func (p *Pod) Goodputs(ctx context.Context) (download, upload float64, err error) {
	return Goodputs(ctx, p.node, p, p.Address)
}
