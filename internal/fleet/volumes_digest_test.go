package fleet

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

func TestAVolumesDigestIsAsStoredAndHasNoWordsOfAnError(t *testing.T) {
	digest := func(policy *tags.Policy) string {
		pv := &corev1.PersistentVolume{}
		pv.Annotations = map[string]string{tags.StatusAnnotation: "x"}
		volume, _ := NewVolumeScope("ns", policy).Volume(pv, nil)
		return volume.Digest.String()
	}
	const stored = "(tags 2656636f-9c872ad4)"
	if got := digest(policyfile.Read("enforced: {volume: {cost: '1'}}\nignored: ['corp:*']\nvariables: {site: x}")); got != stored {
		t.Errorf("got %s, and volumes have %s", got, stored)
	}
	if digest(tags.UnreadablePolicy("a: 1", errors.New("unknown"))) != digest(tags.UnreadablePolicy("a: 1", errors.New("not known"))) {
		t.Error("the digest depends on the error's words")
	}
}
