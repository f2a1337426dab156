package status

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// Fleet is MCM's objects in one namespace of a control cluster.
type Fleet struct {
	Control
	// Machines are those that Selector matches. The other lists are complete.
	Machines    []v1alpha1.Machine
	Selector    labels.Selector
	Sets        []v1alpha1.MachineSet
	Deployments []v1alpha1.MachineDeployment
	Classes     []v1alpha1.MachineClass
}

// Judge compares each Machine's condition with what its pool and the policy ask for now. It goes by the
// MachineDeployment, not the Machine, so an edit counts from the moment that it is stored.
func (f *Fleet) Judge(c Criteria) *Report {
	r, family := newReport(FromMachines), newFamily(f)
	r.where = " in namespace " + f.Namespace
	family.noteOtherClouds(r, c)
	for i := range f.Machines {
		machine := &f.Machines[i]
		if machine.DeletionTimestamp != nil || machine.Status.CurrentStatus.Phase == v1alpha1.MachineTerminating {
			continue
		}
		if from := family.lineageOf(machine); !family.leavesOut(from.origin, c) {
			row := family.row(machine, from)
			from.add(row)
			r.Machines = append(r.Machines, row)
			if row.State != HeldBack {
				from.members = append(from.members, machine)
			}
		}
	}

	replicas := 0
	for _, o := range family.origins {
		if family.leavesOut(o, c) || !o.listed && o.size() == 0 {
			continue
		}
		if missing := int(o.replicas) - o.size(); o.listed && missing > 0 && !f.selectsMembers() {
			o.Awaiting = append(o.Awaiting, fmt.Sprintf("MCM has yet to create %d of its %d machines", missing, o.replicas))
		}
		family.checkGates(o, c)
		r.addPool(o.Pool, c)
		replicas += int(o.replicas)
	}
	if len(r.Pools) > 0 && replicas+len(r.Machines) == 0 {
		r.idle = "every pool is scaled to zero"
	}
	// A namespace in which the selector matches nothing does not affect the result.
	if len(r.Pools) > 0 {
		f.judge(r, c)
	}
	return r.finish()
}

// selectsMembers reports whether the selector can leave out single machines of a pool whose template it
// matches. Machines have labels beyond the template's, so any negative term can.
func (f *Fleet) selectsMembers() bool {
	requirements, _ := f.Selector.Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Matches(labels.Set{}) })
}

func (f *family) row(machine *v1alpha1.Machine, from lineage) Machine {
	has := f.askedBy(&machine.Spec)
	row := Machine{Namespace: machine.Namespace, Name: machine.Name, Pool: from.Name, Verdict: f.verdict(aboutTags, machine, has[aboutTags], from)}
	if f.settingsOf(&from.template.Spec).Asks() || hasSettings(f.settingsOf(&machine.Spec), machine.Status.Conditions) {
		row.Settings = new(f.verdict(aboutSettings, machine, has[aboutSettings], from))
	}
	return row
}

func (f *family) verdict(t topic, machine *v1alpha1.Machine, has asked, from lineage) Verdict {
	lacksEdit := has != from.want[t]
	switch {
	case from.old && (lacksEdit || from.behind[t]):
		return Verdict{HeldBack, OldMachineSet, fmt.Sprintf("MCM passes no edit to an old MachineSet; the %s come with the rollout", t)}
	case has.class != from.want[t].class && machine.Spec.Class.Name != from.template.Spec.Class.Name:
		return Verdict{HeldBack, OldClass, fmt.Sprintf("the Machine still has MachineClass %s, whose %s differ from those of the pool's %s. "+
			"MCM before v0.63 leaves a Machine on its class after an in-place update; replace the machine, or set its spec.class.name",
			tags.Quote(machine.Spec.Class.Name), t, tags.Quote(from.template.Spec.Class.Name))}
	case lacksEdit && machine.Status.CurrentStatus.Phase == v1alpha1.MachineFailed:
		return Verdict{HeldBack, MachineFailed, "MCM passes no edit to a failed Machine"}
	case machine.Spec.ProviderID == "":
		return Verdict{Pending, NoVM, "the VM has not been created yet"}
	case lacksEdit || from.behind[t]:
		return Verdict{Pending, NotCopied, "MCM has not copied the edit to this Machine yet"}
	}
	c := condition.OfType(t.conditionType(), machine.Status.Conditions)
	got, want := condition.RequestOf(c), f.requestAbout(t, machine)
	if f.PolicyHidden {
		got.Digest.Policy = ""
	}
	return fromCondition(t, c, got == want)
}

// requestAbout returns what a current condition is about. After a reverted edit, only the revision tells the old verdict from the new.
func (f *family) requestAbout(t topic, machine *v1alpha1.Machine) condition.Request {
	if t == aboutSettings {
		return condition.Request{Settings: true, Digest: f.settingsDigest(&machine.Spec), Revision: ledger.RevisionOf(machine.Annotations[tags.SettingsLedgerAnnotation])}
	}
	request := requestOf(&machine.Spec)
	request.Pool = fleet.PoolName(machine)
	digest := tags.NewDigest(request, f.classDigestsOf(&machine.Spec)[aboutTags], f.Policy)
	return condition.Request{Digest: digest, Revision: ledger.RevisionOf(machine.Annotations[tags.LedgerAnnotation])}
}

// fromCondition reads a condition, which says nothing about what is requested unless it is current.
func fromCondition(t topic, c corev1.NodeCondition, current bool) Verdict {
	row := Verdict{State: Pending, Reason: c.Reason, Message: condition.Text(c)}
	switch {
	case c.Type == "":
		row.Reason, row.Message = NotReported, "there is no "+string(t.conditionType())+" condition yet; if that lasts, see whether the sidecar runs"
	case !current && c.Status == corev1.ConditionFalse:
		row.Reason, row.Message = Stale, "the last report is about other "+t.String()+", and was "+c.Reason+": "+row.Message
	case !current:
		row.Reason, row.Message = Stale, "the last report is about other "+t.String()
	case c.Status == corev1.ConditionTrue:
		row.State = Synced
	case c.Status == corev1.ConditionFalse:
		row.State = Blocked
	}
	return row
}

func (f *family) checkGates(o *origin, c Criteria) {
	if !c.IsGate() {
		return
	}
	rules, class, err := f.readClass(o.template.Spec.Class.Name, c)
	if err != nil {
		o.unmet(fmt.Sprintf("its tags are unknown, as MachineClass %s %v", tags.Quote(o.template.Spec.Class.Name), err))
		return
	}
	node := o.template.Spec.NodeTemplateSpec
	request := tags.ReadMachine(node.Labels, node.Annotations, o.template.Annotations)
	if request.Pool = cmp.Or(request.Pool, o.Name); request.Paused {
		o.unmet(pausedPool)
	}
	o.unmet(checkPoolDropped(c.AbsentFromPool, rules, request, node.Labels)...)
	// plans holds one plan for each policy. There are several only where the policy is pieced together from ledgers.
	plans := map[string]*tags.Plan{}
	planFor := func(owned *ledger.Ledger) *tags.Plan {
		operator, text := tags.Operator{Policy: f.Policy, Namespace: o.Namespace}, ""
		if f.PolicyHidden {
			text = policyInLedger(owned)
		}
		if plans[text] == nil {
			if f.PolicyHidden {
				operator.Policy = policyfile.Read(text)
			}
			plans[text] = tags.NewPlan(rules, request, class, operator)
			o.unmet(c.checkPlan(plans[text], class)...)
		}
		return plans[text]
	}
	for _, machine := range o.members {
		// A ledger that cannot be read shows in the condition.
		owned, _ := ledger.Parse(machine.Annotations[tags.LedgerAnnotation])
		o.unmet(c.checkKept(planFor(owned), owned)...)
		o.unmet(c.checkFound(planFor(owned), owned)...)
		if machine.Annotations[tags.SyncAnnotation] != "" && !request.Paused {
			o.unmet("on Machine " + machine.Name + ", " + pausedPool)
		}
	}
	if len(o.members) == 0 {
		planFor(&ledger.Ledger{})
	}
}

// readClass returns an error that completes a sentence about the class.
func (f *family) readClass(name string, c Criteria) (*tags.Rules, tags.Class, error) {
	object := f.classes[name]
	if object == nil {
		return nil, tags.Class{}, errors.New("does not exist")
	}
	rules := c.Clouds.Find(object.Provider)
	if rules == nil {
		return nil, tags.Class{}, errors.New("is for the unsupported provider " + tags.Quote(object.Provider))
	}
	class, err := rules.ReadClass(object.ProviderSpec.Raw)
	if err != nil {
		return nil, class, fmt.Errorf("cannot be read: %w", err)
	}
	return rules, class, nil
}
