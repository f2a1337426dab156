package gcp

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const balanced = "hyperdisk-balanced"

// measure is one of the two things that a Hyperdisk is provisioned with.
type measure struct {
	path, setting, word string
	inSpec              func(*diskSpec) *int64
	onDisk              func(*diskState) int64
}

var (
	iops = &measure{
		path: iopsPath, setting: settings.IOPS, word: "IOPS",
		inSpec: func(d *diskSpec) *int64 { return &d.ProvisionedIOPS },
		onDisk: func(d *diskState) int64 { return d.iops },
	}
	throughput = &measure{
		path: throughputPath, setting: settings.Throughput, word: "throughput",
		inSpec: func(d *diskSpec) *int64 { return &d.ProvisionedThroughput },
		onDisk: func(d *diskState) int64 { return d.throughput },
	}
)

func (u *measure) lackedBy(diskType string) bool {
	return settings.RangeOf(u.setting, diskType, 0).Lacking()
}

func (u *measure) changesOn(diskType string) bool {
	return strings.HasPrefix(diskType, "hyperdisk-") && !u.lackedBy(diskType)
}

// EffectiveSpec lays settings over a providerSpec.
func (p *Provider) EffectiveSpec(providerSpec []byte, values map[string]string) (*settings.Spec, error) {
	return settingsTable.EffectiveSpec(providerSpec, values)
}

// overlay gives a setting of data disks to each whose type can take it.
func overlay(s *spec, values map[string]string) (setBy map[settings.Field]string, unfit map[string]string) {
	setBy, unfit = map[settings.Field]string{}, map[string]string{}
	disks := s.persistentDisks()
	root := min(1, len(disks))
	for _, group := range []diskGroup{{settings.RootDisk, 0, disks[:root]}, {settings.DataDisk, root, disks[root:]}} {
		for u, value := range group.fitting(values, unfit) {
			for i, disk := range group.disks {
				if u.changesOn(disk.Type) {
					*u.inSpec(disk), setBy[settings.Field{Path: u.path, Item: diskItem(group.position + i)}] = value, group.prefix+u.setting
				}
			}
		}
	}
	return setBy, unfit
}

// diskGroup is the disks that the settings with one prefix are for. position is that of the first.
type diskGroup struct {
	prefix   string
	position int
	disks    []*diskSpec
}

// fitting returns the values that the disks can take together, and enters the others in unfit.
func (g diskGroup) fitting(values, unfit map[string]string) map[*measure]int64 {
	fit := map[*measure]int64{}
	for _, u := range []*measure{iops, throughput} {
		if value, err := strconv.ParseInt(values[g.prefix+u.setting], 10, 64); err == nil {
			if why := g.checkRange(u, value); why != "" {
				unfit[g.prefix+u.setting] = why
			} else {
				fit[u] = value
			}
		}
	}
	// If the two do not go together, the IOPS may still go with the class's throughput.
	for _, u := range []*measure{throughput, iops} {
		if why := g.checkRatio(fit); why != "" && fit[u] != 0 {
			unfit[g.prefix+u.setting] = why
			delete(fit, u)
		}
	}
	return fit
}

func (g diskGroup) checkRange(u *measure, value int64) string {
	noun := strings.TrimSpace(strings.ReplaceAll(g.prefix, "-", " "))
	if len(g.disks) == 0 {
		return "the class has no " + noun + "; add one, or remove the setting"
	}
	if !slices.ContainsFunc(g.disks, func(d *diskSpec) bool { return u.changesOn(d.Type) }) {
		return fmt.Sprintf("the %s has the type %s, whose %s cannot be changed; use %s, which takes new VMs", noun, tags.Quote(g.disks[0].Type), u.word, balanced)
	}
	for _, d := range g.disks {
		allowed, size := settings.RangeOf(u.setting, d.Type, d.SizeGB), ""
		if allowed != settings.RangeOf(u.setting, d.Type, 0) {
			size = fmt.Sprintf(" of %d GiB", d.SizeGB)
		}
		if u.changesOn(d.Type) && allowed.Excludes(value) {
			return fmt.Sprintf("the %s is a %s%s, whose %s must be from %d to %d", noun, d.Type, size, u.word, allowed.Least, allowed.Most)
		}
	}
	return ""
}

// checkRatio applies the rule of Hyperdisk Balanced that each MiB/s takes from 4 to 256 IOPS.
func (g diskGroup) checkRatio(values map[*measure]int64) string {
	for _, d := range g.disks {
		var defaultIOPS, defaultThroughput int64
		if d.SizeGB > 0 {
			defaultIOPS, defaultThroughput = min(3000+6*d.SizeGB, 500*d.SizeGB, 160_000), min(140+3*d.SizeGB/2, 2400)
		}
		ops, speed := cmp.Or(values[iops], d.ProvisionedIOPS, defaultIOPS), cmp.Or(values[throughput], d.ProvisionedThroughput, defaultThroughput)
		switch {
		case d.Type != balanced || ops == 0 || speed == 0:
		case speed > ops/4:
			return fmt.Sprintf("%d MiB/s is too much for %d IOPS; set %s to at least %d, or %s to at most %d",
				speed, ops, g.prefix+settings.IOPS, 4*speed, g.prefix+settings.Throughput, ops/4)
		case speed < ops/256:
			return fmt.Sprintf("%d MiB/s is too little for %d IOPS; set %s to at least %d", speed, ops, g.prefix+settings.Throughput, ops/256)
		}
	}
	return ""
}
