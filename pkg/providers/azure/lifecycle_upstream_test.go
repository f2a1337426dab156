package azure_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// recording is what upstream sent, and returned, for an example class.
type recording struct {
	ProviderID, NodeName string
	Requests             []struct {
		Method, Path, APIVersion string
		Body                     any
	}
}

// actions holds the simulator's action for each collection that a launch writes to.
var actions = kv{"virtualMachines": putVM, "disks": putDisk, "networkInterfaces": putNIC, "agreements": "Agreements.Create"}

// flatten adds each leaf of a JSON value under its path.
func flatten(into kv, at string, value any) {
	switch v := value.(type) {
	case map[string]any:
		for name, member := range v {
			flatten(into, at+"."+name, member)
		}
		if len(v) > 0 {
			return
		}
	case []any:
		for i, element := range v {
			flatten(into, fmt.Sprintf("%s[%d]", at, i), element)
		}
		return
	}
	text, _ := json.Marshal(value)
	into[strings.TrimPrefix(at, ".")] = strings.Trim(string(text), `"`)
}

// differences returns a row of the documented table for each field in which two requests differ.
func differences(collection string, upstream, ours kv) (rows []string) {
	cell := func(fields kv, name string) string {
		if text, ok := fields[name]; ok {
			return "`" + text + "`"
		}
		return "Not sent"
	}
	all := maps.Clone(upstream)
	maps.Copy(all, ours)
	for name := range all {
		if cell(upstream, name) != cell(ours, name) {
			rows = append(rows, fmt.Sprintf("| `%s` | `%s` | %s | %s |", collection, name, cell(upstream, name), cell(ours, name)))
		}
	}
	return rows
}

// launchExample launches an example class, and returns how the requests differ from upstream's.
func (f *fixture) launchExample(name string) (rows []string) {
	text, err := os.ReadFile(filepath.Join("testdata", name+".requests.json"))
	f.must(err)
	// The recording's image has a purchase plan that was made up. The simulator derives one from the URN.
	text = []byte(strings.NewReplacer(`"u"`, `"examplecorp"`, `"p"`, `"examplelinux"`, `"n"`, `"confidential"`,
		"/u/offers/p/plans/n/", "/examplecorp/offers/examplelinux/plans/confidential/").Replace(string(text)))
	var recorded recording
	f.must(json.Unmarshal(text, &recorded))

	f.loadExample(name + ".yaml")
	f.equal("unknown fields", f.provider.UnknownFields(f.class.ProviderSpec.Raw), []string(nil))
	m := newMachine(recorded.NodeName, nil)
	f.must(f.create(m))
	f.equal("providerID", m.Spec.ProviderID, recorded.ProviderID)
	f.equal("writes", f.world.Counts().Of(sim.Create, sim.Other, sim.TagWrite, sim.Delete), len(recorded.Requests))

	for _, want := range recorded.Requests {
		collection, resource := path.Base(path.Dir(want.Path)), path.Base(want.Path)
		if collection == "agreements" {
			resource = "confidential"
		}
		got := f.cloud.LastRequest(actions[collection], resource)
		upstream := kv{"method": want.Method, "path": want.Path, "api-version": want.APIVersion}
		ours := kv{"method": got.Method, "path": got.Path, "api-version": got.APIVersion}
		if condition := got.Header.Get("If-None-Match"); condition != "" {
			ours["If-None-Match"] = condition
		}
		flatten(upstream, "", want.Body)
		flatten(ours, "", f.sent(actions[collection], resource, ""))
		if collection == "agreements" {
			// Both send back what the server gave them, and the simulator gives two more fields.
			delete(ours, "name")
			delete(ours, "properties.signature")
		}
		rows = append(rows, differences(collection, upstream, ours)...)
	}

	f.equal("changes to a new VM", len(f.wantReason(m, driver.Synced).Changes), 0)
	f.must(f.deleteMachine(m))
	f.equal("resources left", len(f.world.All()), 0)
	return rows
}

func TestRequestsDifferFromUpstreamsOnlyAsDocumented(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join("..", "..", "..", "docs", "reference", "azure.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## Differences from upstream\n")
	section, _, _ = strings.Cut(section, "\n#")
	var documented []string
	for line := range strings.Lines(section) {
		if cells := strings.SplitAfter(line, "|"); strings.HasPrefix(line, "| `") {
			// The last cell gives the reason.
			documented = append(documented, strings.Join(cells[:len(cells)-2], ""))
		}
	}
	for _, example := range []string{"gardener", "all-fields"} {
		t.Run(example, func(t *testing.T) {
			f := setup(t)
			f.equal("differences", slices.Sorted(slices.Values(f.launchExample(example))), slices.Sorted(slices.Values(documented)))
		})
	}
}
