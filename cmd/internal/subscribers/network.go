package subscribers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/encoding"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// listedNode is a site or an access point as network.json has it.
type listedNode struct {
	ID       label                 `json:"id"`
	Type     label                 `json:"type"`
	Download json.Number           `json:"downloadBandwidthMbps"`
	Upload   json.Number           `json:"uploadBandwidthMbps"`
	Virtual  bool                  `json:"virtual"`
	Children map[string]listedNode `json:"children"`
}

// label is a string, or any other value as it is written.
type label string

func (l *label) UnmarshalJSON(raw []byte) error {
	if json.Unmarshal(raw, (*string)(l)) != nil {
		*l = label(raw)
	}
	return nil
}

// longestPath bounds the memory of a node, whose path repeats the names of all above it.
const longestPath = 2048

// node is one that limits its traffic, which a virtual one does not.
type node struct {
	title, path string
	parent      *node
	// rate is no more than the parent's.
	rate policy.Rate
	// name is its group's.
	name string
	// hasCircuits counts those at any depth.
	hasCircuits bool
}

// network finds the node that limits a circuit. That is nil for a virtual node at the top.
type network struct {
	File
	direction Direction
	listed    int
	nodes     []*node
	byTitle   map[string][]*node
	byID      map[string]*node
}

func readNetwork(f File, direction Direction) (*network, error) {
	text, err := f.text(encoding.Nop)
	if err != nil {
		return nil, err
	}
	var top map[string]listedNode
	err = json.Unmarshal(text, &top)
	lineAt := func(offset int64) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, &policy.Error{File: f.Name, Line: lineAt(syntax.Offset), Message: "not valid JSON: " + err.Error()}
	}
	if shape, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, &policy.Error{File: f.Name, Line: lineAt(shape.Offset), Key: shape.Field,
			Message: "network.json has no " + shape.Value + " here: it is an object of nodes by name, each with its bandwidths and children"}
	}
	if err != nil {
		return nil, f.errorf("%v", err)
	}
	n := &network{File: f, direction: direction, byTitle: map[string][]*node{}, byID: map[string]*node{}}
	return n, n.addNodes(top, nil, "")
}

func (n *network) addNodes(listed map[string]listedNode, parent *node, above string) error {
	for _, key := range slices.Sorted(maps.Keys(listed)) {
		title, _ := oneLine(key) // JSON's strings are UTF-8
		l, path, limiter := listed[key], above+"/"+title, parent
		if n.listed++; n.listed > mostEntries/2 || len(path) > longestPath {
			return n.errorf("node %.80q: the limit is 200,000 nodes, and 2,048 bytes for the names from the top down to one", title)
		}
		if !l.Virtual && !strings.EqualFold(string(l.Type), "virtual") {
			megabits := l.Download
			if n.direction == Upload {
				megabits = l.Upload
			}
			rate, err := policy.ParseRate(withoutExponent(megabits.String()) + "mbit")
			if err != nil {
				return n.errorf("node %.80q: %sBandwidthMbps is %s: give a number above 0, or make the node virtual",
					title, n.direction, cmp.Or(megabits, "missing"))
			}
			limiter = &node{title: title, path: path, parent: parent, rate: parent.limit(rate)}
			n.nodes = append(n.nodes, limiter)
		}
		n.byTitle[title] = append(n.byTitle[title], limiter)
		if id := strings.TrimSpace(string(l.ID)); id != "" {
			n.byID[id] = limiter
		}
		if err := n.addNodes(l.Children, limiter, path); err != nil {
			return err
		}
	}
	return nil
}

func lesser(a, b policy.Rate) policy.Rate {
	if report.PerSecond(b) < report.PerSecond(a) {
		return b
	}
	return a
}

// limit lowers a rate to what the node lets through.
func (n *node) limit(r policy.Rate) policy.Rate {
	if n == nil {
		return r
	}
	return lesser(r, n.rate)
}

// nameGroups names each node's group after it, with a digest of its path where
// another node or a circuit has that name.
func (n *network) nameGroups(isCircuit func(name string) bool) {
	for _, each := range n.nodes {
		each.name = ruleName(each.title)
		if each.name == "" || len(n.byTitle[each.title]) > 1 || isCircuit(each.name) {
			each.name = digestedName(each.title, each.path)
		}
	}
}

// groups has the nodes with circuits under them.
func (n *network) groups() (groups []policy.Rule, err error) {
	for _, each := range n.nodes {
		if !each.hasCircuits {
			continue
		}
		g := policy.Rule{Name: each.name, Rate: each.rate}
		if each.parent != nil {
			g.Parent = each.parent.name
		}
		if each.name != each.title && each.title != "" {
			if err := g.Set(descriptionKey, each.title); err != nil {
				return nil, n.errorf("node %.80q: %v", each.title, err)
			}
		}
		groups = append(groups, g)
	}
	return groups, nil
}
