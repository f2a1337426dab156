package status_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/cli/status"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

func wantSummary(t *testing.T, report *status.Report, landed bool, mention string) {
	t.Helper()
	if text := report.Summary() + strings.Join(report.Unverified, ";"); report.Landed != landed || !strings.Contains(text, mention) {
		t.Errorf("landed=%t: %s\nwant %t: %s", report.Landed, text, landed, mention)
	}
}

func policy(text string) func(*status.Fleet) {
	return func(f *status.Fleet) { f.Policy = policyfile.Read(text) }
}

// converge writes the ledgers and conditions that a sidecar would.
func converge(f *status.Fleet) {
	spec := f.Classes[0].ProviderSpec.Raw
	class, _ := gcptags.Rules.ReadClass(spec)
	for i := range f.Machines {
		m := &f.Machines[i]
		request := tags.Read(m.Spec.NodeTemplateSpec.Labels, nil)
		request.Pool, m.OwnerReferences[0].Name, m.Labels = "web", "web-1", f.Sets[0].Spec.Template.Labels
		owned := declared(tags.NewPlan(gcptags.Rules, request, class, tags.Operator{Policy: f.Policy, Namespace: "ns"}), m.Annotations[tags.LedgerAnnotation])
		m.Annotations = map[string]string{tags.LedgerAnnotation: owned.String()}
		subject := condition.Request{Digest: tags.NewDigest(request, tags.ClassDigest(spec), f.Policy), Revision: owned.Revision}
		m.Status.Conditions = []corev1.NodeCondition{condition.New(driver.Synced, "details", subject)}
	}
}

func hidePolicy(f *status.Fleet)   { f.Policy, f.PolicyHidden = nil, true }
func deletePolicy(f *status.Fleet) { f.Policy = nil }
func scaleToZero(f *status.Fleet)  { f.Machines, f.Deployments[0].Spec.Replicas = nil, 0 }

func classIs(spec string) func(*status.Fleet) {
	return func(f *status.Fleet) { f.Classes[0].ProviderSpec.Raw = []byte(spec) }
}

func driverIs(state cluster.DriverState) func(*status.Fleet) {
	return func(f *status.Fleet) { f.Driver = cluster.Driver{State: state, Detail: "the lease says so"} }
}

func TestThePolicyAndTheDriverArePartOfWhatMustLand(t *testing.T) {
	one, two := policy("enforced: {vm: {cost: '1'}}"), policy("enforced: {vm: {cost: '2'}}")
	for name, test := range map[string]struct {
		fleet   *status.Fleet
		landed  bool
		mention string
	}{
		"new policy":              {edited(one), false, "2 Stale"},
		"policy has landed":       {edited(one, converge), true, "2 of 2"},
		"policy edited":           {edited(one, converge, two), false, "2 Stale"},
		"policy deleted":          {edited(one, converge, deletePolicy), false, "2 Stale"},
		"unreadable policy":       {edited(policy("enforce: {}"), scaleToZero), false, "policy is unreadable: line 1: enforce"},
		"hidden policy":           {edited(one, converge, hidePolicy), true, "you may not read the Secret"},
		"hidden, and none":        {edited(hidePolicy), true, "you may not read the Secret"},
		"hidden, class edited":    {edited(one, converge, hidePolicy, classIs("{}")), false, "2 Stale"},
		"hidden, none, and edit":  {edited(hidePolicy, classIs("{}")), false, "2 Stale"},
		"driver stopped":          {edited(driverIs(cluster.DriverStopped)), false, "no driver is running, so the reports may be out of date: the lease says so"},
		"no lease":                {edited(driverIs(cluster.DriverUnknown)), true, "whether a driver is keeping the reports up to date"},
		"hibernated":              {edited(driverIs(cluster.DriverStopped), scaleToZero), true, "no machines to wait for, because every pool is scaled to zero"},
		"machines yet to be made": {edited(func(f *status.Fleet) { f.Machines = nil }), false, "yet to create 2"},
		"pool renamed": {edited(one, converge, func(f *status.Fleet) {
			f.Deployments[0].Spec.Template.Spec.NodeTemplateSpec.Labels[tags.PoolLabel] = "db"
		}), false, "2 NotCopied"},
	} {
		t.Run(name, func(t *testing.T) { wantSummary(t, test.fleet.Judge(status.Criteria{}), test.landed, test.mention) })
	}
}

func TestAGateNeverPassesOnWhatItDidNotSee(t *testing.T) {
	paused := map[string]string{tags.SyncAnnotation: tags.PausedValue}
	for mention, f := range map[string]*status.Fleet{
		"1 PermissionDenied":           edited(bReports(driver.PermissionDenied, "blue")),
		"1 Stale":                      edited(bReports(driver.Synced, "red")),
		"pool web: tag-sync is paused": edited(func(f *status.Fleet) { f.Deployments[0].Spec.Template.Spec.NodeTemplateSpec.Annotations = paused }),
		"on Machine b, tag-sync":       edited(func(f *status.Fleet) { f.Machines[1].Annotations = paused }),
		"policy is paused":             edited(policy("paused: true"), converge),
		"no driver is running":         edited(driverIs(cluster.DriverStopped)),
		"may not read the Secret":      edited(hidePolicy),
		"cannot tell whether a driver": edited(driverIs(cluster.DriverUnknown), func(f *status.Fleet) { f.Driver.LeaseHidden = true }),
	} {
		absent := criteria(t)
		absent.Absent = []string{"owner"}
		wantSummary(t, f.Judge(criteria(t, "team=blue")), false, mention)
		wantSummary(t, f.Judge(absent), false, mention)
	}
}

func TestRequireCountsThePolicysTagsEvenIfItIsHidden(t *testing.T) {
	for _, hide := range []func(*status.Fleet){func(*status.Fleet) {}, hidePolicy} {
		f := edited(policy("enforced: {vm: {env: test, of: '${pool}'}, instance: {role: a}}"), converge, hide)
		judge := func(required ...string) *status.Report {
			c := criteria(t, required...)
			c.AcceptUnverified = true
			return f.Judge(c)
		}
		wantSummary(t, judge("of=web", "env=test"), true, "2 of 2")
		wantSummary(t, judge("env=prod"), false, `it is "test"`)
		wantSummary(t, judge("role"), false, "missing on a disk")
	}
}

func TestAbsentPassesOnlyOnceTheTagIsGone(t *testing.T) {
	cost := policy("defaults: {disk: {cost: '1'}}")
	onDisk := classIs(`{"labels": {"name": "demo"}, "disks": [{"labels": {"role": "boot"}}]}`)
	for name, test := range map[string]struct {
		fleet    *status.Fleet
		key, why string
	}{
		"never there":         {fleet(), "cost", ""},
		"the pool's":          {fleet(), "Team", `label "` + teamKey + `" asks for it`},
		"the class's":         {fleet(), "env", `class tag "env" asks for it`},
		"dropped":             {edited(converge, classIs("{}")), "env", "2 Stale"},
		"dropped and removed": {edited(converge, classIs("{}"), converge), "env", ""},
		"the policy's":        {edited(cost, converge), "cost", "defaults.disk key"},
		"a hidden policy's":   {edited(cost, converge, hidePolicy), "cost", "defaults.disk key"},
		"a deleted policy's":  {edited(cost, converge, deletePolicy, converge), "cost", "while its Secret is missing"},
		"an emptied policy's": {edited(cost, converge, policy("{}"), converge), "cost", ""},
		"ignored":             {edited(cost, converge, policy("ignored: [cost]"), converge), "cost", "ignores the key"},
		"identity":            {edited(onDisk, converge), "name", "identifies the VM"},
		"one disk's":          {edited(onDisk, converge), "role", "gives it to a disk"},
		"once a disk's":       {edited(onDisk, converge, classIs("{}"), converge), "role", "never removed"},
	} {
		t.Run(name, func(t *testing.T) {
			c := criteria(t)
			c.Absent, c.AcceptUnverified = []string{test.key}, true
			wantSummary(t, test.fleet.Judge(c), test.why == "", test.why)
		})
	}
}

// declared returns a stored ledger with a plan's values entered, after a read that found nothing.
func declared(plan *tags.Plan, stored string) *ledger.Ledger {
	s := ledger.Open(plan, stored, ledger.Situation{})
	s.Declare(time.Time{})
	s.Note(nil, true)
	return s.Ledger
}
