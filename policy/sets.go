package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// namesOfBits returns the words whose bits are set, the lowest bit being words[0].
func namesOfBits(bits uint8, prefix string, words []string) (names []string) {
	for i, word := range words {
		if bits&(1<<i) != 0 {
			names = append(names, prefix+word)
		}
	}
	return names
}

var familyWords = []string{"ipv4", "ipv6", "other"}

var familySyntax = syntax[Family]{
	list:  true,
	words: familyWords,
	parse: func(text string) (f Family, err *Error) {
		err = eachItem(text, func(item string) *Error {
			i, err := indexOfWord(item, familyWords)
			f |= 1 << i
			return err
		})
		return f, err
	},
	format: func(f Family) string { return strings.Join(namesOfBits(uint8(f), "", familyWords), ",") },
}

var flagWords = []string{"fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"}

var flagSyntax = syntax[TCPFlags]{
	list:  true,
	words: append(namesOfBits(0xff, "", flagWords), namesOfBits(0xff, "!", flagWords)...),
	parse: func(text string) (f TCPFlags, err *Error) {
		err = eachItem(text, func(item string) *Error {
			side := &f.Set
			if word, negated := strings.CutPrefix(item, "!"); negated {
				item, side = strings.TrimSpace(word), &f.Clear
			}
			i, err := indexOfWord(item, flagWords)
			*side |= 1 << i
			return err
		})
		return f, err
	},
	format: func(f TCPFlags) string {
		if f == (TCPFlags{}) {
			return ""
		}
		return strings.Join(append(namesOfBits(f.Set, "", flagWords), namesOfBits(f.Clear, "!", flagWords)...), ",")
	},
}

var (
	wholeAddress = AddressKey{Used: true, Bits4: 32, Bits6: 128}
	// One IPv6 host owns a /64, and could otherwise take a new bucket for each packet.
	sendingHost = AddressKey{Used: true, Bits4: 32, Bits6: 64}

	flowWords     = []string{"src", "dst", "sport", "dport", "proto", "vlan", "src-mac", "dst-mac", "ttl", "ip-length", "mark", "flow"}
	flowKeySyntax = syntax[FlowKey]{list: true, words: flowWords, pattern: prefixKeyPattern, parse: parseFlowKey, format: formatFlowKey}
)

const prefixKeyPattern = `(src|dst)(/[0-9]+/[0-9]+)?`

// switches are in the order of flowWords, after the addresses.
func (k *FlowKey) switches() [9]*bool {
	return [...]*bool{&k.SrcPort, &k.DstPort, &k.Proto, &k.VLAN, &k.SrcMAC, &k.DstMAC, &k.TTL, &k.IPLength, &k.Mark}
}

func parseFlowKey(text string) (k FlowKey, err *Error) {
	err = eachItem(text, k.add)
	return k, err
}

func (k *FlowKey) add(item string) *Error {
	word, lengths, hasLengths := strings.Cut(item, "/")
	i, err := indexOfWord(strings.TrimSpace(word), flowWords)
	if err != nil {
		return err
	}
	switch word = flowWords[i]; {
	case word == "src":
		return k.Src.set(sendingHost, lengths, hasLengths)
	case word == "dst":
		return k.Dst.set(wholeAddress, lengths, hasLengths)
	case hasLengths:
		return errorf("%s has prefix lengths, which only src and dst take: write %s", quote(item), word)
	case word == "flow":
		k.SrcPort, k.DstPort, k.Proto = true, true, true
		return cmp.Or(k.Src.set(wholeAddress, "", false), k.Dst.set(wholeAddress, "", false))
	}
	*k.switches()[i-2] = true
	return nil
}

// set gives the key the lengths in text such as "24/48", or else those of plain.
func (a *AddressKey) set(plain AddressKey, text string, hasLengths bool) *Error {
	if hasLengths {
		text4, text6, _ := strings.Cut(text, "/")
		bits4, err4 := parseInteger(strings.TrimSpace(text4), 0, 32)
		bits6, err6 := parseInteger(strings.TrimSpace(text6), 0, 128)
		if err4 != nil || err6 != nil {
			return errorf("%s is not a pair of prefix lengths: give 0 to 32 for IPv4, then 0 to 128 for IPv6, as in src/24/48", quote("/"+text))
		}
		plain.Bits4, plain.Bits6 = uint8(bits4), uint8(bits6)
	}
	if a.Used && *a != plain {
		return errorf("one address is given two sets of prefix lengths: keep one (flow includes src/32/128 and dst/32/128)")
	}
	*a = plain
	return nil
}

func (a AddressKey) format(word string, plain AddressKey) []string {
	switch {
	case !a.Used:
		return nil
	case a == plain:
		return []string{word}
	}
	return []string{fmt.Sprintf("%s/%d/%d", word, a.Bits4, a.Bits6)}
}

func formatFlowKey(k FlowKey) string {
	if k == (FlowKey{}) {
		return ""
	}
	if k.Src == wholeAddress && k.Dst == wholeAddress && k.SrcPort && k.DstPort && k.Proto {
		k.Src, k.Dst, k.SrcPort, k.DstPort, k.Proto = AddressKey{}, AddressKey{}, false, false, false
		return strings.Join(append([]string{"flow"}, k.items()...), ",")
	}
	return strings.Join(k.items(), ",")
}

func (k FlowKey) items() []string {
	items := append(k.Src.format("src", sendingHost), k.Dst.format("dst", wholeAddress)...)
	for i, used := range k.switches() {
		if *used {
			items = append(items, flowWords[2+i])
		}
	}
	return items
}

var (
	fairWords  = append(slices.Clone(flowWords), "children")
	fairSyntax = syntax[Fairness]{list: true, words: fairWords, pattern: prefixKeyPattern, parse: parseFairness, format: formatFairness}
)

func parseFairness(text string) (f Fairness, err *Error) {
	err = eachItem(text, func(item string) *Error {
		switch word, _, _ := strings.Cut(item, "/"); {
		case strings.EqualFold(item, "children"):
			f.Children = true
		case strings.EqualFold(item, "flow"):
			f.Flow = true
		default:
			_, err := indexOfWord(strings.TrimSpace(word), fairWords)
			return cmp.Or(err, f.Fields.add(item))
		}
		return nil
	})
	return f, err
}

func formatFairness(f Fairness) string {
	if f == (Fairness{}) {
		return ""
	}
	items := f.Fields.items()
	if f.Flow {
		items = append(items, "flow")
	}
	if f.Children {
		items = append(items, "children")
	}
	return strings.Join(items, ",")
}

// deedWords are in the order of the bits of Deed.
var deedWords = []string{"pass", "drop", "dscp", "ecn", "pcp", "mpls-tc", "delay"}

const deedPattern = `(pass|drop|delay|ecn|(dscp|pcp|mpls-tc) +[0-9a-zA-Z]+)`

var actionSyntax = syntax[Action]{
	list: true, words: deedWords, pattern: deedPattern + "( +" + deedPattern + ")*", parse: parseAction, format: formatAction,
}

// argument returns where a deed keeps its value, or nil if it takes none.
func (a *Action) argument(d Deed) (*uint8, numbers) {
	switch d {
	case MarkDSCP:
		return &a.DSCP, codePoints
	case MarkPCP:
		return &a.PCP, priorities
	case MarkMPLSTC:
		return &a.MPLSTC, priorities
	default:
		return nil, numbers{}
	}
}

func parseAction(text string) (a Action, err *Error) {
	err = eachItem(text, func(item string) (err *Error) {
		for item != "" && err == nil {
			item, err = a.addFirst(item)
		}
		return err
	})
	if err == nil {
		err = a.check()
	}
	return a, err
}

func cutWord(text string) (word, rest string) {
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		return text[:i], strings.TrimSpace(text[i:])
	}
	return text, ""
}

// addFirst adds the first deed in text such as "dscp af11 ecn", and returns the rest.
func (a *Action) addFirst(text string) (string, *Error) {
	word, rest := cutWord(text)
	i, err := indexOfWord(word, deedWords)
	if err != nil {
		return "", err
	}
	deed := Deed(1) << i
	if a.Do&deed != 0 {
		return "", errorf("%s is given twice: keep one", deedWords[i])
	}
	a.Do |= deed
	field, values := a.argument(deed)
	if field == nil {
		return rest, nil
	}
	if word, rest = cutWord(rest); word == "" {
		return "", errorf("%[1]s needs a value: write it like \"%[1]s 1\", in quotes on a command line", deedWords[i])
	}
	n, err := values.parse(word)
	*field = uint8(n)
	return rest, err
}

func (a Action) check() *Error {
	switch {
	case a.Do >= Delay<<1 || uint32(a.DSCP) > codePoints.most || uint32(max(a.PCP, a.MPLSTC)) > priorities.most:
		return errorf("a mark is out of range: dscp runs to 63, pcp and mpls-tc to 7")
	case a.Do&(Pass|Drop|Delay) != 0 && a.Do != Pass && a.Do != Drop && a.Do != Delay:
		return errorf("%s cannot go together: use pass, drop, delay, or marks alone (a marked packet passes)", quote(formatAction(a)))
	}
	return nil
}

func formatAction(a Action) string {
	if a.Do == 0 {
		return ""
	}
	var items []string
	for i, word := range deedWords {
		if deed := Deed(1) << i; a.Do&deed != 0 {
			if field, values := a.argument(deed); field != nil {
				word += " " + values.format(uint32(*field))
			}
			items = append(items, word)
		}
	}
	return strings.Join(items, ",")
}
