package retag_test

import (
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

func TestAFoundValueSurvivesDriftWhileThePolicyIsMissingOrRefused(t *testing.T) {
	const enforced = "enforced: {instance: {a: e}}"
	for name, away := range map[string]string{"missing": "", "refused": "enforced: {instance: {a: " + strings.Repeat("e", 300) + "}}"} {
		for drift, have := range map[string]kv{"changed": {"a": "y"}, "deleted": {}} {
			t.Run(name+" "+drift, func(t *testing.T) {
				f := newFleet(t, 1)
				f.add("vm0", kv{"a": "x"})
				f.under(enforced)
				f.put("vm0", have)
				f.under(away)
				f.under(enforced)
				f.under("{}")
				equal(t, "tags", f.of("vm0"), kv{"a": "x"})
			})
		}
	}
}

// gcpWithTwoDisks is a machine whose class gives a=x to the first of its two disks.
func gcpWithTwoDisks(t *testing.T) *fleet {
	f := newFleet(t, 1)
	f.rules, f.atomic, f.class = gcptags.Rules, true, tags.Class{Disks: []kv{{"a": "x"}, {}}}
	f.add("disk0", kv{"a": "x"})
	f.observed = func(o *driver.Observation) {
		o.Resources[1].Own = kv{"a": "x"}
		o.Resources = append(o.Resources, driver.Resource{Kind: driver.Disk, Name: "data0", TagSet: driver.TagSet{Tags: f.of("data0")}, Atomic: true})
	}
	return f
}

func TestAValueEqualToAnotherDisksOwnIsFound(t *testing.T) {
	for _, policy := range []string{"defaults: {vm: {a: d}}", "enforced: {vm: {a: e}}"} {
		f := gcpWithTwoDisks(t)
		f.add("data0", kv{"a": "x"})
		f.under("{}")
		f.under(policy)
		f.under("{}")
		equal(t, policy, f.of("data0"), kv{"a": "x"})
	}
}

func TestWhatTheCloudMakesOfADefaultIsNotFound(t *testing.T) {
	f := newFleet(t, 1)
	f.echoes = true
	f.written = func(resource string) error { f.add(resource, kv{"a": "other"}); return nil }
	if resp := f.under("defaults: {vm: {a: d}}"); resp.Reason == driver.Synced {
		t.Errorf("%s: %s", resp.Reason, resp.Message)
	}
}
