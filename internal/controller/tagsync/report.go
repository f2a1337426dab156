package tagsync

import (
	"context"
	"slices"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	onTrial
}

// update is a change of one of a machine's conditions. One that removes it has no subject, and only the type of want.
type update struct {
	subject           *subject
	want, stored      corev1.NodeCondition
	toNode, toMachine bool
}

// StatusPatch writes both conditions to a machine's Node and to the Machine. The Node goes first, because MCM overwrites the
// Machine's conditions with the Node's whenever a type or status differs.
func (j job) StatusPatch(s *subject, now time.Time) (patch *engine.Patch, again time.Duration) {
	machine := s.Input.machine
	node, carries := j.nodeOf(machine)
	ofTags, again := j.updateOf(s, node, carries, now)
	ofSettings, settingsAgain := j.settingsUpdate(machine, node, carries, now)
	if again == 0 || 0 < settingsAgain && settingsAgain < again {
		again = settingsAgain
	}
	patch = &engine.Patch{}
	var annotations map[string]*string
	if carries {
		patch.Target = string(node.UID)
	}
	if carries && ofTags.want.Reason != "" {
		var differs bool
		annotations, differs = syncedTagsPatch(s, node, ofTags.want)
		ofTags.toNode = ofTags.toNode || differs
	}
	updates := slices.DeleteFunc([]update{ofTags, ofSettings}, func(u update) bool { return !u.toNode && !u.toMachine })
	if len(updates) == 0 {
		return nil, again
	}
	patch.News = ofSettings.want.Reason + condition.Text(ofSettings.want)
	patch.Send = func(ctx context.Context) (metav1.Object, error) {
		return nil, j.send(ctx, s, machine, node, updates, annotations)
	}
	return patch, again
}

// updateOf returns what to write for a subject of either engine. If again is not zero, it is how soon to check again.
func (c *Controller) updateOf(s *subject, node *corev1.Node, carries bool, now time.Time) (u update, again time.Duration) {
	var onNode corev1.NodeCondition
	if carries {
		onNode = condition.OfType(request(s).Type(), node.Status.Conditions)
	}
	u = update{subject: s, stored: storedCondition(s)}
	if u.want, again = c.wanted(s, onNode, now); u.want.Reason == "" {
		return u, again
	}
	u.toNode, u.toMachine = carries && !condition.Same(u.want, onNode), !condition.Same(u.want, u.stored)
	if u.toMachine && node != nil && !carries {
		u.toMachine, again = s.Input.reported.restores(u.want, u.stored, now)
	}
	return u, again
}

// settingsUpdate is updateOf for settings. A machine that asks for none loses their condition.
func (c *Controller) settingsUpdate(machine *v1alpha1.Machine, node *corev1.Node, carries bool, now time.Time) (update, time.Duration) {
	if s := c.settings.Current(machine.Name); s != nil {
		return c.updateOf(s, node, carries, now)
	}
	return update{
		want:   corev1.NodeCondition{Type: condition.SettingsType},
		toNode: carries && hasSettingsCondition(node.Status.Conditions), toMachine: hasSettingsCondition(machine.Status.Conditions),
	}, 0
}

func (c *Controller) send(ctx context.Context, s *subject, machine *v1alpha1.Machine, node *corev1.Node, updates []update, annotations map[string]*string) error {
	var nodeErr error
	toNode := slices.DeleteFunc(slices.Clone(updates), func(u update) bool { return !u.toNode })
	if len(toNode) > 0 {
		nodeErr = c.patchNode(ctx, node, toNode, annotations)
	}
	// A Node that refuses the patch must not keep an outdated condition on the Machine.
	toMachine := slices.DeleteFunc(slices.Clone(updates), func(u update) bool { return !u.toMachine || nodeErr != nil && !c.restoresDespiteNode(s, u) })
	if len(toMachine) == 0 {
		return nodeErr
	}
	switch err := c.patchMachine(ctx, machine, toMachine); {
	case err == nil:
		return nodeErr
	case len(toNode) > 0 && nodeErr == nil && apierrors.IsConflict(err):
		// The Node's write has to count, in case it is one of many. The event for the conflicting write leads here again.
		return nil
	default:
		// The Machine's error decides about the retry, since a deleted Node's would cause none.
		return err
	}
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
		now.Sub(c.engineOf(s).LastEdit()) < editQuietPeriod && now.Sub(s.Verdict.WaitingSince) < longestReportDelay {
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

// restoresDespiteNode is restores for a Node that has just refused the update. s is the machine's subject for tags.
func (c *Controller) restoresDespiteNode(s *subject, u update) bool {
	if u.subject == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	write, again := u.subject.Input.reported.restores(u.want, u.stored, time.Now())
	if again > 0 {
		c.engine.ReportAfter(s, again)
	}
	return write
}
