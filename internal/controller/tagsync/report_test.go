package tagsync_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/tagsync"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

var denied = response{Reason: driver.PermissionDenied, Message: "no right", Differs: true}

func slowly(c call) *response {
	c.wait(time.Minute)
	return nil
}

func TestASlowEditShowsPendingAfterTenSeconds(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.play(slowly)
		f.request("web-0", "red")
		advance(9 * time.Second)
		f.wantWrites(1, 0, 0)
		advance(time.Second)
		f.wantReason("web-0", driver.Pending)
		advance(time.Minute)
		f.wantSynced("web-0", "red")
		f.wantWrites(0, 2, 2)
	})
}

func TestARevertedEditWithdrawsTheOldTrueAtOnce(t *testing.T) {
	for name, between := range map[string]func(*fixture){
		"in one run":       func(*fixture) {},
		"across a restart": func(f *fixture) { f.controller.SetActive(false) },
	} {
		t.Run(name, func(t *testing.T) {
			converged(t, func(f *fixture) {
				f.driver.play(slowly)
				f.request("web-0", "wrong")
				advance(time.Second)
				between(f)
				f.request("web-0", "blue")
				advance(0)
				f.controller.SetActive(true)
				advance(time.Second)
				f.equal("reasons", []string{f.onMachine("web-0").Reason, f.onNode("web-0").Reason}, "[Pending Pending]")
				advance(10 * time.Second)
				f.wantReason("web-0", driver.Pending)
				advance(2 * time.Minute)
				f.wantSynced("web-0", "blue")
			})
		})
	}
}

func TestARevertedEditWithdrawsATrueThatOnlyTheNodeGot(t *testing.T) {
	converged(t, func(f *fixture) {
		f.OnPatch(fakecluster.MachineStatus, refuse(""))
		f.request("web-0", "red")
		advance(moment)
		f.driver.play(slowly)
		f.request("web-0", "wrong")
		advance(time.Second)
		f.request("web-0", "red")
		advance(time.Second)
		f.equal("the Node's reason", f.onNode("web-0").Reason, driver.Pending)
	})
}

func TestDriftShowsAsPendingOnlyIfItsRepairIsSlow(t *testing.T) {
	for name, c := range map[string]struct {
		script func(call) *response
		want   driver.Reason
	}{
		"quick":     {func(c call) *response { c.differs(); c.wait(5 * time.Second); return nil }, driver.Synced},
		"slow":      {func(c call) *response { c.differs(); return slowly(c) }, driver.Pending},
		"throttled": {func(call) *response { return &response{Reason: driver.Pending, Differs: true} }, driver.Pending},
		"slow read": {slowly, driver.Synced},
	} {
		t.Run(name, func(t *testing.T) {
			converged(t, func(f *fixture) {
				f.driver.play(c.script)
				for len(f.driver.takePasses()) == 0 {
					advance(time.Second)
				}
				advance(10 * time.Second)
				f.wantReason("web-0", c.want)
				if c.want == driver.Synced {
					f.wantWrites(0, 0, 0)
				}
			})
		})
	}
}

func TestAFaultThatWasNotYetShownStillWithdrawsTrue(t *testing.T) {
	converged(t, func(f *fixture) {
		f.OnPatch(fakecluster.NodeStatus, refuse(""))
		f.OnPatch(fakecluster.MachineStatus, refuse(""))
		f.driver.answer(denied)
		f.rotate()
		advance(moment)
		f.driver.play(slowly)
		f.rotate()
		advance(0)
		f.OnPatch(fakecluster.NodeStatus, nil)
		f.OnPatch(fakecluster.MachineStatus, nil)
		advance(11 * time.Second)
		f.wantReason("web-0", driver.Pending)
	})
}

func TestAnUnpausedMachineIsNotToldToUnpause(t *testing.T) {
	converged(t, func(f *fixture) {
		f.pause("web-0", "paused")
		f.request("web-0", "red")
		advance(moment)
		f.wantReason("web-0", driver.Paused)
		f.driver.play(slowly)
		f.pause("web-0", "")
		advance(time.Second)
		f.equal("reasons", []string{f.onMachine("web-0").Reason, f.onNode("web-0").Reason}, "[Pending Pending]")
		advance(2 * time.Minute)
		f.wantSynced("web-0", "red")
		f.wantEvents()
	})
}

func TestANodeThatRefusesThePatchKeepsNoTrueOnTheMachine(t *testing.T) {
	converged(t, func(f *fixture) {
		f.OnPatch(fakecluster.NodeStatus, refuse(""))
		f.driver.answer(denied)
		f.rotate()
		advance(moment)
		f.equal("reason", f.onMachine("web-0").Reason, driver.PermissionDenied)

		f.Patches()
		f.copyNodeConditions("web-0", "web-0")
		advance(29 * time.Second)
		f.equal("quick restores, which MCM would answer", f.Patches()[fakecluster.MachineStatus], 0)
		advance(2 * time.Second)
		f.equal("reason", f.onMachine("web-0").Reason, driver.PermissionDenied)

		f.OnPatch(fakecluster.NodeStatus, nil)
		advance(time.Minute)
		f.wantReason("web-0", driver.PermissionDenied)
	})
}

func TestAMachinesPatchIsRetriedThoughItsNodeIsGone(t *testing.T) {
	converged(t, func(f *fixture) {
		f.OnPatch(fakecluster.NodeStatus, func(name string, _ *unstructured.Unstructured) error {
			return apierrors.NewNotFound(corev1.Resource("nodes"), name)
		})
		f.OnPatch(fakecluster.MachineStatus, refuse(""))
		f.driver.answer(denied)
		f.rotate()
		advance(moment)
		f.OnPatch(fakecluster.MachineStatus, nil)
		advance(time.Minute)
		f.equal("reason", f.onMachine("web-0").Reason, driver.PermissionDenied)
	})
}

func TestANodeThatTurnsNotReadyMeanwhileStaysSo(t *testing.T) {
	converged(t, func(f *fixture) {
		f.OnPatch(fakecluster.NodeStatus, func(string, *unstructured.Unstructured) error {
			fakecluster.Edit(f.Cluster, "web-0", func(n *corev1.Node) {
				for i, c := range n.Status.Conditions {
					if c.Type == corev1.NodeReady {
						n.Status.Conditions[i].Status = corev1.ConditionFalse
					}
				}
			})
			f.copyNodeConditions("web-0", "web-0")
			return nil
		})
		f.request("web-0", "red")
		advance(moment)
		f.wantSynced("web-0", "red")
		for _, conditions := range [][]corev1.NodeCondition{
			f.machine("web-0").Status.Conditions, fakecluster.Get[*corev1.Node](f.Cluster, "web-0").Status.Conditions,
		} {
			statuses := map[corev1.NodeConditionType]corev1.ConditionStatus{}
			for _, c := range conditions {
				statuses[c.Type] = c.Status
			}
			f.equal("conditions", statuses, "map[Ready:False VMTagsSynced:True]")
		}
	})
}

func TestOfTwoMachinesOnOneNodeOnlyItsVMsWritesToIt(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addMachine("web-1")
		f.edit("web-1", func(m *v1alpha1.Machine) { m.Labels[v1alpha1.NodeLabelKey] = "web-0" })
		f.request("web-1", "red")
		f.start()
		advance(sweep)
		f.wantSynced("web-0", "blue")
		f.equal("web-1 is current", f.isCurrent("web-1"), true)
		f.wantWrites(2, 1, 2)
	})
}

func TestANodeGetsTheConditionOnlyOnceItHasReady(t *testing.T) {
	scenario(t, func(f *fixture) {
		report := func(kind corev1.NodeConditionType) {
			fakecluster.Edit(f.Cluster, "web-0", func(n *corev1.Node) { n.Status.Conditions = []corev1.NodeCondition{{Type: kind}} })
		}
		report(corev1.NodeNetworkUnavailable)
		f.start()
		advance(moment)
		f.wantWrites(1, 0, 1)
		f.copyNodeConditions("web-0", "web-0")
		advance(sweep)
		f.wantWrites(0, 0, 0)
		report(corev1.NodeReady)
		advance(time.Second)
		f.wantSynced("web-0", "blue")
	})
}

func TestWithoutATargetClusterOnlyTheMachineIsPatched(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.start(func(c *tagsync.Config) { c.Nodes, c.NodeClient = nil, nil })
		advance(moment)
		f.equal("reason", f.onMachine("web-0").Reason, driver.Synced)
		f.wantWrites(1, 0, 1)
	})
}

func TestBesideUpstreamTheAdviceNamesOnlyLegalKeys(t *testing.T) {
	for key, advice := range map[string]string{
		tags.VMPathPrefix + "cost":       `use the annotation "vm.tag.provider.gardener.cloud/cost"`,
		tags.VMPathPrefix + "org/cost":   `remove it, and name the tag in the annotation "provider.gardener.cloud/vm-tags"`,
		tags.VMDomainPrefix + "cost ctr": `remove it, and name the tag in the annotation "provider.gardener.cloud/vm-tags"`,
		tags.NetworkPathPrefix + "web":   `use the annotation "network.tag.provider.gardener.cloud/web"`,
		"not/about/tags":                 "",
	} {
		t.Run(key, func(t *testing.T) {
			scenario(t, func(f *fixture) {
				f.edit("web-0", func(m *v1alpha1.Machine) { m.Spec.NodeTemplateSpec.Labels = map[string]string{key: "1"} })
				f.converge(func(c *tagsync.Config) { c.BesideUpstream = true })
				if advice == "" {
					f.wantSynced("web-0", "blue")
					return
				}
				f.wantReason("web-0", driver.InvalidTag)
				if message := f.onMachine("web-0").Message; !strings.Contains(message, advice) {
					t.Errorf("got %q, want the advice %q", message, advice)
				}
			})
		})
	}
}

func TestACloudsTextIsMadeSafeToPrint(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.answer(response{
			Reason: driver.PolicyDenied, Message: "no\u202eyes", Warnings: []string{"\u202e"},
			Changes: []driver.TagChange{{Resource: "disk \u202e", Key: "team", New: new("blue"), Cause: ledger.Drift}},
		})
		f.rotate()
		advance(moment)
		f.equal("message", condition.Text(f.onNode("web-0")), `no\u202eyes`)
		f.wantEvents(`Normal TagDriftRepaired add "team"="blue" on disk \u202e`, `Warning PolicyDenied no\u202eyes`,
			`Warning UnknownField MachineClass "web": \u202e`)
	})
}

func TestEventsGoByTheCauseOfAChange(t *testing.T) {
	change := func(resource, key string, from, to *string, cause ledger.Cause) driver.TagChange {
		return driver.TagChange{Resource: resource, Key: key, Old: from, New: to, Cause: cause}
	}
	ours, theirs := new("ours"), new("theirs")
	converged(t, func(f *fixture) {
		f.driver.answer(response{
			Reason: driver.Synced,
			Changes: []driver.TagChange{
				change("VM", "edited", theirs, ours, ledger.Edit), change("VM", "dropped", ours, nil, ledger.Edit),
				change("VM", "cost", theirs, ours, ledger.Overwrite), change("disk a", "cost", theirs, ours, ledger.Overwrite),
				change("NIC b", "app", nil, ours, ledger.Drift),
			},
			Released: []driver.TagChange{change("VM", "old", theirs, theirs, ledger.Edit)},
		})
		f.request("web-0", "red")
		advance(moment)
		f.wantEvents(`Normal TagOverwritten change "cost" from "theirs" to "ours" on VM, disk a`,
			`Normal TagDriftRepaired add "app"="ours" on NIC b`, `Normal TagReleased leave "old"="theirs" on VM`)
	})
}

func TestAFaultIsAnnouncedOnceAcrossSweepsAndRestarts(t *testing.T) {
	converged(t, func(f *fixture) {
		f.driver.answer(denied)
		advance(2 * sweep)
		f.start()
		advance(sweep)
		f.wantEvents("Warning PermissionDenied no right")
		f.wantWrites(0, 1, 1)
	})
}

func TestAWarningIsAnnouncedOncePerClass(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addMachine("web-1")
		f.driver.answer(response{Reason: driver.Synced, Warnings: []string{"unknown field"}})
		f.start()
		advance(sweep)
		f.wantEvents(`Warning UnknownField MachineClass "web": unknown field`)
	})
}

func TestNodeLabelsArePassedOn(t *testing.T) {
	scenario(t, func(f *fixture) {
		got := map[string]map[string]string{}
		f.driver.answer(response{Reason: driver.Synced, NodeLabels: map[string]string{"type": "spot"}})
		f.converge(func(c *tagsync.Config) {
			c.OnNodeLabels = func(machine string, labels map[string]string) { got[machine] = labels }
		})
		f.equal("labels", got, "map[web-0:map[type:spot]]")
	})
}

func TestTheGaugeCountsMachinesByReason(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.addPool("db", "main", 4)
		f.driver.play(func(c call) *response {
			return map[string]*response{"db-0": &denied, "db-1": {Reason: driver.Pending}, "db-3": {Reason: driver.IdentityChanged}}[c.name]
		})
		f.converge()
		fakecluster.Delete[*v1alpha1.Machine](f.Cluster, "db-2")
		advance(0)
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(f.controller)
		families, err := registry.Gather()
		f.equal("error", err, nil)
		counts := map[string]float64{}
		for _, metric := range families[0].Metric {
			if count := metric.Gauge.GetValue(); count > 0 {
				counts[metric.Label[0].GetValue()] = count
			}
		}
		f.equal(families[0].GetName(), counts, "map[IdentityChanged:1 Pending:1 PermissionDenied:1 Synced:1]")
	})
}
