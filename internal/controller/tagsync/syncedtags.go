package tagsync

import (
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// syncedTagsPatch returns the annotations to send to a Node along with a condition, so that tags.SyncedAnnotation is about
// the same tags. A nil value removes it. differs says that it is worth a patch even if the Node has the condition.
func syncedTagsPatch(s *subject, node *corev1.Node, want corev1.NodeCondition) (annotations map[string]*string, differs bool) {
	have, text := node.Annotations[tags.SyncedAnnotation], s.Verdict.SyncedTags()
	_, ofPool := s.Input.machine.Spec.NodeTemplateSpec.Annotations[tags.SyncedAnnotation]
	switch {
	// MCM would put the pool's value back after each of our writes. The condition reports that entry as a mistake.
	case ofPool:
		return nil, false
	// Until the driver has answered, as after a restart, the annotation stays for as long as its condition does.
	case s.Verdict.Reason == "" && condition.Same(want, condition.Find(node.Status.Conditions)):
		return nil, false
	case text == "" || !fitsOn(node, text):
		return map[string]*string{tags.SyncedAnnotation: nil}, have != ""
	}
	return map[string]*string{tags.SyncedAnnotation: &text}, have != text
}

// fitsOn keeps the annotation from getting the patch refused, and the condition with it.
func fitsOn(node *corev1.Node, text string) bool {
	size := len(tags.SyncedAnnotation) + len(text)
	for key, value := range node.Annotations {
		if key != tags.SyncedAnnotation {
			size += len(key) + len(value)
		}
	}
	return len(text) <= tags.MaxSyncedBytes && size <= apivalidation.TotalAnnotationSizeLimitB
}
