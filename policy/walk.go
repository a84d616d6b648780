package policy

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// walker reads YAML nodes through aliases and merge keys. It counts the text
// that they stand for, so that a small file cannot expand without bound.
type walker struct{ expanded int }

// at gives the error a node's line, unless it has a more exact one.
func (e *Error) at(n *yaml.Node) *Error {
	if e.Line == 0 {
		e.Line = n.Line
	}
	return e
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func (w *walker) follow(n *yaml.Node) (*yaml.Node, *Error) {
	target := n
	if n.Kind == yaml.AliasNode {
		target = n.Alias
	}
	if w.expanded += 1 + len(target.Value); w.expanded > maxFileSize {
		return nil, errorf("with its aliases written out, the file is too large: the limit is 64 MiB").at(n)
	}
	return target, checkTag(target)
}

var plainTags = []string{"!!str", "!!int", "!!map", "!!seq", "!!float", "!!bool", "!!null", "!!merge", "!!timestamp"}

// checkTag refuses a tag that says more than a value's type. People write "!" for "not", and YAML would drop it.
func checkTag(n *yaml.Node) *Error {
	if slices.Contains(plainTags, n.Tag) {
		return nil
	}
	return errorf("YAML reads %s as a tag, which would be ignored, and %s", quote(n.Tag), useException).at(n)
}

// untagFlag gives back the "!" that YAML took from an unquoted TCP flag such as !ack.
func untagFlag(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Kind != yaml.ScalarNode || n.Style&^yaml.TaggedStyle != 0 || !strings.HasPrefix(n.Tag, "!") || strings.HasPrefix(n.Tag, "!!") {
		return n
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: n.Tag + " " + n.Value, Line: n.Line}
}

// scalar returns a value as it was typed, whatever type YAML would give it.
func (w *walker) scalar(n *yaml.Node) (string, *Error) {
	n, err := w.follow(n)
	switch {
	case err != nil:
		return "", err
	case n.Kind == yaml.MappingNode && len(n.Content) == 2 && isNull(n.Content[1]):
		return "", errorf("YAML reads %s as a key: %s", quote(n.Content[0].Value+":"), quoteAddress).at(n)
	case n.Kind != yaml.ScalarNode:
		return "", errorf("expected a plain value, not a list or a mapping: write it without brackets, braces or a colon").at(n)
	case isNull(n):
		return "", errorf("the value is missing or null: give one, or leave the key out").at(n)
	}
	return strings.TrimSpace(n.Value), nil
}

type keyVisitor func(name string, value *yaml.Node) *Error

// eachKey visits the keys of a mapping, in lower case, and then those that only
// its merge keys supply. shape describes the mapping to a user who wrote something else.
func (w *walker) eachKey(mapping *yaml.Node, shape string, visit keyVisitor) *Error {
	_, err := w.merge(mapping, shape, make([]string, 0, 8), 0, visit)
	return err
}

// merge visits the keys that are not in seen, and returns seen with them added.
func (w *walker) merge(mapping *yaml.Node, shape string, seen []string, depth int, visit keyVisitor) ([]string, *Error) {
	mapping, err := w.follow(mapping)
	switch {
	case err != nil:
		return nil, err
	case mapping.Kind != yaml.MappingNode:
		return nil, errorf("%s", cmp.Or(spaceRemedy(mapping.Value), shape)).at(mapping)
	case depth > maxNesting:
		return nil, errorf("merge keys loop, or nest past the limit of %d: write the keys out", maxNesting).at(mapping)
	}
	var sources []*yaml.Node
	inherited := len(seen)
	for pair := range slices.Chunk(mapping.Content, 2) {
		name, value, err := w.pair(pair[0], pair[1])
		switch i := slices.Index(seen, name); {
		case err != nil:
		case name == "<<" && value.Kind == yaml.SequenceNode:
			sources = append(sources, value.Content...)
		case name == "<<":
			sources = append(sources, value)
		case i >= inherited:
			err = errorf("key %s is repeated: keep one, with a list if it needs several values", quote(name))
		case i < 0:
			seen, err = append(seen, name), visit(name, value)
		}
		if err != nil {
			return nil, err.at(pair[0])
		}
	}
	for _, source := range sources {
		if seen, err = w.merge(source, "<< takes a mapping or a list of them, such as *defaults", seen, depth+1, visit); err != nil {
			return nil, err
		}
	}
	return seen, nil
}

func (w *walker) pair(key, value *yaml.Node) (string, *yaml.Node, *Error) {
	if slices.Contains(flagWords, strings.ToLower(key.Tag[min(1, len(key.Tag)):])) {
		return "", nil, errorf("%s is not a key: %s", quote(key.Tag), quoteFlags)
	}
	name, err := w.scalar(key)
	if err != nil {
		return "", nil, err
	}
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	if isNull(value) && spaceRemedy(name) != "" {
		return "", nil, errorf("%s is not a key: %s", quote(name), spaceRemedy(name))
	}
	if value.Kind == yaml.SequenceNode {
		err = checkTag(value)
	}
	return strings.ToLower(name), value, err
}
