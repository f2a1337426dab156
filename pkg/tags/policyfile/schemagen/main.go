// Command schemagen writes the JSON Schema of the operator's policy to the file that its argument names.
package main

import (
	"encoding/json"
	"log"
	"os"
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: schemagen FILE")
	}
	text, err := schema()
	if err == nil {
		err = os.WriteFile(os.Args[1], text, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func schema() ([]byte, error) {
	// The policy reads any scalar, such as 007, as text, and treats a null field as absent. The schema must allow both.
	text := []string{"string", "number", "boolean", "null"}
	texts := &jsonschema.Schema{Types: []string{"object", "null"}, MaxProperties: new(tags.MaxEntries), AdditionalProperties: &jsonschema.Schema{Types: text}}
	s, err := jsonschema.For[tags.PolicySpec](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[map[string]string](): texts,
		reflect.TypeFor[tags.Variables]():    texts,
		reflect.TypeFor[[]string](): {
			Types: []string{"array", "null"}, MaxItems: new(tags.MaxEntries), Items: &jsonschema.Schema{Types: text[:3], Pattern: policyfile.KeyPatternSyntax},
		},
	}})
	if err != nil {
		return nil, err
	}
	for _, field := range s.Properties {
		if field.Type != "" {
			field.Type, field.Types = "", []string{field.Type, "null"}
		}
	}
	s.Properties["overrides"], s.PropertyOrder = overrides(s), append(s.PropertyOrder, "overrides")
	s.Schema, s.Title = "https://json-schema.org/draft/2020-12/schema", "mcm-driver tag policy"
	s.Description = "The key " + tags.PolicyKey + " of the Secret " + tags.PolicySecret + ", or the Gardener extension's value policy."
	encoded, err := json.MarshalIndent(s, "", "  ")
	return append(encoded, '\n'), err
}

// overrides returns the schema of the list, whose items have match and each field that the policy has so far.
func overrides(policy *jsonschema.Schema) *jsonschema.Schema {
	nothingElse := func() *jsonschema.Schema { return &jsonschema.Schema{Not: &jsonschema.Schema{}} }
	match := &jsonschema.Schema{
		Type: "object", MinProperties: new(1), Properties: map[string]*jsonschema.Schema{}, PropertyOrder: policyfile.MatchFields, AdditionalProperties: nothingElse(),
		Description: "The Shoots that get the override. All that it names must match. A Shoot's owner chooses shoot and purpose.",
	}
	for _, name := range policyfile.MatchFields {
		match.Properties[name] = &jsonschema.Schema{
			Description: "A name or a list of names. * matches any text.",
			Types:       []string{"string", "number", "boolean", "array"}, Pattern: policyfile.NamePatternSyntax,
			MinItems: new(1), Items: &jsonschema.Schema{Types: []string{"string", "number", "boolean"}, Pattern: policyfile.NamePatternSyntax},
		}
	}
	override := &jsonschema.Schema{
		Type: "object", Required: []string{"match"}, Properties: map[string]*jsonschema.Schema{"match": match},
		PropertyOrder: append([]string{"match"}, policy.PropertyOrder...), AdditionalProperties: nothingElse(),
	}
	for name := range policy.Properties {
		override.Properties[name] = &jsonschema.Schema{Ref: "#/properties/" + name}
	}
	return &jsonschema.Schema{
		Types: []string{"array", "null"}, MaxItems: new(policyfile.MaxOverrides), Items: override,
		Description: "What some Shoots get on top of the other fields, in order. Maps merge by key, and lists add up. Only the Gardener extension's policy can have them.",
	}
}
