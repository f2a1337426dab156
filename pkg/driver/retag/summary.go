package retag

import (
	"fmt"
	"maps"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// summary returns the condition's message for a subject that has all its tags. kept describes the found values
// that stay in place of a default.
func (s *subject) summary(kept []string) string {
	plan, text := s.Plan, s.tagCounts()
	if n := len(plan.NetworkTags()); n > 0 {
		text += "; " + count(n, "network tag")
	}
	var renames, respelt []string
	for _, e := range plan.With(tags.Applied) {
		if e.Renamed() {
			renames = append(renames, tags.Quote(e.Key+"="+e.Value)+" to "+tags.Quote(e.CloudKey+"="+e.CloudValue))
		}
		for _, r := range s.resources {
			if spelling, _, ok := plan.Rules.Lookup(r.Tags, e.CloudKey); ok && spelling != e.CloudKey {
				respelt = append(respelt, tags.Quote(e.CloudKey)+" stays spelt "+tags.Quote(spelling))
				break
			}
		}
	}
	if len(renames) > 0 {
		text += "; renamed " + list(renames)
	}
	if len(respelt) > 0 {
		text += "; " + list(respelt) + ", as " + plan.Rules.Provider + " ignores the case of keys"
	}
	if len(kept) > 0 {
		text += "; kept " + list(kept) + ", since a default replaces no value"
	}
	if n := s.observation.ForeignVolumes; n > 0 {
		text += "; " + count(n, "attached volume") + " not ours and left alone"
	}
	return text
}

// tagCounts says how many tags are on which resources.
func (s *subject) tagCounts() string {
	plan, kinds := s.Plan, map[driver.Kind]int{}
	if s.isVolume() {
		return count(len(plan.Tags(tags.Volume, nil)), "tag") + " on " + s.resources[0].String()
	}
	for _, r := range s.resources {
		kinds[r.Kind]++
	}
	onVM := plan.Tags(tags.Instance, nil)
	differByKind := slices.ContainsFunc(plan.Kinds, func(kind tags.Kind) bool { return !maps.Equal(plan.Tags(kind, nil), onVM) })
	on := func(kind driver.Kind) string {
		text := count(kinds[kind], string(kind))
		if differByKind {
			text = fmt.Sprint(len(plan.Tags(ledgerKinds[kind], nil)), " on ", text)
		}
		return text
	}
	if kinds[driver.NIC] > 0 {
		return count(len(onVM), "tag") + " on the VM, " + on(driver.Disk) + " and " + on(driver.NIC)
	}
	return count(len(onVM), "tag") + " on the VM and " + on(driver.Disk)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
