package aws

import (
	"cmp"
	"fmt"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// What gp3 has without asking, at any size, and how many IOPS it needs for each MiB/s.
const (
	gp3BaseIOPS       = 3000
	gp3IOPSPerMiBPerS = 4
)

// sizes holds the least and the most GiB of each type of volume.
var sizes = map[string][2]int32{"gp3": {1, 65_536}, "io1": {4, 16_384}, "io2": {4, 65_536}, "gp2": {1, 16_384}, "st1": {125, 16_384}, "sc1": {125, 16_384}}

func iopsRange(volumeType string, size int32) settings.Range {
	return settings.RangeOf(settings.IOPS, volumeType, int64(size))
}

// typeHas reports whether a field can be set on a type of volume.
func typeHas(volumeType, path string) bool {
	return path == typePath || path == iopsPath && iopsRange(volumeType, 0).Most > 0 || volumeType == "gp3"
}

// diskSettings ends the names of a disk's settings. Where not all fit together, the earlier ones are kept.
var diskSettings = []struct{ suffix, path string }{{settings.DiskType, typePath}, {settings.IOPS, iopsPath}, {settings.Throughput, throughputPath}}

// EffectiveSpec lays settings over a providerSpec.
func (*Provider) EffectiveSpec(providerSpec []byte, values map[string]string) (*settings.Spec, error) {
	return fieldTable.EffectiveSpec(providerSpec, values)
}

func overlay(s *spec, values map[string]string) (setBy map[settings.Field]string, unfit map[string]string) {
	setBy, unfit = map[settings.Field]string{}, map[string]string{}
	options := orZero(s.InstanceMetadataOptions)
	if tokens, ok := values[settings.HTTPTokens]; ok {
		options.HTTPTokens, s.InstanceMetadataOptions = tokens, &options
		setBy[settings.Field{Path: tokensPath}] = settings.HTTPTokens
	}
	if hops, ok := values[settings.HTTPHopLimit]; ok {
		options.HTTPPutResponseHopLimit, s.InstanceMetadataOptions = new(numberOf(hops)), &options
		setBy[settings.Field{Path: hopLimitPath}] = settings.HTTPHopLimit
	}
	for _, prefix := range []string{settings.RootDisk, settings.DataDisk} {
		asked := map[string]string{}
		for _, setting := range diskSettings {
			if value, ok := values[prefix+setting.suffix]; ok {
				asked[setting.path] = value
			}
		}
		kept, why := s.fittingPart(prefix, asked)
		for _, setting := range diskSettings {
			if asked[setting.path] != kept[setting.path] {
				unfit[prefix+setting.suffix] = why
			}
		}
		for _, d := range s.disksOf(prefix) {
			d.EBS = d.EBS.with(kept)
			for _, setting := range diskSettings {
				if kept[setting.path] != "" {
					setBy[settings.Field{Path: setting.path, Item: s.diskItem(*d)}] = prefix + setting.suffix
				}
			}
		}
	}
	return setBy, unfit
}

// disksOf returns the disks that the settings with a prefix are about.
func (s *spec) disksOf(prefix string) (disks []*blockDevice) {
	for i, d := range s.BlockDevices {
		if s.isEBS(d) && s.isRoot(d) == (prefix == settings.RootDisk) {
			disks = append(disks, &s.BlockDevices[i])
		}
	}
	return disks
}

// fittingPart returns as many of the values, by path, as all those disks can take together, and why they cannot take all.
func (s *spec) fittingPart(prefix string, asked map[string]string) (kept map[string]string, why string) {
	// Each bit keeps one of diskSettings, and the highest the first.
	for keep := 0b111; keep > 0; keep-- {
		kept = map[string]string{}
		for i, setting := range diskSettings {
			if value, ok := asked[setting.path]; ok && keep&(0b100>>i) != 0 {
				kept[setting.path] = value
			}
		}
		if len(kept) == 0 {
			continue
		}
		fault := s.faultWith(prefix, kept)
		if why = cmp.Or(why, fault); fault == "" {
			return kept, why
		}
	}
	return nil, why
}

func (s *spec) faultWith(prefix string, values map[string]string) string {
	disks := s.disksOf(prefix)
	for _, d := range disks {
		if fault := d.EBS.with(values).fault(prefix); fault != "" && s.isRoot(*d) {
			return "the root disk " + fault
		} else if fault != "" {
			return fmt.Sprintf("the data disk %q %s", d.DeviceName, fault)
		}
	}
	if len(disks) == 0 {
		return "the class has no such disk; remove the setting"
	}
	return ""
}

// with leaves out the class's IOPS and throughput if a new type has none.
func (e ebs) with(values map[string]string) ebs {
	if volumeType, ok := values[typePath]; ok {
		if e.VolumeType = volumeType; !typeHas(volumeType, iopsPath) {
			e.IOPS = 0
		}
		if !typeHas(volumeType, throughputPath) {
			e.Throughput = nil
		}
	}
	e.IOPS = cmp.Or(numberOf(values[iopsPath]), e.IOPS)
	e.Throughput = cmp.Or(unlessZero(numberOf(values[throughputPath])), e.Throughput)
	return e
}

// fault says why EBS would refuse a disk, with the remedy, or is empty.
func (e ebs) fault(prefix string) string {
	size, known := sizes[e.VolumeType]
	iops, throughput := e.IOPS, orZero(e.Throughput)
	if e.VolumeType == "gp3" {
		iops = cmp.Or(iops, gp3BaseIOPS)
	}
	switch allowed := iopsRange(e.VolumeType, e.VolumeSize); {
	case iops != 0 && !typeHas(e.VolumeType, iopsPath):
		return fmt.Sprintf("is %s, which has no IOPS to set; set %s to gp3", e.VolumeType, prefix+settings.DiskType)
	case throughput != 0 && !typeHas(e.VolumeType, throughputPath):
		return fmt.Sprintf("is %s, which has no throughput to set; set %s to gp3", e.VolumeType, prefix+settings.DiskType)
	case known && (e.VolumeSize < size[0] || e.VolumeSize > size[1]):
		return fmt.Sprintf("has %d GiB, and %s takes %d to %d; choose another type", e.VolumeSize, e.VolumeType, size[0], size[1])
	case allowed.Excludes(int64(iops)):
		return fmt.Sprintf("takes %d to %d IOPS as %s of %d GiB; set %s within that range", allowed.Least, allowed.Most, e.VolumeType, e.VolumeSize, prefix+settings.IOPS)
	case throughput > iops/gp3IOPSPerMiBPerS:
		return fmt.Sprintf("takes at most %d MiB/s with %d IOPS; raise %s or lower %s", iops/gp3IOPSPerMiBPerS, iops, prefix+settings.IOPS, prefix+settings.Throughput)
	}
	return ""
}
