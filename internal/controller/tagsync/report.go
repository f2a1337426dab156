package tagsync

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
)

// True-to-True updates are delayed while MCM is still copying an edit to the Machines: their two writes per machine
// would take the API server's time from the edit itself. Meanwhile the digest shows the condition to be stale.
const editQuietPeriod, longestReportDelay = time.Second, time.Minute

// restoreAfter is how long to wait before restoring a Machine's condition that MCM has overwritten with the Node's
// conditions, while the Node cannot carry ours. MCM checks again a few seconds after each of its writes, so a quicker
// restore would cause an endless loop of writes.
const restoreAfter = 30 * time.Second

// reported is what has been said about a machine.
type reported struct {
	// condition is the last one that we put on the Machine, and lostAt is when it was first seen to be gone.
	condition corev1.NodeCondition
	lostAt    time.Time
	// listedIn is the setting that was last seen to list our condition among the unhealthy ones.
	listedIn string
}

type conditionsPatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata,omitzero"`
	Status struct {
		Conditions []corev1.NodeCondition `json:"conditions"`
	} `json:"status"`
}

// StatusPatch writes the condition to a machine's Node and to the Machine. The Node goes first, because MCM overwrites the
// Machine's conditions with the Node's whenever a type or status differs.
func (j job) StatusPatch(s *subject, now time.Time) (patch *engine.Patch, again time.Duration) {
	machine, stored := s.Input.machine, storedCondition(s)
	node, carries := j.nodeOf(machine)
	var onNode corev1.NodeCondition
	var carrier types.UID
	if carries {
		onNode, carrier = condition.Find(node.Status.Conditions), node.UID
	}
	want, again := j.wanted(s, onNode, now)
	if want.Reason == "" {
		return nil, again
	}
	var annotations map[string]*string
	toNode, toMachine := false, !condition.Same(want, stored)
	if carries {
		annotations, toNode = syncedTagsPatch(s, node, want)
		toNode = toNode || !condition.Same(want, onNode)
	}
	if toMachine && node != nil && !carries {
		toMachine, again = s.Input.reported.restores(want, stored, now)
	}
	if !toNode && !toMachine {
		return nil, again
	}
	send := func(ctx context.Context) (metav1.Object, error) {
		var nodeErr error
		if toNode {
			nodeErr = j.patchNode(ctx, node, want, annotations)
		}
		// A Node that refuses the patch must not keep an outdated condition on the Machine.
		if !toMachine || nodeErr != nil && !j.restoresDespiteNode(s, want, stored) {
			return nil, nodeErr
		}
		switch err := j.patchMachine(ctx, s, machine, want); {
		case err == nil:
			return nil, nodeErr
		case toNode && nodeErr == nil && apierrors.IsConflict(err):
			// The Node's write has to count, in case it is one of many. The event for the conflicting write leads here again.
			return nil, nil
		default:
			// The Machine's error decides about the retry, since a deleted Node's would cause none.
			return nil, err
		}
	}
	return &engine.Patch{Target: string(carrier), Send: send}, 0
}

// nodeOf returns a Machine's Node, if any, and whether the condition may be put on it. That has to wait until the Node
// has a Ready condition, because MCM counts a Node that has only other conditions as healthy.
func (c *Controller) nodeOf(machine *v1alpha1.Machine) (node *corev1.Node, carries bool) {
	if c.nodes != nil {
		node = c.nodes.Of(machine)
	}
	return node, node != nil && c.Machines.Owns(machine, node) &&
		slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
}

// wanted returns the condition that a machine should have now. If that is the zero condition, again is how soon to check
// again.
func (c *Controller) wanted(s *subject, onNode corev1.NodeCondition, now time.Time) (want corev1.NodeCondition, again time.Duration) {
	want, again = c.keepHealthy(s, onNode, now)
	stored := storedCondition(s)
	if want.Status == corev1.ConditionTrue && stored.Status == corev1.ConditionTrue && want.Message != stored.Message &&
		now.Sub(c.engine.LastEdit()) < editQuietPeriod && now.Sub(s.Verdict.WaitingSince) < longestReportDelay {
		again = editQuietPeriod
	}
	if again > 0 {
		return corev1.NodeCondition{}, again
	}
	want.LastHeartbeatTime, want.LastTransitionTime = metav1.NewTime(now), metav1.NewTime(now)
	if stored.Status == want.Status {
		want.LastTransitionTime = stored.LastTransitionTime
	}
	return want, 0
}

// restores reports whether to write the condition to a Machine whose Node does not have it, and if not, how soon to ask
// again. MCM keeps copying the Node's conditions over ours. If ours is then simply missing it is not restored at all,
// since that misleads nobody.
func (r *reported) restores(want, stored corev1.NodeCondition, now time.Time) (write bool, again time.Duration) {
	if !condition.Same(want, r.condition) {
		return true, 0
	}
	if stored.Type == "" {
		return false, 0
	}
	if r.lostAt.IsZero() {
		r.lostAt = now
	}
	left := max(0, restoreAfter-now.Sub(r.lostAt))
	return left == 0, left
}

// restoresDespiteNode is restores for a Node that has just refused the condition.
func (c *Controller) restoresDespiteNode(s *subject, want, stored corev1.NodeCondition) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	write, again := s.Input.reported.restores(want, stored, time.Now())
	if again > 0 {
		c.engine.ReportAfter(s, again)
	}
	return write
}

// patchNode sends only our condition, which a strategic merge leaves beside the kubelet's current ones. A Node's status
// endpoint also takes annotations.
func (c *Controller) patchNode(ctx context.Context, node *corev1.Node, want corev1.NodeCondition, annotations map[string]*string) error {
	var patch conditionsPatch
	patch.Metadata.Annotations, patch.Status.Conditions = annotations, []corev1.NodeCondition{want}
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
func (c *Controller) patchMachine(ctx context.Context, s *subject, machine *v1alpha1.Machine, want corev1.NodeCondition) error {
	var patch conditionsPatch
	patch.Metadata.ResourceVersion = machine.ResourceVersion
	patch.Status.Conditions = append(slices.DeleteFunc(slices.Clone(machine.Status.Conditions),
		func(c corev1.NodeCondition) bool { return c.Type == condition.Type }), want)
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
	s.Input.reported.condition, s.Input.reported.lostAt = want, time.Time{}
	return nil
}
