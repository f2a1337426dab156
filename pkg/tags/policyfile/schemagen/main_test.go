package main

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

func TestThePublishedSchemaAgreesWithTheDriver(t *testing.T) {
	read := func(name string) []byte {
		text, err := os.ReadFile("../../../../kubernetes/policy/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	var published jsonschema.Schema
	if err := json.Unmarshal(read("policy.schema.json"), &published); err != nil {
		t.Fatal(err)
	}
	resolved, err := published.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	for text, valid := range map[string]bool{
		string(read("policy.yaml")): true,
		"{}":                        true,
		"enforced:\n  vm: {a: 007, b: no, c: ''}":   true,
		"enforced:\ndefaults:\n  disk:\nignored:\n": true,
		"claimKeys: [app-*, 7]\npaused: true":       true,
		"enforce: {vm: {a: b}}":                     false,
		"enforced: {disks: {a: b}}":                 false,
		"enforced: {a: b}":                          false,
		"defaults: {vm: {a: [b]}}":                  false,
		"ignored: corp":                             false,
		"ignored: ['corp-[ab]']":                    false,
		"overrides:":                                true,
		"overrides: [{match: {project: [a, 'b-*', 7], seed: c}, enforced: {vm: {a: b}}, ignored: [c], paused: false}]": true,
		"overrides: {match: {project: a}}":                              false,
		"overrides: [{paused: true}]":                                   false,
		"overrides: [{match: {}}]":                                      false,
		"overrides: [{match: {region: a}}]":                             false,
		"overrides: [{match: {project: []}}]":                           false,
		"overrides: [{match: {project: null}}]":                         false,
		"overrides: [{match: {project: [Docks]}}]":                      false,
		"overrides: [{match: {project: a}, enforced: {disks: {a: b}}}]": false,
		"overrides: [{match: {project: a}, overrides: []}]":             false,
		"paused: maybe": false,
	} {
		var document any
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			t.Fatal(err)
		}
		_, byDriver := policyfile.ParseLandscape(text, 1, nil)
		if bySchema := resolved.Validate(document); (bySchema == nil) != valid || (byDriver == nil) != valid {
			t.Errorf("%q should be valid: %t; the schema says %v, and the driver %v", text, valid, bySchema, byDriver)
		}
	}
}
