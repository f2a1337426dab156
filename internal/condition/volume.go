package condition

import (
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// VolumeStatus is a PersistentVolume's tags.StatusAnnotation, which takes the place of a condition:
//
//	Synced: 2 tags on volume vol-0a1 (namespace shoot--a--b, uid 5e0c…) (revision 3) (tags 1f2e3d4c-5b6a7988)
type VolumeStatus struct {
	Reason  driver.Reason
	Message string
	// Namespace is that of the policy, since the sidecars of several namespaces can serve one cluster. UID is the
	// PersistentVolume's, since a restore from a backup copies annotations.
	Namespace string
	UID       types.UID
	// The first half of the Request's digest stands for the claim, and the second for the policy.
	Request
}

var volumeStatusPattern = regexp.MustCompile(`^([A-Za-z]+): (.*) \(namespace ([^ ]*), uid ([^ ]*)\)$`)

// String returns the annotation. Its message is bounded and safe to print.
func (s VolumeStatus) String() string {
	return fmt.Sprintf("%s: %s (namespace %s, uid %s) %s", s.Reason, Text(New(s.Reason, s.Message, s.Request)), s.Namespace, s.UID, s.Request)
}

// ParseVolumeStatus reads the annotation. It returns the zero status for any text that String would not return.
// Whoever may edit the PersistentVolume can choose the text, so pass it through tags.Printable before printing it.
func ParseVolumeStatus(annotation string) VolumeStatus {
	c := corev1.NodeCondition{Message: annotation}
	match := volumeStatusPattern.FindStringSubmatch(Text(c))
	if match == nil {
		return VolumeStatus{}
	}
	return VolumeStatus{Reason: driver.Reason(match[1]), Message: match[2], Namespace: match[3], UID: types.UID(match[4]), Request: RequestOf(c)}
}
