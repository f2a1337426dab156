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
	s, err := jsonschema.For[tags.PolicySpec](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[map[string]string](): {
			Types: []string{"object", "null"}, MaxProperties: new(tags.MaxEntries), AdditionalProperties: &jsonschema.Schema{Types: text},
		},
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
	s.Schema, s.Title = "https://json-schema.org/draft/2020-12/schema", "mcm-driver tag policy"
	s.Description = "The key " + tags.PolicyKey + " of the Secret " + tags.PolicySecret + "."
	encoded, err := json.MarshalIndent(s, "", "  ")
	return append(encoded, '\n'), err
}
