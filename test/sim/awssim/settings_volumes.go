package awssim

import (
	"cmp"
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	// maxModifications is how many a volume may have in a rolling day (SDK).
	maxModifications = 4
	// OptimizingTime is how long a modification stays optimizing while cool-downs are on. The user guide gives minutes to hours.
	OptimizingTime = 15 * time.Minute
)

// performance is what ModifyVolume can change, but for the size.
type performance struct {
	Type       string `xml:"volumeType"`
	IOPS       int    `xml:"iops,omitempty"`
	Throughput int    `xml:"throughput,omitempty"`
}

// volume is the part of a disk that tags do not concern.
type volume struct {
	size          int
	encrypted     bool
	snapshot      string
	first         performance
	modifications []modification
}

// plainVolume is any volume that no class describes.
var plainVolume = volume{size: 20, first: performance{"gp3", 3000, 125}}

// modification is modifying until doneAt, and then optimizing until completedAt, unless it fails. Reads show it, and the
// volume with its new values, from shownAt on (the EBS CSI driver's source, on values that show before they are in effect).
type modification struct {
	from, to                                performance
	startedAt, shownAt, doneAt, completedAt time.Time
	fails                                   bool
}

func (m modification) state(now time.Time) string {
	switch {
	case now.Before(m.doneAt):
		return "modifying"
	case m.fails:
		return "failed"
	case now.Before(m.completedAt):
		return "optimizing"
	}
	return "completed"
}

// values returns what the volume has after the modifications that count. That a failed one leaves the old values is assumed.
func (v *volume) values(now time.Time, counts func(modification) bool) performance {
	for _, m := range slices.Backward(v.modifications) {
		if counts(m) && m.state(now) != "failed" {
			return m.to
		}
	}
	return v.first
}

func (p *part) inEffect(now time.Time) performance {
	return p.volume.values(now, func(m modification) bool { return !now.Before(m.doneAt) })
}

// shown has IOPS for gp2 too: its baseline of three per GiB (SDK).
func (v *volume) shown(now time.Time) performance {
	shown := v.values(now, func(m modification) bool { return !now.Before(m.shownAt) })
	if shown.Type == "gp2" {
		shown.IOPS = min(max(100, 3*v.size), 16_000)
	}
	return shown
}

func (p performance) settings(device string) map[string]string {
	prefix := diskPrefix(device)
	return map[string]string{prefix + "type": p.Type, prefix + "iops": textOf(p.IOPS), prefix + "throughput": textOf(p.Throughput)}
}

func readPerformance(f form, at string) performance {
	return performance{f.Get(at + "VolumeType"), f.number(at + "Iops"), f.number(at + "Throughput")}
}

// withDefaults has the SDK's defaults.
func (p performance) withDefaults() performance {
	switch p.Type = cmp.Or(p.Type, "gp2"); p.Type {
	case "gp3":
		p.IOPS, p.Throughput = cmp.Or(p.IOPS, 3000), cmp.Or(p.Throughput, 125)
	case "io1", "io2":
		p.IOPS = cmp.Or(p.IOPS, 3000)
	}
	return p
}

// volumeTypes has the SDK's ranges, and the user guide's IOPS per GiB.
var volumeTypes = map[string]struct{ minSize, maxSize, minIOPS, maxIOPS, perGiB int }{
	"standard": {1, 1024, 0, 0, 0}, "gp2": {1, 16_384, 0, 0, 0}, "st1": {125, 16_384, 0, 0, 0}, "sc1": {125, 16_384, 0, 0, 0},
	"gp3": {1, 65_536, 3000, 80_000, 500}, "io1": {4, 16_384, 100, 64_000, 50}, "io2": {4, 65_536, 100, 256_000, 1000},
}

// check takes values with their defaults. The words for the two ratios are reported, and the others are assumed.
func (p performance) check(device string, size int) *apiError {
	limits, known := volumeTypes[p.Type]
	switch {
	case !known || device == rootDevice && (p.Type == "st1" || p.Type == "sc1"):
		return invalidValue(p.Type, "volumeType")
	case size < limits.minSize || size > limits.maxSize:
		return refuse("InvalidParameterValue", "Volume of %dGiB is outside the range of %s volumes.", size, p.Type)
	case p.IOPS != 0 && limits.maxIOPS == 0:
		return refuse("InvalidParameterCombination", "The parameter iops is not supported for %s volumes.", p.Type)
	case p.IOPS < limits.minIOPS || p.IOPS > limits.maxIOPS:
		return invalidValue(textOf(p.IOPS), "iops")
	case p.IOPS > max(size*limits.perGiB, limits.minIOPS):
		return refuse("InvalidParameterValue", "Iops to volume size ratio of %f is too high; maximum is %d", float64(p.IOPS)/float64(size), limits.perGiB)
	}
	return p.checkThroughput()
}

func (p performance) checkThroughput() *apiError {
	switch {
	case p.Throughput == 0:
	case p.Type != "gp3":
		return refuse("InvalidParameterCombination", "The parameter throughput is not supported for %s volumes.", p.Type)
	case p.Throughput < 125 || p.Throughput > 2000:
		return invalidValue(textOf(p.Throughput), "throughput")
	case 4*p.Throughput > p.IOPS:
		return refuse("InvalidParameterValue", "Throughput (MiBps) to iops ratio of %f is too high; maximum is 0.250000 MiBps per iops.",
			float64(p.Throughput)/float64(p.IOPS))
	}
	return nil
}

// checkNewVolume demands IOPS for io1 and io2, as the SDK does at a launch.
func checkNewVolume(r request, at string) *apiError {
	device, asked := r.Get(at+"DeviceName"), readPerformance(r.form, at+"Ebs.")
	if asked.IOPS == 0 && (asked.Type == "io1" || asked.Type == "io2") {
		return refuse("InvalidParameterCombination", "The parameter iops must be specified for %s volumes.", asked.Type)
	}
	return cmp.Or(asked.withDefaults().check(device, r.number(at+"Ebs.VolumeSize")), refusedSetting(r.state, asked.settings(device)))
}

// modifyVolume keeps an omitted value only while the type stays (SDK). A request that changes nothing starts a
// modification like any other (the EBS CSI driver's source).
func (s *Server) modifyVolume(r request) (any, *apiError) {
	p := s.parts[r.Get("VolumeId")]
	if p == nil || p.Kind != sim.Disk || p.Hidden {
		return nil, notFound(r.Get("VolumeId"))
	}
	v, now, times := &p.volume, r.state.Now(), r.state.SettingTimes()
	if refusal := v.coolDown(p.ID, now, times.CoolDowns); refusal != nil {
		return nil, refusal
	}
	asked, from, size := readPerformance(r.form, ""), p.inEffect(now), cmp.Or(r.number("Size"), v.size)
	to := asked.withDefaults()
	if cmp.Or(asked.Type, from.Type) == from.Type {
		to = performance{from.Type, cmp.Or(asked.IOPS, from.IOPS), cmp.Or(asked.Throughput, from.Throughput)}
	}
	if size < v.size {
		return nil, refuse("InvalidParameterValue", "New size cannot be smaller than existing size")
	}
	if refusal := cmp.Or(to.check(p.device, size), refusedSetting(r.state, asked.settings(p.device))); refusal != nil {
		return nil, refusal
	}
	m := modification{from: from, to: to, startedAt: now, shownAt: now.Add(times.Lag), fails: s.failsModifications}
	m.doneAt = m.shownAt.Add(times.Busy)
	if m.completedAt = m.doneAt; times.CoolDowns {
		m.completedAt = m.doneAt.Add(OptimizingTime)
	}
	r.note(p.Resource, from == to && size == v.size)
	v.size, v.modifications = size, append(v.modifications, m)
	return struct {
		Modification modificationXML `xml:"volumeModification"`
	}{m.xml(p.ID, "modifying")}, nil
}

// coolDown has reported codes. The SDK says that the second message gives the time of the next chance.
func (v *volume) coolDown(id string, now time.Time, daily bool) *apiError {
	n := len(v.modifications)
	if n == 0 {
		return nil
	}
	if state := v.modifications[n-1].state(now); state == "modifying" || state == "optimizing" {
		return refuse("IncorrectModificationState", "Volume %s cannot be modified in modification state %s", id, state)
	}
	if daily && n >= maxModifications {
		if next := v.modifications[n-maxModifications].startedAt.Add(24 * time.Hour); now.Before(next) {
			return refuse("VolumeModificationRateExceeded",
				"You've reached the maximum modification rate per volume limit. Wait until %s.", next.UTC().Format(time.RFC3339))
		}
	}
	return nil
}

type modificationXML struct {
	ID                 string     `xml:"volumeId"`
	State              string     `xml:"modificationState"`
	Message            string     `xml:"statusMessage,omitempty"`
	OriginalType       string     `xml:"originalVolumeType"`
	OriginalIOPS       int        `xml:"originalIops,omitempty"`
	OriginalThroughput int        `xml:"originalThroughput,omitempty"`
	TargetType         string     `xml:"targetVolumeType"`
	TargetIOPS         int        `xml:"targetIops,omitempty"`
	TargetThroughput   int        `xml:"targetThroughput,omitempty"`
	Start              time.Time  `xml:"startTime"`
	End                *time.Time `xml:"endTime"`
}

func (m modification) xml(id, state string) modificationXML {
	x := modificationXML{
		ID: id, State: state, Start: m.startedAt.UTC(),
		OriginalType: m.from.Type, OriginalIOPS: m.from.IOPS, OriginalThroughput: m.from.Throughput,
		TargetType: m.to.Type, TargetIOPS: m.to.IOPS, TargetThroughput: m.to.Throughput,
	}
	switch state {
	case "failed":
		// The words are assumed.
		x.Message, x.End = "An internal error has occurred", new(m.doneAt.UTC())
	case "completed":
		x.End = new(m.completedAt.UTC())
	}
	return x
}

// describeModifications shows each volume's latest one, 500 to a page at most (SDK). In a list of IDs, a volume that was
// never modified fails the call (the EBS CSI driver's source).
func (s *Server) describeModifications(r request) (any, *apiError) {
	filters, refusal := readFilters(r.form, "volume-id")
	if refusal != nil {
		return nil, refusal
	}
	if r.number("MaxResults") > maxVolumes {
		return nil, invalidValue(r.Get("MaxResults"), "maxResults")
	}
	var reply struct {
		Modifications []modificationXML `xml:"volumeModificationSet>item"`
		Next          string            `xml:"nextToken,omitempty"`
	}
	listed, now := r.list("VolumeId"), r.state.Now()
	for _, id := range listed {
		if p := s.parts[id]; p == nil || len(p.volume.modifications) == 0 {
			return nil, refuse("InvalidVolumeModification.NotFound", "Modification for volume '%s' does not exist.", id)
		}
	}
	for id, p := range s.parts {
		if len(listed) > 0 && !slices.Contains(listed, id) || slices.ContainsFunc(filters, func(f filter) bool { return !f.matches(id) }) {
			continue
		}
		for _, m := range slices.Backward(p.volume.modifications) {
			if !now.Before(m.shownAt) {
				reply.Modifications = append(reply.Modifications, m.xml(id, m.state(now)))
				break
			}
		}
	}
	reply.Modifications, reply.Next, refusal = page(s, r, maxVolumes, reply.Modifications, func(m modificationXML) string { return m.ID })
	return reply, refusal
}
