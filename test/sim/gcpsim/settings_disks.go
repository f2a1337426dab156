package gcpsim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// measure is one of the two things that a disk can be provisioned with.
type measure int

const (
	iops measure = iota
	throughput
)

// measureNames are a measure's names in the API, in a setting and in Google's errors.
type measureNames struct{ field, setting, word string }

var measures = [2]measureNames{{"provisionedIops", "iops", "IOPS"}, {"provisionedThroughput", "throughput", "throughput"}}

func (m measure) settingOf(boot bool) string {
	if boot {
		return "root-disk-" + measures[m].setting
	}
	return "data-disk-" + measures[m].setting
}

// performance holds 0 for a measure that is not given, or that the disk's type lacks.
type performance [2]int64

// diskShape is what a disk was made with, and what it is provisioned with now. Volumes have none.
type diskShape struct {
	boot             bool
	diskType, kmsKey string
	sizeGB           int64
	performance      lagging[performance]
	// changed is when each measure was last in an accepted request.
	changed   [2]time.Time
	busyUntil time.Time
}

// mostOf is from Google's page on modifying a Hyperdisk. That of pd-extreme is from the API reference.
var mostOf = map[string]performance{
	"hyperdisk-balanced": {160_000, 2400}, "hyperdisk-extreme": {350_000, 0}, "hyperdisk-throughput": {0, 2400},
	"hyperdisk-ml": {0, 2_097_152}, "pd-extreme": {120_000, 0},
}

// shapeOf fills in the defaults. Those of Hyperdisk Balanced are from its page, and the others are assumed.
func shapeOf(body diskBody) diskShape {
	params := body.InitializeParams
	d := diskShape{boot: body.Boot, diskType: path.Base(cmp.Or(params.DiskType, "pd-standard")), sizeGB: cmp.Or(params.DiskSizeGB, 100)}
	if key := body.DiskEncryptionKey.KMSKeyName; key != "" {
		// The API reference says that a read may add the key's version.
		d.kmsKey = key + "/cryptoKeyVersions/1"
	}
	most := mostOf[d.diskType]
	d.performance.now = performance{
		cmp.Or(params.ProvisionedIOPS, min(3000+6*d.sizeGB, 500*d.sizeGB, most[iops])),
		cmp.Or(params.ProvisionedThroughput, min(140+3*d.sizeGB/2, most[throughput])),
	}
	return d
}

// checkPerformance has the ranges of the page on Hyperdisk Balanced, and the words of Google's pages on troubleshooting
// disks. That a type refuses a measure which it lacks is assumed.
func (d *diskShape) checkPerformance(state *sim.State, asked performance) *Failure {
	after := performance{cmp.Or(asked[iops], d.performance.now[iops]), cmp.Or(asked[throughput], d.performance.now[throughput])}
	least, most := performance{1, 20}, mostOf[d.diskType]
	balanced := d.diskType == "hyperdisk-balanced"
	if balanced {
		least, most[iops] = performance{min(3000, 500*d.sizeGB), 140}, min(500*d.sizeGB, most[iops])
	}
	for m, value := range asked {
		switch word := measures[m].word; {
		case value == 0:
		case most[m] == 0:
			return badRequest("Provisioned %s cannot be specified for disk type %s.", word, d.diskType)
		case value > most[m]:
			return badRequest("Requested provisioned %s cannot be higher than %d.", word, most[m])
		case value < least[m]:
			return badRequest("Requested provisioned %s cannot be smaller than %d.", word, least[m])
		case state.RefusesSetting(measure(m).settingOf(d.boot), strconv.FormatInt(value, 10)):
			return badRequest("Requested provisioned %s is not available.", word)
		}
	}
	switch {
	case balanced && after[throughput] < after[iops]/256:
		return badRequest("Requested provisioned throughput is too low for the provisioned iops.")
	case balanced && after[throughput] > after[iops]/4:
		return badRequest("Requested provisioned throughput is too high for the provisioned iops.")
	}
	return nil
}

func badRequest(format string, args ...any) *Failure {
	return &Failure{Status: http.StatusBadRequest, Reason: "badRequest", Message: fmt.Sprintf(format, args...)}
}

func checkNewDisks(state *sim.State, disks []diskBody) *Failure {
	for _, body := range disks {
		d, params := shapeOf(body), body.InitializeParams
		if failure := d.checkPerformance(state, performance{params.ProvisionedIOPS, params.ProvisionedThroughput}); failure != nil {
			return failure
		}
	}
	return nil
}

// withShape adds to a disk's view what only the reads for settings ask for.
func (s *Server) withShape(r *request, d *disk, view object) object {
	if d.diskType == "" || !r.asksFor("type", "sizeGb", "provisioned", "diskEncryptionKey") {
		return view
	}
	// Recordings show 64-bit numbers as strings.
	view["type"], view["sizeGb"] = s.link(d.zone, "diskTypes", d.diskType), strconv.FormatInt(d.sizeGB, 10)
	for m, value := range d.performance.shownTo(r) {
		if value != 0 {
			view[measures[m].field] = strconv.FormatInt(value, 10)
		}
	}
	if d.kmsKey != "" {
		view["diskEncryptionKey"] = object{"kmsKeyName": d.kmsKey}
	}
	return view
}

// updateDisk changes the fields that the parameters paths name, one each, as Terraform and the CSI driver send them.
func (s *Server) updateDisk(r *request) (object, *Failure) {
	d, failure := s.disk(r)
	if failure != nil {
		return nil, failure
	}
	if r.state.Denied(d.ID) {
		return nil, s.deniedOn(r, "compute.disks.update", "disks")
	}
	asked, failure := askedPerformance(r)
	if failure != nil {
		return nil, failure
	}
	if !strings.HasPrefix(d.diskType, "hyperdisk-") {
		return nil, badRequest("The performance of this disk type cannot be updated.")
	}
	if failure := cmp.Or(d.checkPerformance(r.state, asked), checkRested(r.state, d, asked)); failure != nil {
		return nil, failure
	}
	state := r.state
	d.busyUntil = state.Now().Add(state.SettingTimes().Busy)
	var values []string
	for m, value := range asked {
		// That a value which the disk has already counts too is assumed.
		if value != 0 {
			d.changed[m], values = state.Now(), append(values, fmt.Sprint(measures[m].field, "=", value))
		}
	}
	r.effect = func() *Failure {
		before := d.performance.now
		d.performance.set(state, performance{cmp.Or(asked[iops], before[iops]), cmp.Or(asked[throughput], before[throughput])})
		state.NoteSettingChange(sim.SettingChange{
			Machine: d.Machine, Action: "disks.update", Resource: d.ID, Values: strings.Join(values, " "), Empty: d.performance.now == before,
		})
		return nil
	}
	return nil, nil
}

func askedPerformance(r *request) (asked performance, failure *Failure) {
	var body struct {
		Name                  string
		ProvisionedIOPS       int64 `json:",string"`
		ProvisionedThroughput int64 `json:",string"`
	}
	if err := json.Unmarshal(r.body, &body); err != nil || body.Name != r.name {
		return asked, invalid("resource.name", body.Name, "Must be the name of the disk.")
	}
	given := performance{body.ProvisionedIOPS, body.ProvisionedThroughput}
	for _, field := range r.URL.Query()["paths"] {
		m := slices.IndexFunc(measures[:], func(m measureNames) bool { return m.field == field })
		if m < 0 || given[m] == 0 {
			return asked, invalid("paths", field, "The field cannot be updated, or is not in the body.")
		}
		asked[m] = given[m]
	}
	if asked == (performance{}) {
		return asked, invalid("paths", "", "At least one field is required.")
	}
	return asked, nil
}

// checkRested has the periods and words of Google's page on modifying a Hyperdisk, where each measure has its own timer.
// The page gives no status or reason, so the worst case is assumed: those of a throttle. The words for a busy disk are
// those that a user reports for a resize.
func checkRested(state *sim.State, d *disk, asked performance) *Failure {
	period := 4 * time.Hour
	if d.diskType == "hyperdisk-ml" {
		period = 6 * time.Hour
	}
	for m, value := range asked {
		if value != 0 && state.SettingTimes().CoolDowns && state.Now().Before(d.changed[m].Add(period)) {
			return &Failure{Status: http.StatusBadRequest, Reason: "rateLimitExceeded",
				Message: fmt.Sprintf("Cannot update provisioned %s due to being rate limited.", measures[m].setting)}
		}
	}
	if state.Now().Before(d.busyUntil) {
		return badRequest("Disk cannot be updated while there is an ongoing mutation.")
	}
	return nil
}
