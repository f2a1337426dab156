package condition_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var subject = condition.Request{Digest: tags.Digest{Pool: "0123abcd", Class: "4567ef89"}, Revision: 3}

func TestEachReasonHasItsStatus(t *testing.T) {
	statuses := map[string]corev1.ConditionStatus{
		"Synced": "True", "Pending": "Unknown", "InvalidTag": "False", "TagLimitExceeded": "False", "PermissionDenied": "False",
		"PolicyDenied": "False", "VMNotFound": "False", "Contended": "False", "Paused": "False", "CloudError": "False",
		"IdentityChanged": "False", "PolicyInvalid": "False", "TagRequired": "False",
	}
	for _, reason := range append([]driver.Reason{driver.Synced}, driver.Troubles...) {
		want := corev1.NodeCondition{Type: "VMTagsSynced", Status: statuses[string(reason)], Reason: string(reason), Message: "text (revision 3) (tags 0123abcd-4567ef89)"}
		if got := condition.New(reason, "text", subject); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		delete(statuses, string(reason))
	}
	if len(statuses) > 0 {
		t.Errorf("not among the reasons: %v", statuses)
	}
}

func TestALongMessageIsCutAndKeepsItsSubject(t *testing.T) {
	got := condition.New(driver.InvalidTag, strings.Repeat("é", 5000), subject).Message
	if got != strings.Repeat("é", 2000)+"… "+subject.String() {
		t.Errorf("got %q", got)
	}
}

func TestFindAndSame(t *testing.T) {
	ours, ready := condition.New(driver.Paused, "text", subject), corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}
	stored := ours
	stored.LastHeartbeatTime, stored.LastTransitionTime = metav1.Now(), metav1.Now()
	if !condition.Same(condition.Find([]corev1.NodeCondition{ready, stored}), ours) {
		t.Error("the stored condition is not recognised")
	}
	for _, other := range []corev1.NodeCondition{
		condition.Find([]corev1.NodeCondition{ready}),
		condition.New(driver.Contended, "text", subject),
		condition.New(driver.Paused, "other", subject),
		condition.New(driver.Paused, "text", condition.Request{Digest: subject.Digest}),
	} {
		if condition.Same(other, ours) {
			t.Errorf("%+v counts as the same", other)
		}
	}
}

func TestAMessageGivesBackItsSubjectAndText(t *testing.T) {
	for _, want := range []condition.Request{subject, {Digest: subject.Digest}} {
		for _, text := range []string{"", "2 tags", "(revision 9) (tags 00000000-00000000)"} {
			c := condition.New(driver.CloudError, text, want)
			if got := condition.RequestOf(c); got != want {
				t.Errorf("%q is about %v, want %v", c.Message, got, want)
			}
			if got := condition.Text(c); got != text {
				t.Errorf("%q has the text %q", c.Message, got)
			}
		}
	}
}

func TestCharactersThatATerminalWouldActOnAreEscaped(t *testing.T) {
	if got := condition.Text(condition.New(driver.CloudError, "a\u202eb\x1b[2J\n", subject)); got != `a\u202eb\x1b[2J\n` {
		t.Errorf("got %q", got)
	}
}
