package fleet

import (
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// VolumeScope decides which PersistentVolumes one policy is about, and what it asks of them.
type VolumeScope struct {
	Namespace string
	// Policy is nil if its Secret is missing or may not be read.
	Policy *tags.Policy
	// The digests cover what the policy says about volumes. claimKeys matter only to a claim that asks for a tag, so
	// that a change of them does not rewrite the status of every volume.
	digest, digestWithClaimKeys string
}

// NewVolumeScope returns the scope of a namespace's policy.
func NewVolumeScope(namespace string, policy *tags.Policy) *VolumeScope {
	s := &VolumeScope{Namespace: namespace, Policy: policy}
	if policy != nil {
		spec := policy.Spec
		// fmt prints a map in key order.
		s.digest = digestOf(fmt.Sprintf("%q%q%q%q%t%v", spec.Enforced.Volume, spec.Defaults.Volume, spec.Ignored, spec.Variables, policy.TagsVolumes(), policy.ErrDigest()))
		s.digestWithClaimKeys = digestOf(fmt.Sprintf("%s%q", s.digest, spec.ClaimKeys))
	}
	return s
}

func digestOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:4])
}

// Volume is a PersistentVolume with all that its tags depend on.
type Volume struct {
	Object *corev1.PersistentVolume
	Claim  tags.VolumeClaim
	// Ledger is the ledger to send. It starts as the stored one.
	Ledger string
	// Digest changes with the claim's tags and with the policy, but not with a pause.
	Digest tags.Digest
	Scope  *VolumeScope
}

// IsAnnotated reports whether a PersistentVolume has a ledger or a status.
func IsAnnotated(pv *corev1.PersistentVolume) bool {
	return pv.Annotations[tags.LedgerAnnotation] != "" || pv.Annotations[tags.StatusAnnotation] != ""
}

// Volume returns a PersistentVolume's Volume, and whether it is in scope. claim is the one with the name in its
// claimRef, or nil. In scope are the bound volumes if the policy tags volumes, and those that were annotated
// earlier. Volumes that are being deleted are not, and neither are those of another namespace's sidecar.
func (s *VolumeScope) Volume(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) (v Volume, inScope bool) {
	v = Volume{Object: pv, Ledger: pv.Annotations[tags.LedgerAnnotation], Scope: s}
	bound, ref := isBound(pv, claim), pv.Spec.ClaimRef
	// The provisioner deletes such a volume before it marks the PersistentVolume as deleted.
	reclaimed := !bound && ref != nil && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
	switch on := s.Policy.TagsVolumes(); {
	case pv.DeletionTimestamp != nil || reclaimed, !IsAnnotated(pv) && (!bound || !on):
		return v, false
	case v.AnnotatedByOther() && (v.Ledger != "" || !on):
		return v, false
	case bound:
		v.Claim.Annotations = askedBy(claim)
	default:
		v.Claim.Annotations = lastAsked(v.Ledger)
	}
	if ref != nil {
		v.Claim.Namespace, v.Claim.Name = ref.Namespace, ref.Name
	}
	v.Digest = tags.Digest{Pool: digestOf(fmt.Sprintf("%q", v.Claim)), Class: s.digest}
	if len(v.Claim.Annotations) > 0 {
		v.Digest.Class = s.digestWithClaimKeys
	}
	return v, true
}

// Volumes returns those of a cluster's PersistentVolumes that are in scope.
func (s *VolumeScope) Volumes(pvs []corev1.PersistentVolume, claims []corev1.PersistentVolumeClaim) (volumes []Volume) {
	byKey := map[string]*corev1.PersistentVolumeClaim{}
	for i, claim := range claims {
		byKey[claim.Namespace+"/"+claim.Name] = &claims[i]
	}
	for i := range pvs {
		if v, ok := s.Volume(&pvs[i], byKey[ClaimKey(&pvs[i])]); ok {
			volumes = append(volumes, v)
		}
	}
	return volumes
}

// ClaimKey returns the namespace/name in a PersistentVolume's claimRef, or "".
func ClaimKey(pv *corev1.PersistentVolume) string {
	if ref := pv.Spec.ClaimRef; ref != nil {
		return ref.Namespace + "/" + ref.Name
	}
	return ""
}

// isBound needs each object to name the other. A later claim with the same name has no say in a released volume.
func isBound(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	ref := pv.Spec.ClaimRef
	return claim != nil && ref != nil && (ref.UID == "" || ref.UID == claim.UID) && claim.Spec.VolumeName == pv.Name
}

func askedBy(claim *corev1.PersistentVolumeClaim) (asked map[string]string) {
	for key, value := range claim.Annotations {
		if tags.ConcernsClaim(key) {
			asked = with(asked, key, value)
		}
	}
	return asked
}

// lastAsked returns what a claim that is gone had asked for. A retained volume still costs money, and those tags
// say whose it is. They pass the same checks as a claim's, so a forged ledger gains nothing.
func lastAsked(stored string) (asked map[string]string) {
	// The driver reports a ledger that cannot be read.
	owned, _ := ledger.Parse(stored)
	for key, claim := range owned.Tags {
		for _, value := range claim.Values {
			if value.By == tags.ByPool && !value.Dropped {
				asked = with(asked, tags.Volume.DomainPrefix()+key, value.Text)
			}
		}
	}
	return asked
}

// with makes the map on first use, since most claims ask for nothing.
func with(entries map[string]string, key, value string) map[string]string {
	if entries == nil {
		entries = map[string]string{}
	}
	entries[key] = value
	return entries
}

// Status returns the stored status, and whether it is about the present claim, policy and ledger. Without a policy
// in the scope, the policy is left out of that comparison.
func (v Volume) Status() (status condition.VolumeStatus, current bool) {
	status = condition.ParseVolumeStatus(v.Object.Annotations[tags.StatusAnnotation])
	want := v.NewStatus(status.Reason, status.Message, v.Object.Annotations[tags.LedgerAnnotation])
	if v.Scope.Policy == nil {
		want.Digest.Class = status.Digest.Class
	}
	resumed := status.Reason == driver.Paused && v.Scope.Policy != nil && !v.Scope.Policy.Paused()
	return status, status.Reason != "" && status == want && !resumed
}

// NewStatus returns the status to store together with a ledger.
func (v Volume) NewStatus(reason driver.Reason, message, stored string) condition.VolumeStatus {
	return condition.VolumeStatus{
		Reason: reason, Message: message, Namespace: v.Scope.Namespace, UID: v.Object.UID,
		Request: condition.Request{Digest: v.Digest, Revision: ledger.RevisionOf(stored)},
	}
}

// AnnotatedByOther reports whether the sidecar of another namespace wrote the status of this very object.
func (v Volume) AnnotatedByOther() bool {
	status := condition.ParseVolumeStatus(v.Object.Annotations[tags.StatusAnnotation])
	return status.Reason != "" && status.UID == v.Object.UID && status.Namespace != v.Scope.Namespace
}
