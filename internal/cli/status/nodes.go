package status

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machineutils"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// none stands for a missing name, such as the pool of a Node outside Gardener.
const none = "<none>"

// JudgeNodes is Fleet.Judge for a target cluster. MCM's last-applied annotation shows whether a condition is about the
// pool's present entries, and the driver's annotation has the tags. Nodes that are not MCM's are only named.
func JudgeNodes(nodes []corev1.Node, c Criteria) *Report {
	r := newReport(FromNodes)
	pools, firsts := map[string]*Pool{}, map[string]node{}
	var unmanaged []string
	for i := range nodes {
		if !managed(&nodes[i]) {
			unmanaged = append(unmanaged, nodes[i].Name)
			continue
		}
		if leaving(&nodes[i]) {
			continue
		}
		n := c.readNode(&nodes[i])
		if pools[n.Pool] == nil {
			pools[n.Pool], firsts[n.Pool] = &Pool{Name: n.Pool}, n
		}
		pool := pools[n.Pool]
		pool.add(n.Machine)
		r.Machines = append(r.Machines, n.Machine)
		for t := range topics {
			if n.digests[t] != firsts[n.Pool].digests[t] && n.Pool != none && !c.IgnoreHeldBack {
				pool.Awaiting = union(pool.Awaiting, "its Nodes ask for different "+t.String()+", so an edit is under way or some are held back")
			}
		}
		if c.IsGate() {
			unmet, unverifiable := c.checkNode(n)
			pool.unmet(slices.Concat(unverifiable, unmet)...)
			r.Unverifiable = r.Unverifiable || len(unverifiable) > 0
		}
	}
	for _, pool := range pools {
		r.addPool(*pool, c)
	}
	r.Unverified = c.unseenFromNodes(unmanaged)
	return r.finish()
}

func (c Criteria) unseenFromNodes(unmanaged []string) (unseen []string) {
	if !c.IsGate() {
		unseen = append(unseen, "an edit that has not reached the Nodes yet; name its tag with --require or --absent to wait for it")
	}
	if len(c.Absent) > 0 {
		unseen = append(unseen, "a tag that stays because the operator's policy ignores its key")
	}
	unseen = append(unseen, "whether the driver is still running and not paused by the operator", "machines that have no Node")
	if len(unmanaged) > 0 {
		unseen = append(unseen, "the tags of the Nodes that MCM does not manage: "+tags.SomeOf(unmanaged))
	}
	return unseen
}

// node is what a Node shows of its machine.
type node struct {
	Machine
	reported corev1.NodeCondition
	// labels and request are the pool's. plan is made of them alone, without the class and the policy.
	labels  map[string]string
	request tags.Request
	plan    *tags.Plan
	// digests are those of the pool's entries.
	digests [topics]string
}

func (c Criteria) readNode(object *corev1.Node) node {
	// MCM writes no annotation while the template is empty.
	var applied v1alpha1.NodeTemplateSpec
	err := json.Unmarshal([]byte(cmp.Or(object.Annotations[machineutils.LastAppliedALTAnnotation], "{}")), &applied)
	n := node{
		Machine:  Machine{Name: object.Name, Pool: cmp.Or(object.Labels[tags.PoolLabel], none)},
		reported: condition.Find(object.Status.Conditions), labels: applied.Labels, request: tags.Read(applied.Labels, applied.Annotations),
	}
	n.plan = tags.NewPlan(c.rulesOf(object), n.request, tags.Class{}, tags.Operator{})
	n.digests = [topics]string{n.request.Digest(), settings.PoolDigest(applied.Labels, applied.Annotations)}
	verdict := func(t topic) Verdict {
		if err != nil {
			return Verdict{Pending, Stale, "the annotation " + machineutils.LastAppliedALTAnnotation + " cannot be read: " + err.Error()}
		}
		reported := condition.OfType(t.conditionType(), object.Status.Conditions)
		return fromCondition(t, reported, condition.RequestOf(reported).Digest.Pool == n.digests[t])
	}
	if n.Verdict = verdict(aboutTags); hasSettings(settings.Read(n.plan.Rules.Provider, applied.Labels, applied.Annotations, nil), object.Status.Conditions) {
		n.Settings = new(verdict(aboutSettings))
	}
	if synced := tags.ParseSynced(object.Annotations[tags.SyncedAnnotation]); n.State == Synced && hasAll(synced, n.plan) {
		n.Tags = synced
	}
	return n
}

// hasAll reports whether a synced machine's tags include its pool's, as they must unless the annotation is out of date.
func hasAll(synced tags.Synced, p *tags.Plan) bool {
	for _, r := range gated(synced) {
		for key, value := range p.Tags(r.Kind, nil) {
			if _, have, ok := p.Rules.Lookup(r.Tags, key); !ok || have != value {
				return false
			}
		}
	}
	return true
}

// gated returns the resources that --require is about.
func gated(synced tags.Synced) []tags.Tagged {
	return slices.Concat(synced.Resources(tags.Instance), synced.Resources(tags.Disk))
}

func managed(node *corev1.Node) bool {
	return node.Annotations[machineutils.LastAppliedALTAnnotation] != "" || node.Labels[machineutils.MachineLabelKey] != "" ||
		node.Labels[tags.PoolLabel] != "" || condition.Find(node.Status.Conditions).Type != ""
}

func leaving(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == machineutils.NodeTerminationCondition && c.Status == corev1.ConditionTrue
	})
}

// rulesOf takes the cloud from the providerID. Without one, tags are compared as they were requested.
func (c Criteria) rulesOf(node *corev1.Node) *tags.Rules {
	scheme, _, _ := strings.Cut(node.Spec.ProviderID, "://")
	if scheme == "gce" {
		scheme = "gcp"
	}
	return cmp.Or(c.Clouds.Find(scheme), &tags.Rules{MaxKey: math.MaxInt, MaxValue: math.MaxInt})
}
