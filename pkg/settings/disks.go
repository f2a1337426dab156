package settings

import "strings"

// These ranges are here and not with the providers, because the admission must do without the clouds' SDKs.

// span is what a type of disk allows of one measure. The zero span says that it lacks the measure.
type span struct {
	least, most int64
	// perGiB, if set, limits the most by the disk's size. shrinks says that a small disk then lowers the least too.
	perGiB  int64
	shrinks bool
}

// spans is indexed by measure and type. No type's name is used by two clouds.
var spans = map[string]map[string]span{
	IOPS: {
		"gp3": {3000, 80_000, 500, false}, "io1": {100, 64_000, 50, false}, "io2": {100, 256_000, 1000, false},
		"gp2": {}, "st1": {}, "sc1": {}, "standard": {},
		"hyperdisk-balanced": {3000, 160_000, 500, true}, "hyperdisk-extreme": {least: 1, most: 350_000}, "pd-extreme": {least: 1, most: 120_000},
		"hyperdisk-throughput": {}, "hyperdisk-ml": {},
	},
	Throughput: {
		"gp3": {least: 125, most: 2000}, "io1": {}, "io2": {}, "gp2": {}, "st1": {}, "sc1": {}, "standard": {},
		"hyperdisk-balanced": {least: 140, most: 2400}, "hyperdisk-throughput": {least: 20, most: 2400}, "hyperdisk-ml": {least: 1, most: 2_097_152},
		"hyperdisk-extreme": {},
	},
}

// Range is the values that a disk can have of one measure. The clouds have further limits, such as between the two measures.
type Range struct {
	// Most is zero if the disk's type lacks the measure, or is not Known.
	Least, Most int64
	Known       bool
}

// RangeOf returns the Range of IOPS or Throughput. sizeGiB is zero if the size is not known.
func RangeOf(measure, diskType string, sizeGiB int64) Range {
	s, known := spans[measure][diskType]
	r := Range{Least: s.least, Most: s.most, Known: known || strings.HasPrefix(diskType, "pd-")}
	if bySize := min(sizeGiB, s.most) * s.perGiB; 0 < bySize && bySize < s.most {
		if s.shrinks {
			r.Least = min(s.least, bySize)
		}
		r.Most = max(r.Least, bySize)
	}
	return r
}

// Lacking reports whether the disk's type is known to lack the measure.
func (r Range) Lacking() bool {
	return r.Known && r.Most == 0
}

// Excludes reports whether a disk that has the measure cannot have this value.
func (r Range) Excludes(value int64) bool {
	return r.Most > 0 && (value < r.Least || value > r.Most)
}
