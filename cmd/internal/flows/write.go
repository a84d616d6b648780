package flows

import (
	"bufio"
	"io"
	"net/netip"
	"strconv"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/cidr"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

// exactRefusals is as far as the data path counts a flow's refusals one by one.
const exactRefusals = 512

// Estimated reports whether Refused comes from a sample.
func (f *Flow) Estimated() bool { return f.Refused > exactRefusals }

// bannedSeconds rounds up, so that a ban never shows as 0.
func (f *Flow) bannedSeconds() int64 { return int64((f.BannedFor + time.Second - 1) / time.Second) }

// Columns returns the rule, the key, the tokens or the ban left, and the refusals, as text.
func (f *Flow) Columns() [4]string {
	key := model.Flow{
		Src: f.Src, Dst: f.Dst, SrcPort: f.SrcPort, DstPort: f.DstPort, VLAN: f.VLAN, Proto: f.Proto, SrcMAC: f.SrcMAC, DstMAC: f.DstMAC,
		TTL: f.TTL, IPLength: f.IPLength, Mark: f.Mark,
	}
	amount := report.Count
	if f.Rule.Rate.Unit == policy.Bytes {
		amount = report.Size
	}
	tokens, refused := amount(uint64(max(f.Tokens, -f.Tokens))), report.Count(f.Refused)
	if f.Tokens < 0 {
		tokens = "-" + tokens
	}
	if f.BannedFor > 0 {
		tokens = "banned " + (time.Duration(f.bannedSeconds()) * time.Second).String()
	}
	if f.Estimated() {
		refused = report.Estimate(f.Refused)
	}
	return [...]string{f.Rule.Name, report.Key(f.Rule.Per, key), tokens, refused}
}

// WriteText writes a table.
func (l *List) WriteText(w io.Writer) error {
	return report.WriteTable(w, "llrr", func(yield func([]string) bool) {
		row := [...]string{"RULE", "FLOW", "TOKENS", "REFUSED (~ estimate)"}
		if !yield(row[:]) {
			return
		}
		for f := range l.All() {
			if row = f.Columns(); !yield(row[:]) {
				return
			}
		}
	})
}

// WriteJSON writes a list with a flow on each line. It formats them itself,
// since encoding/json takes seconds for a million.
func (l *List) WriteJSON(w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	_ = out.WriteByte('[') // Flush reports any error.
	separator := ""
	for f := range l.All() {
		if _, err := out.Write(f.appendJSON(append(out.AvailableBuffer(), separator...))); err != nil {
			return err
		}
		separator = ",\n "
	}
	_, _ = out.WriteString("]\n")
	return out.Flush()
}

// MarshalJSON gives the flow as [List.WriteJSON] does.
func (f *Flow) MarshalJSON() ([]byte, error) { return f.appendJSON(nil), nil }

// appendJSON need escape nothing: a rule's name has only letters, digits and ".-_:".
func (f *Flow) appendJSON(b []byte) []byte {
	b = append(append(append(b, `{"rule":"`...), f.Rule.Name...), `","key":{`...)
	member := func(name string) {
		if b[len(b)-1] != '{' {
			b = append(b, ',')
		}
		b = append(append(append(b, '"'), name...), `":`...)
	}
	prefix := func(name string, p netip.Prefix) {
		if p.IsValid() {
			member(name)
			b = append(cidr.Append(append(b, '"'), p), '"')
		}
	}
	number := func(name string, used bool, n uint32) {
		if used {
			member(name)
			b = strconv.AppendUint(b, uint64(n), 10)
		}
	}
	mac := func(name string, used bool, m policy.MAC) {
		if used {
			member(name)
			b = strconv.AppendQuote(b, m.String())
		}
	}
	per := f.Rule.Per
	prefix("src", f.Src)
	prefix("dst", f.Dst)
	number("sport", per.SrcPort, uint32(f.SrcPort))
	number("dport", per.DstPort, uint32(f.DstPort))
	number("proto", per.Proto, uint32(f.Proto))
	number("vlan", per.VLAN, uint32(f.VLAN))
	mac("src-mac", per.SrcMAC, f.SrcMAC)
	mac("dst-mac", per.DstMAC, f.DstMAC)
	number("ttl", per.TTL, uint32(f.TTL))
	number("ip-length", per.IPLength, uint32(f.IPLength))
	number("mark", per.Mark, f.Mark)
	b = strconv.AppendInt(append(b, `},"tokens":`...), f.Tokens, 10)
	b = strconv.AppendUint(append(b, `,"refused":`...), f.Refused, 10)
	if f.Estimated() {
		b = append(b, `,"estimated":true`...)
	}
	if f.BannedFor > 0 {
		b = strconv.AppendInt(append(b, `,"banned_for":`...), f.bannedSeconds(), 10)
	}
	return append(b, '}')
}
