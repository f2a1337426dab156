package status_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/cli/status"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

type entries = map[string]string

var (
	slow, fast = entries{tags.SettingPrefix + "root-disk-iops": "4000"}, entries{tags.SettingPrefix + "root-disk-iops": "6000"}
	following  = entries{tags.FollowClassAnnotation: "true"}
)

func settingsCondition(reason driver.Reason, asked entries, policy *tags.Policy) corev1.NodeCondition {
	digest := settings.Digest("GCP", nil, asked, settings.ClassDigest([]byte(classSpec)), policy)
	return condition.New(reason, "details", condition.Request{Settings: true, Digest: digest})
}

func poolAsks(asked entries) func(*status.Fleet) {
	return func(f *status.Fleet) { f.Deployments[0].Spec.Template.Spec.NodeTemplateSpec.Annotations = asked }
}

func allAsk(asked entries) func(*status.Fleet) {
	return func(f *status.Fleet) {
		for _, spec := range []*v1alpha1.MachineSpec{&f.Deployments[0].Spec.Template.Spec, &f.Sets[0].Spec.Template.Spec, &f.Machines[0].Spec, &f.Machines[1].Spec} {
			spec.NodeTemplateSpec.Annotations = asked
		}
	}
}

func allReport(reason driver.Reason, asked entries, policy *tags.Policy) func(*status.Fleet) {
	return func(f *status.Fleet) {
		for i := range f.Machines {
			f.Machines[i].Status.Conditions = append(reported(driver.Synced, "blue"), settingsCondition(reason, asked, policy))
		}
	}
}

func settingsState(m status.Machine) string {
	if m.Settings == nil {
		return "none"
	}
	return string(m.Settings.State) + "/" + m.Settings.Reason
}

func TestOnlyTheCurrentSettingsCount(t *testing.T) {
	synced := func(asked entries) func(*status.Fleet) { return allReport(driver.Synced, asked, nil) }
	policy := policyfile.Read("settings: {gcp: {root-disk-iops: '6000'}}")
	otherZone := func(f *status.Fleet) {
		f.Classes[len(f.Classes)-1].ProviderSpec.Raw = []byte(`{"zone": "b", "labels": {"env": "prod"}}`)
	}
	for name, test := range map[string]struct {
		fleet *status.Fleet
		state string
	}{
		"nothing asked":     {fleet(), "none"},
		"converged":         {edited(allAsk(fast), synced(fast)), "Synced/Synced"},
		"first request":     {edited(poolAsks(fast)), "Pending/NotCopied"},
		"starts to follow":  {edited(poolAsks(following)), "Pending/NotCopied"},
		"not reported":      {edited(allAsk(fast)), "Pending/NotReported"},
		"earlier value":     {edited(allAsk(fast), synced(slow)), "Pending/Stale"},
		"stopped asking":    {edited(synced(slow)), "Pending/Stale"},
		"trial":             {edited(allAsk(fast), allReport(driver.Pending, fast, nil)), "Pending/Pending"},
		"halted":            {edited(allAsk(fast), allReport(driver.Halted, fast, nil)), "Blocked/Halted"},
		"needs replacement": {edited(allAsk(following), allReport(driver.NeedsReplacement, following, nil)), "Blocked/NeedsReplacement"},
		"class edit":        {edited(allAsk(following), synced(following), otherZone), "Pending/Stale"},
		"rollout":           {edited(allAsk(fast), synced(fast), rollOut, otherZone), "Synced/Synced"},
		"followed rollout":  {edited(allAsk(following), synced(following), rollOut, otherZone), "HeldBack/OldMachineSet"},
		"reverted edit": {edited(allAsk(fast), synced(fast), func(f *status.Fleet) {
			f.Machines[0].Annotations = entries{tags.SettingsLedgerAnnotation: `{"version":1,"revision":3}`}
		}), "Pending/Stale"},
		"hidden policy": {edited(allReport(driver.Synced, nil, policy), func(f *status.Fleet) { f.PolicyHidden = true }), "Synced/Synced"},
	} {
		report := test.fleet.Judge(criteria(t))
		landed := test.state == "none" || test.state == "Synced/Synced"
		if got := settingsState(report.Machines[0]); got != test.state || report.Landed != landed || states(report) != "ok ok" {
			t.Errorf("%s: the settings are %s, want %s; landed=%t; %s", name, got, test.state, report.Landed, report.Summary())
		}
	}
	for about, state := range map[*tags.Policy]string{policy: "Synced/Synced", nil: "Pending/Stale"} {
		f := edited(allReport(driver.Synced, nil, about), func(f *status.Fleet) { f.Policy = policy })
		if got := settingsState(f.Judge(criteria(t)).Machines[0]); got != state {
			t.Errorf("under a policy the settings are %s, want %s", got, state)
		}
	}
}

func TestNodesShowTheirSettings(t *testing.T) {
	asks := func(asked entries, conditions ...corev1.NodeCondition) corev1.Node {
		return node("blue", "blue", func(n *corev1.Node) {
			template := spec("blue").NodeTemplateSpec
			template.Annotations = asked
			text, _ := json.Marshal(template)
			n.Annotations[lastApplied], n.Status.Conditions = string(text), append(n.Status.Conditions, conditions...)
		})
	}
	done := asks(fast, settingsCondition(driver.Synced, fast, nil))
	for summary, nodes := range map[string][]corev1.Node{
		"settings: 1 of 1 nodes synced": {done},
		"1 NotReported":                 {asks(fast)},
		"1 Stale":                       {asks(slow, settingsCondition(driver.Synced, fast, nil))},
		"1 Halted":                      {asks(nil, settingsCondition(driver.Halted, nil, nil))},
		"ask for different settings":    {done, asks(nil)},
	} {
		report := status.JudgeNodes(nodes, criteria(t))
		if !strings.Contains(report.Summary(), summary) || report.Landed != strings.HasSuffix(summary, "synced") {
			t.Errorf("landed=%t: %s; want %s", report.Landed, report.Summary(), summary)
		}
	}
}

func TestAPoolThatAsksForNothingShowsNoSettings(t *testing.T) {
	for _, f := range []*status.Fleet{fleet(), edited(allAsk(fast))} {
		report, asks := f.Judge(criteria(t)), f.Machines[0].Spec.NodeTemplateSpec.Annotations != nil
		var table strings.Builder
		if err := report.WriteTable(&table, false); err != nil {
			t.Fatal(err)
		}
		text, _ := json.Marshal(report)
		for _, output := range []string{table.String(), string(text), report.Summary()} {
			if strings.Contains(strings.ToLower(output), "settings") != asks {
				t.Errorf("asks=%t:\n%s", asks, output)
			}
		}
	}
}
