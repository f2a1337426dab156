package status_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/cli/status"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	fleets "github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

type storageEdit = func(*status.Storage)

// storage has one volume, whose claim asks for team=blue and which is synced, before the edits.
func storage(edits ...storageEdit) *status.Storage {
	s := &status.Storage{Control: status.Control{Namespace: "ns"}}
	for _, edit := range append([]storageEdit{volumePolicy("{enforced: {volume: {cost: R&D}}, claimKeys: [team]}"), addVolume("a", true), reports(driver.Synced)}, edits...) {
		edit(s)
	}
	return s
}

func volumePolicy(text string) storageEdit {
	return func(s *status.Storage) { s.Policy = policyfile.Read(text) }
}

func addVolume(name string, block bool) storageEdit {
	return func(s *status.Storage) {
		pv, claim := corev1.PersistentVolume{ObjectMeta: meta(name, "")}, corev1.PersistentVolumeClaim{ObjectMeta: meta("data-"+name, "")}
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}
		if block {
			pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{}
		}
		claim.Spec.VolumeName, claim.Annotations = name, map[string]string{tags.Volume.DomainPrefix() + "team": "blue"}
		s.Volumes, s.Claims = append(s.Volumes, pv), append(s.Claims, claim)
	}
}

// reports annotates the last volume as a sidecar would.
func reports(reason driver.Reason) storageEdit {
	return func(s *status.Storage) {
		pv := &s.Volumes[len(s.Volumes)-1]
		v, _ := fleets.NewVolumeScope("ns", s.Policy).Volume(pv, &s.Claims[len(s.Claims)-1])
		owned := declared(tags.NewVolumePlan(gcptags.Rules, v.Claim, tags.Operator{Policy: s.Policy, Namespace: "ns"}), v.Ledger)
		pv.Annotations = map[string]string{tags.LedgerAnnotation: owned.String(), tags.StatusAnnotation: v.NewStatus(reason, "details", owned.String()).String()}
	}
}

func volumeCriteria(t *testing.T, gate string) status.Criteria {
	c := criteria(t)
	if key, absent := strings.CutPrefix(gate, "no "); absent {
		c.Absent = []string{key}
	} else if gate != "" {
		c = criteria(t, gate)
	}
	c.VolumeRules = func(source *corev1.PersistentVolumeSource) *tags.Rules {
		if source.CSI == nil {
			return nil
		}
		return gcptags.Rules
	}
	return c
}

func TestOnlyTheCurrentStatusOfAVolumeCounts(t *testing.T) {
	fromShoot := func(s *status.Storage) { s.Control = status.Control{PolicyHidden: true} }
	editClaim := func(s *status.Storage) { s.Claims[0].Annotations = nil }
	cleaned := func(s *status.Storage) { s.Volumes[0].Annotations = nil }
	released := func(policy corev1.PersistentVolumeReclaimPolicy) storageEdit {
		return func(s *status.Storage) {
			addVolume("b", true)(s)
			s.Volumes[1].Spec.PersistentVolumeReclaimPolicy, s.Claims = policy, s.Claims[:1]
		}
	}
	for name, test := range map[string]struct {
		storage *status.Storage
		gate    string
		landed  bool
		mention string
	}{
		"synced":                 {storage(), "", true, "1 of 1 volumes synced"},
		"claim edited":           {storage(editClaim), "", false, "1 Stale"},
		"policy edited":          {storage(volumePolicy("claimKeys: [team]")), "", false, "1 Stale"},
		"new volume":             {storage(addVolume("b", true)), "", false, "1 NotReported"},
		"fault":                  {storage(reports(driver.PermissionDenied)), "", false, "1 PermissionDenied"},
		"driver stopped":         {storage(func(s *status.Storage) { s.Driver.State = cluster.DriverStopped }), "", false, "no driver is running"},
		"no policy":              {storage(func(s *status.Storage) { s.Policy = nil }), "", false, "there is no Secret"},
		"no volumes":             {storage(func(s *status.Storage) { s.Volumes = nil }), "cost", true, "has no bound volume"},
		"none selected":          {storage(func(s *status.Storage) { s.Volumes, s.Selected = nil, true }), "", false, "no volumes found"},
		"file share":             {storage(addVolume("b", false)), "team", true, "1 NotOurs"},
		"another's disk":         {storage(addVolume("b", true), reports(driver.NotOurs)), "", true, "1 NotOurs"},
		"another's disk, a gate": {storage(addVolume("b", true), reports(driver.NotOurs)), "team", false, "volume b: its tags are unknown"},
		"retained":               {storage(released("Retain")), "", true, "bound to no claim, which the driver leaves alone: b"},
		"retained, a gate":       {storage(released("Retain")), "team", false, "--require cannot see"},
		"being reclaimed":        {storage(released("Delete")), "team", true, "1 of 1"},
		"required":               {storage(), "cost=~R.D", true, "1 of 1"},
		"required and different": {storage(), "team=red", false, `it is "blue"`},
		"still asked for":        {storage(), "no team", false, "must be absent"},
		"removed":                {storage(editClaim, reports(driver.Synced)), "no team", true, "1 of 1"},
		"being emptied":          {storage(volumePolicy("{}")), "no cost", false, "1 Stale"},
		"emptied":                {storage(volumePolicy("{}"), cleaned), "no cost", true, "the operator's policy does not tag volumes"},
		"off, and required":      {storage(volumePolicy("{}"), cleaned), "cost", false, "does not tag volumes"},
		"Shoot":                  {storage(fromShoot), "cost=R&D", true, "1 of 1"},
		"Shoot, still there":     {storage(fromShoot), "no cost", false, "must be absent"},
		"Shoot, claim edited":    {storage(fromShoot, editClaim), "", false, "1 Stale"},
		"Shoot, new volume":      {storage(fromShoot, addVolume("b", true)), "", false, "1 NotReported"},
	} {
		t.Run(name, func(t *testing.T) {
			wantSummary(t, test.storage.Judge(volumeCriteria(t, test.gate)), test.landed, test.mention)
		})
	}
}

func TestAnotherNamespacesVolumeFailsOnlyAShootsGate(t *testing.T) {
	for namespace, landed := range map[string]bool{"machines": true, "shoot--it--a": false} {
		s := storage()
		s.Namespace = namespace
		wantSummary(t, s.Judge(volumeCriteria(t, "team")), landed, "")
	}
}

func TestTableListsVolumes(t *testing.T) {
	var out strings.Builder
	if err := storage(addVolume("b", false)).Judge(volumeCriteria(t, "owner")).WriteTable(&out, false); err != nil {
		t.Fatal(err)
	}
	want := `VOLUME  CLAIM      STATE      REASON   MESSAGE
a       ns/data-a  Synced     Synced   details; the tag "owner" is required: it is missing
b       ns/data-b  LeftAlone  NotOurs  it is not an EBS volume, an Azure disk or a GCE persistent disk

1 of 2 volumes synced, 1 NotOurs
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}
