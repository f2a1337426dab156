package cleanup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machineutils"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// deleteConditions is a strategic merge patch. It leaves the kubelet's conditions as they are at that moment, and takes
// the tags that a condition is about with it.
const deleteConditions = `{"metadata":{"annotations":{"` + tags.SyncedAnnotation + `":null}},` +
	`"status":{"conditions":[{"type":"` + string(condition.Type) + `","$patch":"delete"},{"type":"` + string(condition.SettingsType) + `","$patch":"delete"}]}}`

func (r *run) readNodes(ctx context.Context, selector labels.Selector) (nodes []*corev1.Node, err error) {
	err = cluster.Each(ctx, r.Target.Client, cluster.Nodes, "", selector, func(node *corev1.Node) {
		node.Status = corev1.NodeStatus{Conditions: node.Status.Conditions}
		nodes = append(nodes, node)
	})
	return nodes, err
}

// cleanNode takes the Node's Machine, if that is known. withMarker also removes the record of the initial taints.
func (r *run) cleanNode(ctx context.Context, node *corev1.Node, machine *v1alpha1.Machine, withMarker bool) error {
	err := untilCurrent(ctx, r.Target.Client, cluster.Nodes, node, func() error {
		change := Change{Kind: "Node", Name: node.Name, Labels: ownLabels(node, machine)}
		if withMarker {
			change.Annotations = present(node.Annotations, []string{nodetemplate.TaintsAppliedAnnotation})
		}
		return r.removeMetadata(ctx, r.Target.Client, cluster.Nodes, node, change)
	})
	change := Change{Kind: "Node", Name: node.Name, Annotations: present(node.Annotations, []string{tags.SyncedAnnotation})}
	if change.Conditions = ourConditions(node.Status.Conditions); len(change.Conditions)+len(change.Annotations) == 0 {
		return err
	}
	if failure := r.write(ctx, r.Target.Client, cluster.Nodes, node, change, types.StrategicMergePatchType, json.RawMessage(deleteConditions), "status"); failure != nil {
		return errors.Join(err, fmt.Errorf("remove the condition of Node %s: %w", node.Name, failure))
	}
	return err
}

// ownLabels returns the labels from the cloud that the driver put on a Node. A label that the pool sets has the same
// field manager, and is not ours.
func ownLabels(node *corev1.Node, machine *v1alpha1.Machine) []string {
	var applied v1alpha1.NodeTemplateSpec
	// Without the annotation, MCM has copied nothing.
	_ = json.Unmarshal([]byte(node.Annotations[machineutils.LastAppliedALTAnnotation]), &applied)
	templates := []v1alpha1.NodeTemplateSpec{applied}
	if machine != nil {
		templates = append(templates, machine.Spec.NodeTemplateSpec)
	}
	candidates, ofPool := slices.Clone(nodetemplate.BuiltInLabels), map[string]string{}
	for _, template := range templates {
		asked, _ := nodetemplate.NodeLabels(template.Annotations[nodetemplate.NodeLabelsAnnotation])
		candidates = append(candidates, asked...)
		maps.Copy(ofPool, template.Labels)
	}
	slices.Sort(candidates)
	return slices.DeleteFunc(present(node.Labels, slices.Compact(candidates)), func(key string) bool {
		_, inPool := ofPool[key]
		return inPool || !nodetemplate.SetByDriverAlone(node, key)
	})
}

func (r *run) cleanVolumes(ctx context.Context) error {
	if r.Target.Client == nil {
		return nil
	}
	if r.Selector != nil && !r.Selector.Empty() {
		r.Notes = append(r.Notes, "PersistentVolumes belong to no machine, so with a selector they are not cleaned.")
		return nil
	}
	ours := []string{tags.LedgerAnnotation, tags.StatusAnnotation}
	var marked []*metav1.PartialObjectMetadata
	others := sets.New[string]()
	err := cluster.Each(ctx, r.Target.Client, cluster.PersistentVolumes, "", nil, func(volume *metav1.PartialObjectMetadata) {
		volume.ManagedFields = nil
		// Another namespace's driver may be running, and needs its ledgers. A status with another UID is from a backup.
		status := condition.ParseVolumeStatus(volume.Annotations[tags.StatusAnnotation])
		if r.Control != nil && status.Reason != "" && status.UID == volume.UID && status.Namespace != r.Namespace {
			others.Insert(status.Namespace)
		} else if len(present(volume.Annotations, ours)) > 0 {
			marked = append(marked, volume)
		}
	})
	if err != nil {
		return err
	}
	if others.Len() > 0 {
		r.Notes = append(r.Notes, "PersistentVolumes were left as they are if the driver of one of these namespaces tagged them: "+tags.SomeOf(sets.List(others))+".")
	}
	for i, volume := range marked {
		r.progress("PersistentVolume", i, len(marked))
		failure := untilCurrent(ctx, r.Target.Client, cluster.PersistentVolumes, volume, func() error {
			change := Change{Kind: "PersistentVolume", Name: volume.Name, Annotations: present(volume.Annotations, ours)}
			return r.removeMetadata(ctx, r.Target.Client, cluster.PersistentVolumes, volume, change)
		})
		if err := r.recordFailure(ctx, failure); err != nil {
			return err
		}
	}
	return nil
}
