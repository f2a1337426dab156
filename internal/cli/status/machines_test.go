package status_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/internal/cli/status"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	teamKey   = "vm.tag.provider.gardener.cloud/team"
	classSpec = `{"labels": {"env": "prod"}}`
)

func spec(team string) v1alpha1.MachineSpec {
	s := v1alpha1.MachineSpec{Class: v1alpha1.ClassSpec{Kind: "MachineClass", Name: "small"}}
	s.NodeTemplateSpec.Labels = map[string]string{teamKey: team}
	return s
}

func meta(name, owner string) metav1.ObjectMeta {
	m := metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)}
	if owner != "" {
		m.OwnerReferences = []metav1.OwnerReference{{UID: types.UID(owner), Controller: new(true)}}
	}
	return m
}

func reported(reason driver.Reason, team string) []corev1.NodeCondition {
	return reportedAt(0, reason, team)
}

func reportedAt(revision int, reason driver.Reason, team string) []corev1.NodeCondition {
	digest := tags.Digest{Pool: tags.Read(map[string]string{teamKey: team}, nil).Digest(), Class: tags.ClassDigest([]byte(classSpec))}
	return []corev1.NodeCondition{condition.New(reason, "details", condition.Request{Digest: digest, Revision: revision})}
}

// fleet is pool web with machines a and b, both synced to team=blue.
func fleet() *status.Fleet {
	f := &status.Fleet{
		Control: status.Control{Namespace: "ns"}, Selector: labels.Everything(),
		Classes: []v1alpha1.MachineClass{{ObjectMeta: meta("small", ""), Provider: "GCP", ProviderSpec: runtime.RawExtension{Raw: []byte(classSpec)}}},
		Deployments: []v1alpha1.MachineDeployment{{ObjectMeta: meta("web", ""), Spec: v1alpha1.MachineDeploymentSpec{
			Replicas: 2, Template: v1alpha1.MachineTemplateSpec{Spec: spec("blue")},
		}}},
		Sets: []v1alpha1.MachineSet{{ObjectMeta: meta("web-1", "web"), Spec: v1alpha1.MachineSetSpec{
			Replicas: 2, Template: v1alpha1.MachineTemplateSpec{Spec: spec("blue")},
		}}},
	}
	f.Deployments[0].Spec.Template.Labels = map[string]string{"name": "web"}
	f.Sets[0].Spec.Template.Labels = map[string]string{"name": "web", v1alpha1.DefaultMachineDeploymentUniqueLabelKey: "1"}
	for _, name := range []string{"a", "b"} {
		machine := v1alpha1.Machine{ObjectMeta: meta(name, "web-1"), Spec: spec("blue")}
		machine.Spec.ProviderID, machine.Status.Conditions = "id", reported(driver.Synced, "blue")
		f.Machines = append(f.Machines, machine)
	}
	return f
}

func editDeployment(f *status.Fleet) { f.Deployments[0].Spec.Template.Spec = spec("red") }
func copyToSet(f *status.Fleet)      { f.Sets[0].Spec.Template.Spec = spec("red") }
func copyToA(f *status.Fleet)        { f.Machines[0].Spec.NodeTemplateSpec = spec("red").NodeTemplateSpec }
func syncA(f *status.Fleet)          { f.Machines[0].Status.Conditions = reported(driver.Synced, "red") }
func failB(f *status.Fleet)          { f.Machines[1].Status.CurrentStatus.Phase = v1alpha1.MachineFailed }

// rollOut switches to another class with the same tags, which makes web-1 an old set.
func rollOut(f *status.Fleet) {
	large := f.Classes[0]
	large.Name = "large"
	f.Classes = append(f.Classes, large)
	f.Deployments[0].Spec.Template.Spec.Class.Name = "large"
}

func bReports(reason driver.Reason, team string) func(*status.Fleet) {
	return func(f *status.Fleet) { f.Machines[1].Status.Conditions = reported(reason, team) }
}

// bHas gives machine b a ledger, and a True condition for the current tags that echoes a revision.
func bHas(ledger string, echoed int) func(*status.Fleet) {
	return func(f *status.Fleet) {
		f.Machines[1].Annotations = map[string]string{tags.LedgerAnnotation: ledger}
		f.Machines[1].Status.Conditions = reportedAt(echoed, driver.Synced, "blue")
	}
}

func edited(steps ...func(*status.Fleet)) *status.Fleet {
	f := fleet()
	for _, step := range steps {
		step(f)
	}
	return f
}

func states(report *status.Report) string {
	var rows []string
	for _, m := range report.Machines {
		rows = append(rows, string(m.State)+"/"+m.Reason)
	}
	return strings.ReplaceAll(strings.Join(rows, " "), "Synced/Synced", "ok")
}

func criteria(t *testing.T, texts ...string) status.Criteria {
	t.Helper()
	requirements, err := require.Parse(texts)
	if err != nil {
		t.Fatal(err)
	}
	return status.Criteria{Clouds: plan.Clouds{gcptags.Rules}, Require: requirements}
}

func TestOnlyTheCurrentEditCounts(t *testing.T) {
	now := new(metav1.Now())
	for name, test := range map[string]struct {
		fleet  *status.Fleet
		states string
		landed bool
	}{
		"converged":               {fleet(), "ok ok", true},
		"edit not copied":         {edited(editDeployment), "Pending/NotCopied Pending/NotCopied", false},
		"edit copied to one":      {edited(editDeployment, copyToSet, copyToA), "Pending/Stale Pending/NotCopied", false},
		"edit landed on one":      {edited(editDeployment, copyToSet, copyToA, syncA), "ok Pending/NotCopied", false},
		"undone while in the set": {edited(copyToSet), "Pending/NotCopied Pending/NotCopied", false},
		"undone on a Machine":     {edited(copyToA), "Pending/NotCopied ok", false},
		"current revision":        {edited(bHas(`{"version":2,"revision":3}`, 3)), "ok ok", true},
		"reverted edit":           {edited(bHas(`{"version":2,"revision":3}`, 1)), "ok Pending/Stale", false},
		"deleted ledger":          {edited(bHas("", 3)), "ok Pending/Stale", false},
		"format 1":                {edited(bHas(`{"vm":["team"],"network":[]}`, 0)), "ok ok", true},
		"just migrated":           {edited(bHas(`{"version":2,"revision":1}`, 0)), "ok Pending/Stale", false},
		"class edit": {edited(func(f *status.Fleet) { f.Classes[0].ProviderSpec.Raw = []byte(`{"labels": {"env": "test"}}`) }),
			"Pending/Stale Pending/Stale", false},
		"class edit without tags": {edited(func(f *status.Fleet) {
			f.Classes[0].ProviderSpec.Raw = []byte(`{"zone": "b", "labels": {"env": "prod"}}`)
		}),
			"ok ok", true},
		"class is gone": {edited(func(f *status.Fleet) { f.Classes = nil }), "Pending/Stale Pending/Stale", false},
		"paused and equal": {edited(func(f *status.Fleet) {
			f.Deployments[0].Spec.Template.Spec.NodeTemplateSpec.Annotations = map[string]string{tags.SyncAnnotation: "paused"}
		}), "ok ok", true},
		"paused and differing": {edited(bReports(driver.Paused, "blue")), "ok Blocked/Paused", false},
		"fault":                {edited(bReports(driver.PermissionDenied, "blue")), "ok Blocked/PermissionDenied", false},
		"changed identity":     {edited(bReports(driver.IdentityChanged, "blue")), "ok Blocked/IdentityChanged", false},
		"earlier fault":        {edited(bReports(driver.InvalidTag, "green")), "ok Pending/Stale", false},
		"slow cloud":           {edited(bReports(driver.Pending, "blue")), "ok Pending/Pending", false},
		"no condition":         {edited(func(f *status.Fleet) { f.Machines[1].Status.Conditions = nil }), "ok Pending/NotReported", false},
		"no VM":                {edited(func(f *status.Fleet) { f.Machines[1].Spec.ProviderID = "" }), "ok Pending/NoVM", false},
		"too few Machines":     {edited(func(f *status.Fleet) { f.Deployments[0].Spec.Replicas = 3 }), "ok ok", false},
		"being deleted": {edited(bReports(driver.VMNotFound, "blue"), func(f *status.Fleet) {
			f.Machines[1].DeletionTimestamp, f.Deployments[0].Spec.Replicas = now, 1
		}), "ok", true},
		"pool being deleted":     {edited(func(f *status.Fleet) { f.Deployments[0].DeletionTimestamp = now }), "", false},
		"scaled to zero":         {edited(func(f *status.Fleet) { f.Machines, f.Deployments[0].Spec.Replicas = nil, 0 }), "", true},
		"nothing at all":         {&status.Fleet{Selector: labels.Everything()}, "", false},
		"failed, lacks the edit": {edited(editDeployment, copyToSet, copyToA, syncA, failB), "ok HeldBack/MachineFailed", false},
		"failed, has the edit":   {edited(failB), "ok ok", true},
		"old set lacks the edit": {edited(editDeployment, rollOut), "HeldBack/OldMachineSet HeldBack/OldMachineSet", false},
		"old set has the edit":   {edited(rollOut), "ok ok", true},
		"old set's class differs": {edited(rollOut, func(f *status.Fleet) { f.Classes[1].ProviderSpec.Raw = []byte("{}") }),
			"HeldBack/OldMachineSet HeldBack/OldMachineSet", false},
		"updated in place, on its old class": {edited(rollOut, func(f *status.Fleet) {
			f.Classes[1].ProviderSpec.Raw, f.Sets[0].Spec.Template.Spec.Class.Name = []byte("{}"), "large"
		}), "HeldBack/OldClass HeldBack/OldClass", false},
		"its old class has the same tags": {edited(rollOut, func(f *status.Fleet) { f.Sets[0].Spec.Template.Spec.Class.Name = "large" }), "ok ok", true},
		"the older of twin sets wins": {edited(editDeployment, func(f *status.Fleet) {
			twin := f.Sets[0]
			twin.ObjectMeta = meta("web-2", "web")
			f.Sets[0].CreationTimestamp = metav1.NewTime(time.Unix(1, 0))
			f.Sets = append(f.Sets, twin)
		}), "HeldBack/OldMachineSet HeldBack/OldMachineSet", false},
		"MachineSet alone": {edited(copyToSet, copyToA, syncA, func(f *status.Fleet) { f.Deployments = nil }), "ok Pending/NotCopied", false},
		"Machines alone":   {edited(copyToA, func(f *status.Fleet) { f.Deployments, f.Sets = nil, nil }), "Pending/Stale ok", false},
	} {
		t.Run(name, func(t *testing.T) {
			if report := test.fleet.Judge(status.Criteria{}); states(report) != test.states || report.Landed != test.landed {
				t.Errorf("got %q and landed=%t, want %q and %t", states(report), report.Landed, test.states, test.landed)
			}
		})
	}
}

func TestIgnoreHeldBackStillNeedsOneSyncedMachine(t *testing.T) {
	ignore := status.Criteria{IgnoreHeldBack: true}
	if report := edited(editDeployment, copyToSet, copyToA, syncA, failB).Judge(ignore); !report.Landed {
		t.Errorf("not landed: %s", report.Summary())
	}
	f := edited(editDeployment, rollOut)
	f.Machines = append(f.Machines, fleet().Machines[0])
	f.Machines[2].ObjectMeta = meta("alone", "")
	if report := f.Judge(ignore); report.Landed {
		t.Errorf("landed: %s", report.Summary())
	}
}

func TestSelectorChoosesPools(t *testing.T) {
	for selector, want := range map[string]string{
		"node=a":           "1 of 1 machines synced",
		"name=web,node!=b": "1 of 1 machines synced",
		"name=web":         "1 of 1 machines synced; pool web: MCM has yet to create 1 of its 2 machines",
	} {
		f := fleet()
		other := *f.Deployments[0].DeepCopy()
		other.ObjectMeta, other.Spec.Template.Labels = meta("db", ""), map[string]string{"name": "db"}
		f.Machines, f.Deployments = f.Machines[:1], append(f.Deployments, other)
		f.Selector, _ = labels.Parse(selector)
		if report := f.Judge(status.Criteria{}); report.Summary() != want || len(report.Pools) != 1 {
			t.Errorf("%s: got %q and %v", selector, report.Summary(), report.Pools)
		}
	}
}

func TestRequireAuditsPools(t *testing.T) {
	for _, test := range []struct {
		fleet          *status.Fleet
		require, unmet string
	}{
		{fleet(), "team=blue", ""},
		{fleet(), "env", ""},
		{fleet(), "team=~bl.+", ""},
		{fleet(), "team=red", `it is "blue"`},
		{edited(func(f *status.Fleet) { f.Machines, f.Deployments[0].Spec.Replicas = nil, 0 }), "owner", "is missing"},
		{edited(func(f *status.Fleet) { f.Classes = nil }), "team", "does not exist"},
		{edited(func(f *status.Fleet) { f.Classes[0].Provider = "OpenStack" }), "team", "unsupported provider"},
		{edited(func(f *status.Fleet) { f.Classes[0].ProviderSpec.Raw = []byte(`{"labels": 1}`) }), "team", "cannot be read"},
	} {
		report, met := test.fleet.Judge(criteria(t, test.require)), test.unmet == ""
		if report.Landed != met || !strings.Contains(strings.Join(report.Pools[0].Unmet, ""), test.unmet) {
			t.Errorf("%s: got %+v, want %q", test.require, report, test.unmet)
		}
	}
	if (&status.Fleet{Selector: labels.Everything()}).Judge(criteria(t, "team")).Landed {
		t.Error("an audit of nothing passed")
	}
}

func TestTableEscapesClusterText(t *testing.T) {
	f := edited(bReports(driver.CloudError, "blue"))
	c := &f.Machines[1].Status.Conditions[0]
	c.Reason, c.Message = "Odd\x1b[0m", "one\ntwo "+c.Message
	report := f.Judge(criteria(t, "owner"))
	var out strings.Builder
	if err := report.WriteTable(&out, true); err != nil {
		t.Fatal(err)
	}
	want := `NAMESPACE  MACHINE  POOL  STATE    REASON      MESSAGE
ns         a        web   Synced   Synced      details
ns         b        web   Blocked  Odd\x1b[0m  one\ntwo details

NAMESPACE  POOL  SYNCED  PENDING  BLOCKED  HELD BACK
ns         web   1/2     0        1        0
pool ns/web: the tag "owner" is required: it is missing; add it to the pool, with a value that must not be empty
1 of 2 machines synced, 1 Odd\x1b[0m; pool web: the tag "owner" is required: it is missing; add it to the pool, with a value that must not be empty`
	if diff := cmp.Diff(want, out.String()+report.Summary()); diff != "" {
		t.Error(diff)
	}
}
