package status

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// Storage is the volumes of a target cluster, under the policy of one namespace.
type Storage struct {
	// Control has no Namespace, and a hidden policy, if only the target cluster can be read.
	Control
	Volumes []corev1.PersistentVolume
	Claims  []corev1.PersistentVolumeClaim
	// Selected says that Volumes holds only those that a selector matches.
	Selected bool
}

// Judge compares each volume's status annotation with what its claim and the policy ask for now.
func (s *Storage) Judge(c Criteria) *Report {
	r := newReport(FromVolumes)
	claims := map[string]*corev1.PersistentVolumeClaim{}
	for i, claim := range s.Claims {
		claims[claim.Namespace+"/"+claim.Name] = &s.Claims[i]
	}
	var others, unclaimed []string
	scope := fleet.NewVolumeScope(s.Namespace, s.Policy)
	for i := range s.Volumes {
		pv := &s.Volumes[i]
		if s.Namespace == "" {
			scope = fleet.NewVolumeScope(condition.ParseVolumeStatus(pv.Annotations[tags.StatusAnnotation]).Namespace, nil)
		}
		claim := claims[fleet.ClaimKey(pv)]
		v, inScope := scope.Volume(pv, claim)
		rules := c.VolumeRules(&pv.Spec.PersistentVolumeSource)
		// Under a hidden policy, a volume without a status may be one that the driver has yet to reach.
		mayBeDue := s.PolicyHidden && rules != nil && !fleet.IsAnnotated(pv) && claim != nil && claim.Spec.VolumeName == pv.Name && pv.DeletionTimestamp == nil
		switch {
		case inScope || mayBeDue:
			r.addVolume(Volume{Namespace: scope.Namespace, Name: pv.Name, Claim: fleet.ClaimKey(pv)}, v, rules, c)
		case pv.DeletionTimestamp != nil || !s.Policy.TagsVolumes() && !s.PolicyHidden:
		case v.AnnotatedByOther():
			others = append(others, pv.Name)
		// The provisioner is about to delete a released volume with this policy.
		case rules != nil && (pv.Spec.ClaimRef == nil || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete):
			unclaimed = append(unclaimed, pv.Name)
		}
	}
	s.noteUnlisted(r, others, unclaimed, c)

	s.explainAbsence(r, c)
	s.judge(r, c)
	return r.finish()
}

// noteUnlisted names the volumes that have no row. Those of another driver are for a run in its namespace to judge. Nobody
// tags those without a claim, so no gate can vouch for them.
func (s *Storage) noteUnlisted(r *Report, others, unclaimed []string, c Criteria) {
	switch text := "the volumes whose status names the driver of another namespace: " + tags.SomeOf(others); {
	case len(others) == 0:
	case c.IsGate() && !cluster.MayShareTarget(s.Namespace):
		r.Problems = append(r.Problems, Problem{s.Namespace, "a gate cannot see " + text + "; delete their annotation " + tags.StatusAnnotation})
	default:
		r.Unverified = append(r.Unverified, "for namespace "+s.Namespace+", "+text)
	}
	switch text := "the tags of the volumes that are bound to no claim, which the driver leaves alone: " + tags.SomeOf(unclaimed); {
	case len(unclaimed) == 0:
	case len(c.Require) > 0:
		r.Problems = append(r.Problems, Problem{s.Namespace, "--require cannot see " + text + "; see driver audit, or leave them out with --selector"})
	default:
		r.Unverified = append(r.Unverified, text)
	}
}

// explainAbsence says why there may be no synced volume, and whether the edit can count as landed all the same.
func (s *Storage) explainAbsence(r *Report, c Criteria) {
	const off = "the operator's policy does not tag volumes"
	switch on := s.Policy.TagsVolumes(); {
	case s.PolicyHidden || s.Policy.Err() != nil:
	case s.Policy == nil:
		r.Problems = append(r.Problems, Problem{s.Namespace, "there is no Secret " + tags.PolicySecret + ", so the tags of volumes are left as they are"})
	case !on && len(c.Require) > 0:
		r.Problems = append(r.Problems, Problem{s.Namespace, off})
	case !on:
		r.idle = off
	// A selector that matches nothing may be mistyped.
	case !s.Selected:
		r.idle = "the cluster has no bound volume of the cloud's block storage"
	}
}

// addVolume takes nil rules for a volume that is not of a cloud's block storage.
func (r *Report) addVolume(row Volume, v fleet.Volume, rules *tags.Rules, c Criteria) {
	row.Verdict = judgeVolume(v, rules)
	switch {
	case row.State == Synced:
		r.seen, row.Unmet = true, c.checkVolume(v, rules)
	case row.State != LeftAlone:
		r.open++
	case rules != nil && c.IsGate():
		row.Unmet = []string{"its tags are unknown"}
	}
	r.open += len(row.Unmet)
	r.Volumes = append(r.Volumes, row)
}

func judgeVolume(v fleet.Volume, rules *tags.Rules) Verdict {
	status, current := v.Status()
	verdict := Verdict{State: Blocked, Reason: string(status.Reason), Message: status.Message}
	switch {
	case rules == nil:
		verdict = Verdict{LeftAlone, string(driver.NotOurs), cmp.Or(status.Message, "it is not an EBS volume, an Azure disk or a GCE persistent disk")}
	case status.Reason == "":
		verdict = Verdict{Pending, NotReported, "it has no status yet; if that lasts, see whether the sidecar runs and the policy tags volumes"}
	case !current:
		verdict = Verdict{Pending, Stale, "the last report is about other tags, and was " + verdict.Reason}
	case status.Reason == driver.Synced:
		verdict.State = Synced
	case status.Reason == driver.Pending:
		verdict.State = Pending
	case status.Reason == driver.NotOurs:
		verdict.State = LeftAlone
	}
	return verdict
}

// checkVolume goes by the ledger of a synced volume, which lists its tags even where the policy may not be read.
func (c Criteria) checkVolume(v fleet.Volume, rules *tags.Rules) (unmet []string) {
	if !c.IsGate() {
		return nil
	}
	owned, err := ledger.Parse(v.Ledger)
	if err != nil {
		return []string{fmt.Sprintf("its tags are unknown, because its owned-tags annotation cannot be read: %v", err)}
	}
	has := map[string]string{}
	for key, claim := range owned.Tags {
		for _, value := range claim.Values {
			if !value.Dropped {
				has[key] = value.Text
			}
		}
	}
	p := tags.NewVolumePlan(rules, v.Claim, tags.Operator{Policy: v.Scope.Policy, Namespace: v.Scope.Namespace})
	for _, requirement := range c.Require {
		unmet = union(unmet, requirement.CheckTags(p, tags.Volume, has))
	}
	unmet = append(unmet, c.checkFound(p, owned)...)
	for _, key := range c.Absent {
		why := checkAbsent(p, tags.Class{}, key)
		if _, _, ok := rules.Lookup(has, require.CloudKey(rules, key)); ok && why == "" {
			why = present(key, "the policy or the claim asks for it")
		}
		unmet = union(unmet, why)
	}
	return unmet
}
