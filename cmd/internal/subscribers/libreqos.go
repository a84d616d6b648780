package subscribers

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/policy"
)

// Direction is the way that traffic goes, as a subscriber sees it.
type Direction string

// The directions, spelled as in the headings of ShapedDevices.csv.
const (
	Download Direction = "download"
	Upload   Direction = "upload"
)

// circuits reads a ShapedDevices.csv, whose rows are the devices of circuits.
type circuits struct {
	*roster
	network *network
	mark    Decimal

	columns []column
	// These are columns too, and -1 where the file has none.
	id, anchorID, parentID, parent, comment int

	nodeOf  map[*entry]*node
	orphans []int
}

// LibreQoS reads that project's ShapedDevices.csv and network.json, and returns as [Plain] does.
func LibreQoS(devices, topology File, direction Direction, o Options) (*policy.Policy, []string, error) {
	n, err := readNetwork(topology, direction)
	if err != nil {
		return nil, nil, err
	}
	t, err := openTable(devices, func(heading string) bool { return fold(heading) == "circuit-id" }, "Circuit ID")
	if err != nil {
		return nil, nil, err
	}
	c := &circuits{roster: newRoster(t), network: n, mark: o.Decimal, nodeOf: map[*entry]*node{}}
	// LibreQoS reads only points. Another separator shows that a spreadsheet has been at the file.
	if t.reader.Comma == ',' && c.mark == 0 {
		c.mark = Point
	}
	if err := c.findColumns(direction); err != nil {
		return nil, nil, err
	}
	if err := t.eachRow(c.addDevice); err != nil {
		return nil, nil, err
	}
	return c.policy(o)
}

// findColumns goes by heading, since releases differ in the columns between.
func (c *circuits) findColumns(direction Direction) error {
	find := func(heading string) int {
		return slices.IndexFunc(c.header, func(h string) bool { return fold(h) == fold(heading) })
	}
	c.id, c.parent, c.comment = find("Circuit ID"), find("Parent Node"), find("Comment")
	c.anchorID, c.parentID = find("Anchor Node ID"), find("Parent Node ID")
	addresses, way := "dst", "Download"
	if direction == Upload {
		addresses, way = "src", "Upload"
	}
	for _, m := range []Mapping{
		{"Circuit Name", "description", ""}, {"IPv4", addresses, ""}, {"IPv6", addresses, ""},
		{way + " Min Mbps", "guarantee", "mbit"}, {way + " Max Mbps", "rate", "mbit"}, {"Parent Node", ignoredKey, ""},
	} {
		if i := find(m.heading); i < 0 {
			return c.errorf("there is no column %q, which a ShapedDevices.csv has: the header has %.40q", m.heading, c.header)
		} else if m.key != ignoredKey {
			c.columns = append(c.columns, column{i, m.key, m.unit})
		}
	}
	return nil
}

func (c *circuits) addDevice(r row) error {
	if strings.HasPrefix(r.cells[0], "#") {
		return nil
	}
	// A comment may have bare commas. Cells that a comma moved there would start with a number.
	if c.comment < 0 || r.cells[c.comment] == "" || leadingNumber.MatchString(r.cells[c.comment]) {
		if err := c.checkWidth(r); err != nil {
			return err
		}
	}
	e, err := c.entryFor(r, c.id)
	if err != nil {
		return err
	}
	for _, column := range c.columns {
		if column.key == "guarantee" && strings.Trim(r.cells[column.index], "0.,") == "" {
			continue
		}
		if err := c.add(e, r, column, c.mark); err != nil {
			return err
		}
		if _, found := e.find("rate"); column.key == "rate" && !found {
			return c.errorAt(r.number, column.index, "the rate is empty: give the circuit one")
		}
	}
	return c.attach(e, r)
}

// attach puts a circuit under the node that a row names, by an id if network.json has that.
func (c *circuits) attach(e *entry, r row) error {
	title, err := oneLine(r.cells[c.parent])
	if err != nil {
		return c.errorAt(r.number, c.parent, "%v", err)
	}
	named, found := title != "" && !strings.EqualFold(title, "none"), c.network.byTitle[title]
	for _, column := range []int{c.parentID, c.anchorID} {
		if column < 0 || r.cells[column] == "" {
			continue
		}
		named = true
		if n, ok := c.network.byID[r.cells[column]]; ok {
			found = []*node{n}
		}
	}
	switch earlier, placed := c.nodeOf[e]; {
	case len(found) > 1:
		return c.errorAt(r.number, c.parent, "%s has %d nodes named %.80q: rename them, or give a Parent Node ID", c.network.Name, len(found), title)
	case len(found) == 0 && named:
		c.orphans = append(c.orphans, r.number)
	case len(found) == 0:
	case placed && earlier != found[0]:
		return c.errorAt(r.number, c.parent, "the circuit has another node in an earlier row, from row %d on: give it one", e.row)
	default:
		c.nodeOf[e] = found[0]
	}
	return nil
}

func (c *circuits) policy(o Options) (*policy.Policy, []string, error) {
	c.network.nameGroups(c.byName)
	p := o.newPolicy(len(c.entries))
	var addressless []int
	for _, e := range c.entries {
		if !e.hasMatch() {
			addressless = append(addressless, e.row)
			continue
		}
		r := o.Defaults
		e.keepOriginal()
		if err := c.fill(&r, e); err != nil {
			return nil, nil, err
		}
		c.nodeOf[e].adopt(&r)
		p.Rules = append(p.Rules, r)
	}
	rules := p.Rules[len(o.Base.Rules):]
	if len(rules) == 0 && addressless != nil {
		return nil, nil, c.errorf("no circuit has an address, and applying such a policy would lift every limit")
	}
	warnings := slices.Concat(
		c.warning(addressless, "the circuit has no address, and is left out"),
		c.warning(c.orphans, "its node is not in "+c.network.Name+", so only the circuit's own rate limits it"),
		c.dropOverbookedGuarantees(rules))
	putNarrowerFirst(rules)
	groups, err := c.network.groups()
	if err != nil {
		return nil, nil, err
	}
	p.Groups = append(p.Groups, groups...)
	err = c.validate(p)
	if invalid, ok := errors.AsType[*policy.Error](err); ok && invalid.File == "" && invalid.Key == "parent" {
		err = c.network.errorf(`%v; a node with "virtual": true takes up no level`, err)
	}
	return p, warnings, err
}

// adopt puts a circuit's rule under a node, which may be nil.
func (n *node) adopt(r *policy.Rule) {
	r.Rate = n.limit(r.Rate)
	r.Guarantee = lesser(r.Guarantee, r.Rate)
	if n != nil {
		r.Parent = n.name
	} else if r.Parent == "" {
		r.Guarantee = policy.Rate{}
	}
	for ; n != nil; n = n.parent {
		n.circuits++
		n.guaranteed += perNanosecond(r.Guarantee)
	}
}

// dropOverbookedGuarantees keeps a node's limit, which no guarantee under it would respect.
func (c *circuits) dropOverbookedGuarantees(rules []policy.Rule) (warnings []string) {
	told := map[*node]bool{}
	for i := range rules {
		n := c.nodeOf[c.byName[rules[i].Name]].overbooked()
		if n == nil {
			continue
		}
		rules[i].Guarantee, rules[i].GuaranteeBurst = policy.Rate{}, policy.Burst{}
		if !told[n] {
			told[n] = true
			warnings = append(warnings, fmt.Sprintf("the minimums under %.80q add up to more than its %s, so those circuits get no guarantee", n.title, n.rate))
		}
	}
	return warnings
}

// putNarrowerFirst moves a circuit that lies inside another's prefix ahead of it:
// LibreQoS goes by the longest prefix, and a policy by the first rule.
func putNarrowerFirst(rules []policy.Rule) {
	type claim struct {
		netip.Prefix
		rule string
	}
	var claims, enclosing []claim
	for i := range rules {
		for _, prefix := range slices.Concat(rules[i].Match.Src, rules[i].Match.Dst) {
			claims = append(claims, claim{prefix, rules[i].Name})
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) })
	depth := map[string]int{}
	for _, c := range claims {
		for len(enclosing) > 0 && !enclosing[len(enclosing)-1].Contains(c.Addr()) {
			enclosing = enclosing[:len(enclosing)-1]
		}
		if len(enclosing) > 0 && enclosing[len(enclosing)-1].Prefix == c.Prefix {
			continue
		}
		if len(enclosing) > depth[c.rule] {
			depth[c.rule] = len(enclosing)
		}
		enclosing = append(enclosing, c)
	}
	if len(depth) > 0 {
		slices.SortStableFunc(rules, func(a, b policy.Rule) int { return depth[b.Name] - depth[a.Name] })
	}
}
