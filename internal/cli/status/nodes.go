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
	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// none stands for a missing name, such as the pool of a Node outside Gardener.
	none = "<none>"

	unseenPolicy = "whether the operator's policy is paused or has an edit on its way"
	unseenDriver = "whether a driver is keeping the reports up to date"
)

// JudgeNodes is Fleet.Judge for a target cluster. MCM's last-applied annotation gives the pool's part of the
// digest, and nothing gives the rest. Nodes that are not MCM's are left out.
func JudgeNodes(nodes []corev1.Node, c Criteria) *Report {
	r := newReport(FromNodes)
	pools, digests := map[string]*Pool{}, map[string]string{}
	for i := range nodes {
		node := &nodes[i]
		if !managed(node) || leaving(node) {
			continue
		}
		name := cmp.Or(node.Labels[tags.PoolLabel], none)
		if pools[name] == nil {
			pools[name] = &Pool{Name: name}
		}
		pool := pools[name]

		// MCM writes no annotation while the template is empty.
		var applied v1alpha1.NodeTemplateSpec
		err := json.Unmarshal([]byte(cmp.Or(node.Annotations[machineutils.LastAppliedALTAnnotation], "{}")), &applied)
		request, reported := tags.Read(applied.Labels, applied.Annotations), condition.Find(node.Status.Conditions)
		digest := request.Digest()
		verdict := fromCondition(reported, tags.DigestIn(reported.Message).Pool == digest)
		if err != nil {
			verdict = Verdict{Pending, Stale, "the annotation " + machineutils.LastAppliedALTAnnotation + " cannot be read: " + err.Error()}
		}
		pool.count(verdict.State)
		r.Machines = append(r.Machines, Machine{Name: node.Name, Pool: name, Verdict: verdict})

		if other, seen := digests[name]; seen && other != digest && name != none && !c.IgnoreHeldBack {
			pool.Awaiting = []string{"its Nodes ask for different tags, so an edit is under way or some are held back"}
		}
		digests[name] = digest
		if c.IsGate() {
			rules := c.rulesOf(node)
			pool.unmet(c.checkNode(rules, request, applied.Labels)...)
			for _, key := range c.Absent {
				if source := hiddenSource(rules, applied.Labels, reported, key); source != "" {
					r.Unverifiable = true
					pool.unmet("Nodes cannot show whether " + source + " sets the tag " + tags.Quote(key) +
						"; use the kubeconfig of the cluster that has the Machines, or --absent-from-pool for a tag that the pool had asked for")
				}
			}
		}
	}
	for _, pool := range pools {
		r.addPool(*pool, c)
	}
	r.Unverified = []string{
		"an edit that has not reached the Nodes yet; name its tag with --require or --absent-from-pool to wait for it",
		"which tags come from the MachineClass and whether they are current, among them those made from plain worker labels",
		"which tags come from the operator's policy, and " + unseenPolicy,
		unseenDriver,
		"machines that have no Node yet, and which machines MCM holds back",
	}
	return r.finish()
}

// hiddenSource names what could give a Node's VM a tag with this key without the Node showing it, or returns "".
func hiddenSource(rules *tags.Rules, labels map[string]string, reported corev1.NodeCondition, key string) string {
	switch {
	// Until the first report, the Node is pending, and MCM may not have copied the pool's labels to it.
	case reported.Type == "":
		return ""
	case tags.DigestIn(reported.Message).Policy != "":
		return "the operator's policy or a providerConfig"
	// The tags of a class that Gardener has written are the pool's labels, and those that identify the cluster.
	case labels[tags.PoolLabel] == "", strings.EqualFold(key, "name"), rules.ReservedKey != nil && rules.ReservedKey(require.CloudKey(rules, key)):
		return "the MachineClass"
	}
	return ""
}

// checkNode is checkPlan without the class, through which Gardener makes a tag of each plain label.
func (c Criteria) checkNode(rules *tags.Rules, request tags.Request, labels map[string]string) (unmet []string) {
	p := tags.NewPlan(rules, request, tags.Class{}, tags.Operator{})
	for _, requirement := range c.Require {
		why := requirement.CheckPlan(p)
		if why != "" && isPlainLabel(rules, labels, requirement.Key) {
			why = "the required tag " + tags.Quote(requirement.String()) + " cannot be verified from Nodes, as a plain label becomes a tag through the MachineClass"
		}
		unmet = append(unmet, why)
	}
	unmet = append(unmet, checkPoolDropped(slices.Concat(c.Absent, c.AbsentFromPool), rules, request, labels)...)
	if request.Paused {
		unmet = append(unmet, pausedPool)
	}
	return unmet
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
