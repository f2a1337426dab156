package plan

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machineutils"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// MaxNodeBytes is how much of a Node's annotations a pool may take. The rest is left for the kubelet, CSI and
// CNI. The admission policy has the same limit.
const MaxNodeBytes = apivalidation.TotalAnnotationSizeLimitB - 16<<10

// textMap holds labels or annotations as written, which may not all be text.
type textMap map[string]json.RawMessage

// read returns the values that are text, and a problem for each other one.
func (m textMap) read(at place) (values map[string]string, problems []Problem) {
	values = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(m)) {
		var why string
		switch raw := m[key]; raw[0] {
		case '"':
			var value string
			_ = json.Unmarshal(raw, &value)
			values[key] = value
			continue
		case 'n':
			why = `it has no value; write one, or ""`
		case '{', '[':
			why = "the value is a map or list and must be text; put it in single quotes"
		case 't', 'f':
			why = fmt.Sprintf("the value is read as the boolean %s and must be text; put it in quotes", raw)
		default:
			why = fmt.Sprintf("the value is read as the number %s and must be text; put it in quotes", raw)
		}
		problems = append(problems, Problem{code: notText, place: at.key(key), subject: string(m[key]), why: why})
	}
	return values, problems
}

// template is what a pool asks of its Nodes.
type template struct {
	// place is the parent of labels and annotations.
	place               place
	labels, annotations map[string]string
	taints              []corev1.Taint
}

func readTemplate(at place, labels, annotations textMap, taints []corev1.Taint) (template, []Problem) {
	t := template{place: at, taints: taints}
	var badLabels, badAnnotations []Problem
	t.labels, badLabels = labels.read(at.field("labels"))
	t.annotations, badAnnotations = annotations.read(at.field("annotations"))
	return t, append(badLabels, badAnnotations...)
}

// check adds what holds for a Shoot's worker and a nodeTemplate alike.
func (t template) check(pool *Pool, request tags.Request) {
	if size := t.nodeBytes(); size > MaxNodeBytes {
		why := fmt.Sprintf("with the copy that MCM keeps, it takes %d bytes of each Node's annotations, "+
			"and above %d MCM's sync of labels and taints can stop; shorten the annotations", size, MaxNodeBytes)
		pool.Problems = append(pool.Problems, Problem{code: templateTooLarge, place: t.place, why: why})
	}
	refuseItems := func(annotation string, ignored []nodetemplate.Problem) {
		for _, item := range ignored {
			pool.Problems = append(pool.Problems, Problem{code: badListItem, place: t.place.field("annotations").key(annotation), subject: item.Entry, why: item.Message})
		}
	}
	_, ignored := nodetemplate.InitialTaints(t.annotations[tags.InitialTaintsAnnotation], t.taints)
	refuseItems(tags.InitialTaintsAnnotation, ignored)
	_, ignored = nodetemplate.NodeLabels(t.annotations[tags.NodeLabelsAnnotation])
	refuseItems(tags.NodeLabelsAnnotation, ignored)
	if slices.ContainsFunc(t.taints, func(taint corev1.Taint) bool { return taint.Key == nodetemplate.StartupTaint }) {
		why := "the taint " + nodetemplate.StartupTaint + " would never be removed, because the pool lists it; register the Node with it instead"
		pool.Problems = append(pool.Problems, Problem{code: startupTaintInPool, why: why})
	}
	if request.Paused {
		pool.Notes = append(pool.Notes, "tag-sync is paused, so only new VMs get these tags")
	}
}

// nodeBytes counts the annotations themselves, and MCM's last-applied annotation, which repeats the template.
func (t template) nodeBytes() int {
	var applied v1alpha1.NodeTemplateSpec
	applied.Labels, applied.Annotations, applied.Spec.Taints = t.labels, t.annotations, t.taints
	text, _ := json.Marshal(applied)
	size := len(machineutils.LastAppliedALTAnnotation) + len(text)
	for key, value := range t.annotations {
		size += len(key) + len(value)
	}
	return size
}
