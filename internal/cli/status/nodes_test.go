package status_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/cli/status"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const lastApplied = "node.machine.sapcloud.io/last-applied-anno-labels-taints"

// node has been given team=applied by MCM, and reports team=synced as synced.
func node(applied, synced string, edits ...func(*corev1.Node)) corev1.Node {
	var n corev1.Node
	n.Name, n.Labels = applied+synced, map[string]string{"worker.gardener.cloud/pool": "web"}
	n.Annotations = map[string]string{lastApplied: `{"metadata": {"labels": {"` + teamKey + `": "` + applied + `", "lane": "fast"}}}`}
	n.Spec.ProviderID, n.Status.Conditions = "gce:///project/zone/vm", reported(driver.Synced, synced)
	for _, edit := range edits {
		edit(&n)
	}
	return n
}

func TestNodesStandInForMachines(t *testing.T) {
	type nodes = []corev1.Node
	terminating := func(n *corev1.Node) {
		n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: "Terminating", Status: "True"})
	}
	noPool := func(n *corev1.Node) { n.Labels = nil }
	for name, test := range map[string]struct {
		nodes   nodes
		require []string
		landed  bool
		summary string
	}{
		"synced":            {nodes{node("blue", "blue")}, nil, true, "1 of 1 nodes synced"},
		"stale":             {nodes{node("red", "blue")}, nil, false, "1 Stale"},
		"edit under way":    {nodes{node("red", "red"), node("blue", "blue")}, nil, false, "ask for different tags"},
		"pools unknown":     {nodes{node("red", "red", noPool), node("blue", "blue", noPool)}, nil, true, "2 of 2"},
		"edit not here yet": {nodes{node("blue", "blue")}, []string{"team=red"}, false, `does not ask for "team=red"`},
		"cloud's spelling":  {nodes{node("R.D", "R.D")}, []string{"team=r_d"}, true, "1 of 1"},
		"unknown cloud":     {nodes{node("R.D", "R.D", func(n *corev1.Node) { n.Spec.ProviderID = "" })}, []string{"team=R.D"}, true, "1 of 1"},
		"plain label":       {nodes{node("blue", "blue")}, []string{"lane=fast"}, false, "has no current annotation"},
		"paused": {nodes{node("blue", "blue", func(n *corev1.Node) {
			n.Annotations[lastApplied] = strings.Replace(n.Annotations[lastApplied], `"labels"`, `"annotations": {"provider.gardener.cloud/tag-sync": "paused"}, "labels"`, 1)
		})}, []string{"team"}, false, "tag-sync is paused"},
		"being deleted": {nodes{node("blue", "blue"), node("red", "blue", terminating)}, nil, true, "1 of 1"},
		"not MCM's":     {nodes{{}}, nil, false, "no nodes found"},
		"just joined":   {nodes{node("", "", func(n *corev1.Node) { n.Annotations, n.Status.Conditions = nil, nil })}, nil, false, "1 NotReported"},
		"unreadable":    {nodes{node("blue", "blue", func(n *corev1.Node) { n.Annotations[lastApplied] = "{" })}, nil, false, "1 Stale"},
	} {
		t.Run(name, func(t *testing.T) {
			report := status.JudgeNodes(test.nodes, criteria(t, test.require...))
			if report.Landed != test.landed || !strings.Contains(report.Summary(), test.summary) || len(report.Unverified) == 0 {
				t.Errorf("landed=%t: %s; want %t: %s", report.Landed, report.Summary(), test.landed, test.summary)
			}
		})
	}
}

func TestAbsentPassesOnlyOnWhatTheNodesShow(t *testing.T) {
	onGardener := func(n *corev1.Node) {
		n.Annotations[lastApplied] = strings.Replace(n.Annotations[lastApplied], `"lane"`, `"worker.gardener.cloud/pool": "web", "lane"`, 1)
	}
	underPolicy := func(n *corev1.Node) {
		c := &n.Status.Conditions[0]
		c.Message = strings.TrimSuffix(c.Message, ")") + "-0123abcd)"
	}
	const hidden = "use the kubeconfig of the cluster that has the Machines"
	for _, test := range []struct {
		node                  corev1.Node
		key, absent, fromPool string
	}{
		{node("blue", "blue", onGardener), "owner", "", ""},
		{node("blue", "blue", onGardener), "Team", "asks for it", "asks for it"},
		{node("blue", "blue", onGardener), "Lane", "a label of that name", "a label of that name"},
		{node("blue", "blue", onGardener), "k8s-cluster-name", hidden, ""},
		{node("blue", "blue", onGardener, underPolicy), "owner", hidden, ""},
		{node("blue", "blue"), "env", hidden, ""},
		{node("blue", "red", onGardener), "owner", "1 Stale", "1 Stale"},
	} {
		c := criteria(t)
		c.Absent = []string{test.key}
		report := status.JudgeNodes([]corev1.Node{test.node}, c)
		wantSummary(t, report, test.absent == "", test.absent)
		if report.Unverifiable != strings.HasPrefix(test.absent, hidden) {
			t.Errorf("%s: unverifiable is %t", test.key, report.Unverifiable)
		}
		c.Absent, c.AbsentFromPool = nil, c.Absent
		wantSummary(t, status.JudgeNodes([]corev1.Node{test.node}, c), test.fromPool == "", test.fromPool)
	}
}

func TestAbsentFromPoolLeavesTheClassesTagsAlone(t *testing.T) {
	for key, want := range map[string]string{"env": "", "team": "asks for it"} {
		c := criteria(t)
		c.AbsentFromPool = []string{key}
		wantSummary(t, fleet().Judge(c), want == "", want)
	}
}

func showing(synced string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Annotations[tags.SyncedAnnotation] = synced }
}

func TestGatesGoByTheTagsThatANodeShows(t *testing.T) {
	const shown = `{"vm":{"team":"blue","project":"shop","cost":"1"},"instance":{"role":"web"},"nic":{"net":"a"},"disk a":{"cost":"found"},"disk b":{}}`
	for _, test := range []struct{ synced, require, absent, want string }{
		{shown, "project=shop", "owner", ""},
		{shown, "project=web", "", `it is "shop" and must be "web"`},
		{shown, "projekt", "", `there is "project"`},
		{shown, "role", "", "it is missing (on a disk)"},
		{shown, "cost=1", "", `it is "found" and must be "1" (on a disk)`},
		{shown, "k8s-cluster-name", "", "do not show reserved keys"},
		{shown, "team", "Project", "still list it"},
		{shown, "team", "net", "still list it"},
		{`{"vm":{"team":"red","project":"shop"}}`, "project", "", "no current annotation"},
		{`{"vm":`, "team", "project", "no current annotation"},
	} {
		c := criteria(t, test.require)
		c.Absent = strings.Fields(test.absent)
		wantSummary(t, status.JudgeNodes([]corev1.Node{node("blue", "blue", showing(test.synced))}, c), test.want == "", test.want)
	}
}

func TestOnlyTheTagsOfSyncedNodesAreShown(t *testing.T) {
	blocked := func(n *corev1.Node) { n.Status.Conditions = reported(driver.PermissionDenied, "blue") }
	var foreign corev1.Node
	foreign.Name = "by-hand"
	report := status.JudgeNodes([]corev1.Node{
		node("blue", "blue", showing(`{"vm":{"team":"blue"},"disk a":{"backup":"\u001b[1m"},"disk b":{}}`)),
		node("blue", "blue", showing(`{"vm":{"team":"blue","wanted":"x"}}`), blocked), foreign,
	}, criteria(t, "project"))
	var table strings.Builder
	if err := report.WriteTable(&table, false); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(table.String()), " ")
	if !strings.Contains(got, `POOL NODES KIND TAG web 1/2 vm team=blue web 1/2 some disks backup=\x1b[1m pool web:`) || !strings.Contains(got, "does not manage: by-hand") {
		t.Error(table.String())
	}
}
