package policy

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// decoder turns YAML nodes into a Policy.
type decoder struct {
	walker
	size tally
}

func decode(root *yaml.Node) (*Policy, *Error) {
	var (
		p             Policy
		d             decoder
		groups, rules *yaml.Node
	)
	err := d.eachKey(root, `a policy is a mapping that starts with "rules:"`, func(name string, value *yaml.Node) (err *Error) {
		switch name {
		case "groups":
			groups = value
			p.Groups, err = d.rules(name, value)
		case "rules":
			rules = value
			p.Rules, err = d.rules(name, value)
		case "lists":
			err = d.lists(&p, value)
		case "malformed":
			p.PassMalformed, err = d.passesMalformed(value)
		case "$schema": // where editors look in a JSON file
		default:
			// A key that starts with "x-" is a place for anchors, as in Compose files.
			if !strings.HasPrefix(name, "x-") {
				err = misplacedKey(name, []string{"rules", "groups", "lists", "malformed"})
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := p.validate(); err != nil {
		return nil, err.at(cmp.Or(locate(err, p.Groups, groups), locate(err, p.Rules, rules), root))
	}
	return &p, nil
}

// locate returns the node that a validation error is about, if it is in this list.
func locate(err *Error, rules []Rule, list *yaml.Node) *yaml.Node {
	for i := range rules {
		if &rules[i] == err.culprit {
			return cmp.Or(findValue(list.Content[i], err.Key), list.Content[i])
		}
	}
	return nil
}

func findValue(mapping *yaml.Node, key string) (found *yaml.Node) {
	// The mapping has been walked once already, so this walk cannot fail.
	_ = new(walker).eachKey(mapping, "", func(name string, value *yaml.Node) *Error {
		switch name {
		case key:
			found = value
		case "match":
			found = cmp.Or(found, findValue(value, key))
		}
		return nil
	})
	return found
}

func (d *decoder) passesMalformed(value *yaml.Node) (bool, *Error) {
	text, err := d.scalar(value)
	if err == nil {
		_, err = indexOfWord(text, []string{"drop", "pass"})
	}
	return strings.EqualFold(text, "pass"), err.under("malformed")
}

func (d *decoder) lists(p *Policy, list *yaml.Node) *Error {
	if list.Kind != yaml.SequenceNode {
		return keyErrorf("lists", `must be a list: start each entry with "- name:", or write [] for none`)
	}
	for _, entry := range list.Content {
		var l List
		err := d.eachKey(entry, `a list is declared by a mapping, such as "- name: blocked"`, func(name string, value *yaml.Node) (err *Error) {
			switch name {
			case "name":
				l.Name, err = d.scalar(value)
			case "file":
				if l.File, err = d.scalar(value); err == nil && l.File == "" {
					err = errorf("the path is empty: give one, or leave the key out")
				}
			default:
				err = errorf("unknown key %s: a list takes name and file; its entries come from that file or from 'policer list'", quote(name))
			}
			return err
		})
		p.Lists = append(p.Lists, l)
		if err = cmp.Or(err, p.checkLists()); err != nil {
			return err.under("lists").at(entry)
		}
	}
	return nil
}

func (d *decoder) rules(heading string, list *yaml.Node) ([]Rule, *Error) {
	if list.Kind != yaml.SequenceNode {
		return nil, keyErrorf(heading, `must be a list: start each entry with "- name:", or write [] for none`)
	}
	if err := checkCount(heading, len(list.Content)); err != nil || len(list.Content) == 0 {
		return nil, err
	}
	rules := make([]Rule, len(list.Content))
	for i, entry := range list.Content {
		if err := d.rule(&rules[i], entry); err != nil {
			return nil, err.in(&rules[i]).at(entry)
		}
	}
	return rules, nil
}

func (d *decoder) rule(r *Rule, entry *yaml.Node) *Error {
	err := d.eachKey(entry, `an entry is a mapping, such as "- name: web"`, func(name string, value *yaml.Node) (err *Error) {
		switch k := keysByName[name]; {
		case name == "name":
			if r.Name, err = d.scalar(value); err == nil {
				return checkName(r.Name)
			}
			return err.under(name)
		case name == "match":
			return d.match(r, value)
		case k == nil || k.Match:
			return misplacedKey(name, append(keyNames(), "name", "match"))
		default:
			return d.set(r, k, value)
		}
	})
	if err == nil && r.Name == "" {
		return errorf(`this entry has no name: add one, such as "name: web"`)
	}
	return cmp.Or(err, d.size.add(&r.Match))
}

func (d *decoder) match(r *Rule, mapping *yaml.Node) *Error {
	const shape = "match is a mapping, such as {proto: udp, dport: 53}; leave it out to match every IP packet"
	return d.eachKey(mapping, shape, func(name string, value *yaml.Node) *Error {
		if k := keysByName[name]; k != nil && k.Match {
			return d.set(r, k, value)
		}
		if isNull(value) && keysByName[name] == nil {
			return errorf("%s is not a key: inside { }, a list needs brackets or quotes, as in {dport: [53, 853]}", quote(name))
		}
		return misplacedKey(name, keyNames())
	})
}

func misplacedKey(name string, known []string) *Error {
	switch k := keysByName[name]; {
	case k != nil && k.Match:
		return errorf("%s is out of place: put it under a rule's match", name)
	case k != nil || slices.Contains([]string{"name", "match"}, name):
		return errorf("%s is out of place: put it in a rule, in line with the rule's name", name)
	}
	return unknownKey(name, known)
}

func (d *decoder) set(r *Rule, k *key, value *yaml.Node) *Error {
	nodes := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode && k.List {
		nodes = value.Content
	}
	if len(nodes) == 0 {
		return keyErrorf(k.Name, "the list is empty: give it a value, or remove the key or the rule")
	}
	if err := checkListLength(len(nodes)); err != nil {
		return err.under(k.Name)
	}
	items := make([]string, len(nodes))
	for i, n := range nodes {
		if k.Name == "tcp-flags" {
			n = untagFlag(n)
		}
		var err *Error
		if items[i], err = d.scalar(n); err != nil {
			return err.under(k.Name)
		}
	}
	if comment := value.LineComment; k.Name == "description" && value.Style == 0 && len(comment) > 1 && comment[1] != ' ' {
		return keyErrorf(k.Name, "YAML reads %s as a comment: put the text in quotes, or a space after the #", quote(comment))
	}
	err := k.set(r, strings.Join(items, ","))
	// In a list of many lines, find the item at fault.
	for i := 0; err != nil && i < len(items); i++ {
		if own := k.set(r, items[i]); own != nil {
			return own.at(nodes[i])
		}
	}
	return err
}
