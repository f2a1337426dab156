package tagsync

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

type conditionsPatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata,omitzero"`
	Status struct {
		Conditions []conditionPatch `json:"conditions"`
	} `json:"status"`
}

type conditionPatch struct {
	corev1.NodeCondition
	// Directive is "delete" for a condition that a strategic merge is to remove.
	Directive string `json:"$patch,omitempty"`
}

// patchNode sends only our conditions, which a strategic merge leaves beside the kubelet's current ones. A Node's status
// endpoint also takes annotations.
func (c *Controller) patchNode(ctx context.Context, node *corev1.Node, updates []update, annotations map[string]*string) error {
	var patch conditionsPatch
	patch.Metadata.Annotations = annotations
	for _, u := range updates {
		one := conditionPatch{NodeCondition: u.want}
		if u.subject == nil {
			one.Directive = "delete"
		}
		patch.Status.Conditions = append(patch.Status.Conditions, one)
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	patched, err := c.NodeClient.PatchStatus(ctx, node.Name, body)
	if err != nil {
		return fmt.Errorf("patch Node %s: %w", node.Name, err)
	}
	c.nodes.Wrote(patched)
	return nil
}

// patchMachine replaces the whole list of conditions, because Machines do not support strategic merge patches. So the
// patch carries the resourceVersion.
func (c *Controller) patchMachine(ctx context.Context, machine *v1alpha1.Machine, updates []update) error {
	var patch conditionsPatch
	patch.Metadata.ResourceVersion = machine.ResourceVersion
	for _, other := range machine.Status.Conditions {
		if !slices.ContainsFunc(updates, func(u update) bool { return u.want.Type == other.Type }) {
			patch.Status.Conditions = append(patch.Status.Conditions, conditionPatch{NodeCondition: other})
		}
	}
	written := slices.DeleteFunc(updates, func(u update) bool { return u.subject == nil })
	for _, u := range written {
		patch.Status.Conditions = append(patch.Status.Conditions, conditionPatch{NodeCondition: u.want})
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	patched, err := c.StatusClient.Patch(ctx, machine.Name, types.MergePatchType, body, metav1.PatchOptions{}, "status")
	if err != nil {
		return fmt.Errorf("patch the Machine: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Machines.Wrote(patched)
	for _, u := range written {
		u.subject.Input.reported.condition, u.subject.Input.reported.lostAt = u.want, time.Time{}
	}
	return nil
}
