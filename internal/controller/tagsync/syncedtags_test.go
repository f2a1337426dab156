package tagsync_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

func teamAsJSON(team string) string {
	return `{"vm":{"team":"` + team + `"}}`
}

func (f *fixture) wantSyncedTags(want string) {
	f.t.Helper()
	got, ok := fakecluster.Get[*corev1.Node](f.Cluster, "web-0").Annotations[tags.SyncedAnnotation]
	if got != want || ok != (want != "") {
		f.t.Errorf("the Node's tags are %q (present: %t), want %q", got, ok, want)
	}
}

func (f *fixture) annotateNode(key, value string) {
	fakecluster.Edit(f.Cluster, "web-0", func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, value) })
}

func TestTheNodesTagsComeWithItsConditionAtNoFurtherWrite(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start()
		advance(moment)
		f.wantSyncedTags(teamAsJSON("blue"))
		f.wantWrites(1, 1, 1)

		f.request("web-0", "red")
		advance(moment)
		f.wantSyncedTags(teamAsJSON("red"))
		f.wantWrites(1, 1, 1)

		f.driver.play(slowly)
		f.start()
		advance(sweep)
		f.wantSyncedTags(teamAsJSON("red"))
		f.wantWrites(0, 0, 0)
	})
}

func TestTheNodesTagsAreNeverAboutAnotherRequestThanItsCondition(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.play(slowly)
		f.request("web-0", "red")
		advance(9 * time.Second)
		f.wantSyncedTags(teamAsJSON("blue"))
		advance(time.Second)
		f.wantReason("web-0", driver.Pending)
		f.wantSyncedTags("")
		advance(time.Minute)
		f.wantSyncedTags(teamAsJSON("red"))

		// Another driver need not know the field.
		f.driver.answer(response{Reason: driver.Synced})
		f.request("web-0", "green")
		advance(moment)
		f.wantSyncedTags("")
	})
}

func TestTagsThatDoNotFitAreLeftOffTheNode(t *testing.T) {
	for name, c := range map[string]struct{ team, other int }{"too many": {8 << 10, 0}, "a full Node": {100, 256<<10 - 150}} {
		t.Run(name, func(t *testing.T) {
			converged(t, func(f *fixture) {
				f.annotateNode("other", strings.Repeat("x", c.other))
				f.request("web-0", strings.Repeat("x", c.team))
				advance(moment)
				f.wantReason("web-0", driver.Synced)
				f.wantSyncedTags("")
			})
		})
	}
}

func TestEditedTagsOnANodeArePutBackUnlessMCMOwnsThem(t *testing.T) {
	converged(t, func(f *fixture) {
		f.annotateNode(tags.SyncedAnnotation, "{}")
		advance(moment)
		f.wantSyncedTags(teamAsJSON("blue"))
		f.wantWrites(0, 1, 0)

		f.edit("web-0", func(m *v1alpha1.Machine) { m.Spec.NodeTemplateSpec.Annotations[tags.SyncedAnnotation] = "{}" })
		advance(time.Minute)
		f.Patches()
		f.annotateNode(tags.SyncedAnnotation, "{}")
		advance(sweep)
		f.wantWrites(0, 0, 0)
	})
}
