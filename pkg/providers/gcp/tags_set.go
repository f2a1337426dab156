package gcp

import (
	"maps"
	"slices"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

func labelsOf(disk *computepb.Disk) driver.TagSet {
	return driver.TagSet{Tags: disk.Labels, Version: disk.GetLabelFingerprint()}
}

// networkTagSet returns a VM's network tags. Their order decides which cluster the VM belongs to, and a map loses
// it, so the Version lists them after the fingerprint.
func networkTagSet(vm *computepb.Instance) driver.TagSet {
	have := vm.GetTags()
	set := driver.TagSet{Tags: make(map[string]string, len(have.GetItems())), Version: have.GetFingerprint() + " " + strings.Join(have.GetItems(), " ")}
	for _, name := range have.GetItems() {
		set.Tags[name] = ""
	}
	return set
}

// networkTagsRequest returns the body that replaces the network tags of this version. New ones follow those that stay.
func networkTagsRequest(version string, want map[string]string) *computepb.Tags {
	fingerprint, order, _ := strings.Cut(version, " ")
	names := slices.DeleteFunc(strings.Fields(order), func(name string) bool { _, stays := want[name]; return !stays })
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return &computepb.Tags{Items: names, Fingerprint: &fingerprint}
}

// sharedSets lets resources with equal tags use one map. Equal sets have equal fingerprints, so it is keyed by Version.
type sharedSets map[string]driver.TagSet

func (s sharedSets) share(set driver.TagSet) driver.TagSet {
	if first, ok := s[set.Version]; ok && maps.Equal(first.Tags, set.Tags) {
		return first
	}
	s[set.Version] = set
	return set
}

// afterChange returns what a change makes of these tags.
func afterChange(have map[string]string, change driver.Change) map[string]string {
	want := make(map[string]string, len(have)+len(change.Set))
	for key, value := range have {
		if ours, remove := change.Remove[key]; !remove || ours != value {
			want[key] = value
		}
	}
	maps.Copy(want, change.Set)
	return want
}

func inPlace(have map[string]string, change driver.Change) bool {
	return maps.Equal(afterChange(have, change), have)
}
