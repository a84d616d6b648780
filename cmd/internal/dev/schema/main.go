// Schema writes the JSON Schema of the policy file, from the parser's table of keys.
package main

//go:generate go run . ../../../../docs/policy.schema.json

import (
	"encoding/json"
	"log"
	"os"

	"github.com/xdp-policer/policer/policy"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: schema OUT.json")
	}
	text, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile(os.Args[1], text, 0o644); err != nil {
		log.Fatal(err)
	}
}

// schema is the part of JSON Schema draft 7, which editors support best, that a policy needs.
type schema struct {
	Schema               string              `json:"$schema,omitempty"`
	Title                string              `json:"title,omitempty"`
	Description          string              `json:"description,omitempty"`
	Ref                  string              `json:"$ref,omitempty"`
	Type                 string              `json:"type,omitempty"`
	Enum                 []string            `json:"enum,omitempty"`
	Pattern              string              `json:"pattern,omitempty"`
	Examples             []string            `json:"examples,omitempty"`
	Minimum              *int64              `json:"minimum,omitempty"`
	Maximum              *int64              `json:"maximum,omitempty"`
	Items                *schema             `json:"items,omitempty"`
	MinItems             int                 `json:"minItems,omitempty"`
	MaxItems             int                 `json:"maxItems,omitempty"`
	AnyOf                []schema            `json:"anyOf,omitempty"`
	Required             []string            `json:"required,omitempty"`
	Properties           map[string]schema   `json:"properties,omitempty"`
	PatternProperties    map[string]schema   `json:"patternProperties,omitempty"`
	AdditionalProperties *bool               `json:"additionalProperties,omitempty"`
	Dependencies         map[string][]string `json:"dependencies,omitempty"`
	Definitions          map[string]schema   `json:"definitions,omitempty"`
}

func object(description string, required ...string) schema {
	return schema{Description: description, Type: "object", Required: required, Properties: map[string]schema{}, AdditionalProperties: new(false)}
}

func ref(name string) schema { return schema{Ref: "#/definitions/" + name} }

func generate() ([]byte, error) {
	match := object("which packets the rule takes; every key must hold")
	rule := object("selects packets, meters them and acts on the outcome", "name")
	group := object("a token bucket that rules share by naming it as their parent", "name", "rate")
	rule.Properties["match"] = match
	list := object("a set of addresses that changes while the policy stays; a match names it as @NAME", "name")
	list.Properties["file"] = schema{Description: "the entries, one on each line; a relative path starts at the policy file", Type: "string"}
	rule.Properties["name"], group.Properties["name"], list.Properties["name"] = ref("name"), ref("name"), ref("name")
	rule.Dependencies = map[string][]string{
		"burst": {"rate"}, "per": {"rate"}, "ban": {"per"}, "ban-into": {"ban"}, "fair": {"rate"}, "remember": {"fair"}, "weight": {"parent"},
		"max-delay": {"exceed"}, "window": {"algorithm", "rate"},
		"peak-rate": {"rate"}, "peak-burst": {"peak-rate"}, "excess-rate": {"rate"}, "excess-burst": {"rate"},
		"guarantee": {"parent"}, "guarantee-burst": {"guarantee"},
	}
	group.Dependencies = rule.Dependencies

	definitions := map[string]schema{}
	for _, k := range policy.Keys() {
		value := ref(k.Name)
		definitions[k.Name] = valueOf(k)
		if k.Match {
			match.Properties[k.Name] = value
		} else {
			rule.Properties[k.Name] = value
		}
		if k.Group {
			group.Properties[k.Name] = value
		}
	}

	definitions["name"] = schema{Description: "1 to 63 letters, digits, '.', '_', '-' or ':'", AnyOf: definitions["parent"].AnyOf}

	const mostRules = 200_000
	root := object("What one network device enforces. 'policer check' also checks how the values fit together.")
	root.Schema, root.Title, root.Definitions = "http://json-schema.org/draft-07/schema#", "policer policy", definitions
	root.PatternProperties = map[string]schema{"^x-": {Description: "ignored: a place for anchors"}}
	root.Properties = map[string]schema{
		"$schema":   {Type: "string"},
		"malformed": {Description: "what happens to packets whose headers cannot be read (default: drop)", Enum: []string{"drop", "pass"}},
		"lists":     {Description: "sets of addresses that rules can match", Type: "array", Items: &list, MaxItems: policy.MaxLists},
		"groups":    {Description: "buckets that rules share", Type: "array", Items: &group, MaxItems: mostRules},
		"rules":     {Description: "the first rule that matches decides; a packet that matches none passes", Type: "array", Items: &rule, MaxItems: mostRules},
	}
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}
