package subscribers

import (
	"errors"
	"regexp"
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

	columns []column
	// These are columns too, and -1 where the file has none.
	id, anchorID, parentID, parent, comment, minimum, maximum int

	nodeOf map[*entry]*node
}

// LibreQoS reads that project's ShapedDevices.csv and network.json, and returns as [Plain] does.
func LibreQoS(devices, topology File, direction Direction, o Options) (*policy.Policy, []string, error) {
	n, err := readNetwork(topology, direction)
	if err != nil {
		return nil, nil, err
	}
	t, err := openTable(devices, &o, func(heading string) bool { return headingKey(heading) == "circuitid" && heading[0] != '#' }, "Circuit ID")
	if err != nil {
		return nil, nil, err
	}
	// LibreQoS reads only points. Another separator shows that a spreadsheet has been at the file.
	if t.reader.Comment = '#'; t.reader.Comma == ',' && o.Decimal == 0 {
		o.Decimal = Point
	}
	c := &circuits{roster: newRoster(t, o), network: n, nodeOf: map[*entry]*node{}}
	c.isLenient = true
	if err := c.findColumns(direction); err != nil {
		return nil, nil, err
	}
	t.eachRow(c.addDevice)
	p, warnings, err := c.finish(c.draft())
	if invalid, ok := errors.AsType[*policy.Error](err); ok && invalid.File == "" && invalid.Key == parentKey {
		err = n.errorf(`%v; a node with "virtual": true takes up no level`, err)
	}
	return p, warnings, err
}

var notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)

// headingKey is the same for all the headings that LibreQoS takes for one column.
func headingKey(heading string) string {
	key := notAlphanumeric.ReplaceAllString(strings.ToLower(heading), "")
	switch key {
	case "id":
		return "anchornodeid"
	case "downloadmin", "downloadmax", "uploadmin", "uploadmax":
		return key + "mbps"
	}
	return key
}

// findColumns goes by heading, since releases differ in the columns between.
func (c *circuits) findColumns(direction Direction) error {
	headed := map[string]int{}
	for i, heading := range c.header {
		headed[headingKey(heading)] = i + 1
	}
	find := func(heading string) int { return headed[headingKey(heading)] - 1 }
	addresses, way := "dst", "Download"
	if direction == Upload {
		addresses, way = "src", "Upload"
	}
	c.id, c.parent, c.comment = find("Circuit ID"), find("Parent Node"), find("Comment")
	c.anchorID, c.parentID, c.minimum, c.maximum = find("Anchor Node ID"), find("Parent Node ID"), find(way+" Min"), find(way+" Max")
	for _, m := range []Mapping{
		{"Circuit Name", descriptionKey, ""}, {"IPv4", addresses, ""}, {"IPv6", addresses, ""},
		{way + " Min Mbps", "guarantee", "mbit"}, {way + " Max Mbps", "rate", "mbit"}, {"Parent Node", ignoredKey, ""},
	} {
		if i := find(m.heading); i < 0 {
			return c.errorf("there is no column %q, which a ShapedDevices.csv has: the header has %.40q", m.heading, c.header)
		} else if m.key != ignoredKey {
			c.columns = append(c.columns, column{i, m.key, m.unit})
		}
	}
	slices.SortFunc(c.columns, func(a, b column) int { return a.index - b.index })
	return nil
}

func (c *circuits) addDevice(r row) {
	if strings.HasPrefix(r.cells[0], "#") {
		return
	}
	// Cells may follow the comment, or come of commas in it. One that a comma moved there would be a rate.
	comment := r.cell(c.comment)
	if mayHaveMoved := c.comment < 0 || comment != "" && leadingNumber.FindString(comment) == comment; mayHaveMoved && !c.checkWidth(r) {
		return
	}
	if minimum := r.cell(c.minimum); minimum != "" && strings.Trim(minimum, "0.,") == "" {
		r.cells[c.minimum] = ""
	}
	e := c.entryFor(r, c.id)
	values := c.valuesIn(r, c.columns)
	if n, isPlaced := c.nodeIn(r, e); c.merge(e, r, values) && isPlaced {
		c.nodeOf[e] = n
	}
}

// nodeIn finds the node that a row names, by an id if network.json has that.
func (c *circuits) nodeIn(r row, e *entry) (_ *node, isPlaced bool) {
	title, err := oneLine(r.cell(c.parent))
	if err != nil {
		c.reject(r.number, c.parent, "%v", err)
		return nil, false
	}
	named, found := title != "" && !strings.EqualFold(title, "none"), c.network.byTitle[title]
	for _, column := range []int{c.parentID, c.anchorID} {
		if id := r.cell(column); id != "" {
			named = true
			if n, ok := c.network.byID[id]; ok {
				found = []*node{n}
			}
		}
	}
	switch earlier, wasPlaced := c.nodeOf[e]; {
	case len(found) > 1:
		c.reject(r.number, c.parent, "%s has %d nodes named %.80q: rename them, or give a Parent Node ID", c.network.Name, len(found), title)
	case len(found) == 0 && named:
		c.warn(r.number, "its node is not in %s, so only the circuit's own rate limits it", c.network.Name)
	case len(found) == 0:
	case wasPlaced && earlier != found[0]:
		c.reject(r.number, c.parent, "the circuit has another node in an earlier row, from row %d on: give it one", e.row)
	default:
		return found[0], true
	}
	return nil, false
}

func (c *circuits) draft() *draft {
	d := c.newDraft()
	if c.isHopeless() {
		return d
	}
	c.network.nameGroups(func(name string) bool { return c.byName[name] != nil })
	for _, e := range c.entries {
		r := c.Defaults
		switch _, hasRate := find(e.settings, "rate"); {
		case !c.isUsable(e):
		case !hasRate:
			c.reject(e.row, c.maximum, "the rate is empty: give the circuit one")
		case !e.hasMatch():
			c.warn(e.row, "the circuit has no address, and is left out")
		case !c.fill(&r, e):
		case len(r.Match.SrcLists)+len(r.Match.DstLists) > 0:
			c.reject(e.row, wholeRow, "a circuit cannot name a list: give its addresses")
		default:
			c.nodeOf[e].adopt(&r)
			d.Rules = append(d.Rules, r)
		}
	}
	d.Rules = d.Rules[:d.firstRule+len(c.byLongestPrefix(d.Rules[d.firstRule:]))]
	groups, err := c.network.groups()
	c.fail(err)
	d.Groups = append(d.Groups, groups...)
	return d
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
	for ; n != nil && !n.hasCircuits; n = n.parent {
		n.hasCircuits = true
	}
}
