package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/moto"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// mainScenario adds, changes and removes a tag through each source, on running machines. MCM and the
// sidecar must be running.
func mainScenario(e *env) {
	mainScenarioWith(e, pathKey)
}

// mainScenarioWith takes the prefix for one of the two labels.
func mainScenarioWith(e *env, prefix string) {
	e.createPool(2, stack.Template{}, nil)
	ids := e.providerIDs()

	set := func(value string) {
		e.must(e.pool.SetClassTags(e.ctx, kv{"from-class": value}))
		e.edit(func(t *stack.Template) {
			t.Annotations["provider.gardener.cloud/vm-tags"] = "from-map: " + value
			t.Annotations[domainKey+"from-annotation"] = value
			t.Labels[prefix+"from-path"] = value
			t.Labels[domainKey+"from-domain"] = value
		})
		e.waitFor(driver.Synced, "5 tags on the VM", "2 disks")
		e.wantTags(kv{"from-map": value, "from-annotation": value, "from-path": value, "from-domain": value, "from-class": value})
	}
	set("007")
	set("no")
	e.wantClaims(kv{"from-map": "no", "from-annotation": "no", "from-path": "no", "from-domain": "no", "from-class": "no"})

	e.must(e.pool.SetClassTags(e.ctx, nil))
	e.edit(func(t *stack.Template) { *t = stack.Template{} })
	e.waitFor(driver.Synced, "0 tags")
	e.wantTags(nil, "from-map", "from-annotation", "from-path", "from-domain", "from-class")
	e.wantClaims(nil)

	if after := e.providerIDs(); !slices.Equal(ids, after) {
		e.t.Errorf("the VMs were %v and are now %v", ids, after)
	}
}

func TestEverySourceRetagsInPlace(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start()
		mainScenario(e)
		e.wantNoCalls(sim.Delete)
		e.wantOneVMEach()
		// checkLogs finds no token; this shows that MCM did try to log one.
		e.waitLog(e.sidecar, "replacing placeholder <<BOOTSTRAP_TOKEN>> with", ".<redacted>")
	})
}

type motoAccount struct{ *moto.Server }

func (motoAccount) Provider() string { return "AWS" }
func (motoAccount) Args() []string   { return nil }

func TestEverySourceRetagsInPlaceOnMoto(t *testing.T) {
	t.Parallel()
	needCluster(t)
	server, err := moto.Start(t.Context())
	if errors.Is(err, moto.ErrNotInstalled) {
		missing(t, err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	e := envOn(t, cluster, "moto", motoAccount{server})
	e.resources = server.Resources
	e.start()
	mainScenario(e)
}

func TestNewVMsAreBornWithTheirTags(t *testing.T) {
	e := newEnv(t, "azure")
	e.start()
	e.createPool(2, stack.Template{}, kv{"tier": "b"})
	e.setLabel(pathKey+"unit", "orchid")
	e.waitFor(driver.Synced)

	e.world.ResetCounts()
	unrecorded := make(chan string, 10)
	stop := e.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		if call.Kind == sim.Create {
			list, _ := e.machineClient().List(e.ctx, listAll)
			for _, machine := range list.Items {
				if !strings.Contains(machine.Annotations["provider.gardener.cloud/owned-tags"], `"unit"`) {
					unrecorded <- machine.Name
				}
			}
		}
		return sim.None
	}})
	e.scale(3)
	e.waitFor(driver.Synced)
	stop()
	e.wantTags(kv{"unit": "orchid", "tier": "b"})
	e.wantNoCalls(sim.TagWrite)
	if len(unrecorded) > 0 {
		t.Errorf("%s was launched before its record was stored", <-unrecorded)
	}

	t.Log("a change of the class alone needs no resync")
	e.world.ResetCounts()
	e.must(e.pool.SetClassTags(e.ctx, kv{"tier": "a"}))
	e.waitFor(driver.Synced)
	e.wantTags(kv{"tier": "a"})
	e.wantNoCalls(sim.Create, sim.Delete)
}

func TestNodesKeepSyncingBesideKeysThatNoNodeCanHold(t *testing.T) {
	e := newEnv(t, "gcp")
	e.start(fastSweeps)
	e.createPool(2, stack.Template{}, nil)
	taint := corev1.Taint{Key: "lane", Value: "fast", Effect: corev1.TaintEffectNoSchedule}
	e.edit(func(t *stack.Template) {
		t.Labels[pathKey+"book"] = "42"
		t.Labels[domainKey+"owner"] = "jo@example.com"
		t.Annotations[pathKey+"shelf"] = "7"
		t.Labels["not/a/tag"] = "x"
		t.Labels["lane"] = "fast"
		t.Spec.Taints = []corev1.Taint{taint}
	})
	e.waitFor(driver.Synced)
	e.wantTags(kv{"book": "42", "shelf": "7", "owner": "jo_example_com"}, "lane")
	e.everyNode(func(node *corev1.Node) error {
		if !nodetemplate.HasTaint(node.Spec.Taints, taint) {
			return fmt.Errorf("taints are %v", node.Spec.Taints)
		}
		return has(node.Labels, kv{"lane": "fast"}, domainKey+"owner")
	})
	e.waitEvent("Warning", "InvalidNodeKey", "not/a/tag")
	e.wantIdle()
	e.waitFor(driver.Synced)
	e.must(has(e.first().Spec.NodeTemplateSpec.Labels, kv{pathKey + "book": "42"}))

	e.edit(func(t *stack.Template) { *t = stack.Template{} })
	e.waitFor(driver.Synced)
	e.everyNode(func(node *corev1.Node) error {
		if len(node.Spec.Taints) > 0 {
			return fmt.Errorf("taints are %v", node.Spec.Taints)
		}
		return has(node.Labels, nil, "lane")
	})
}

func TestDriftIsRepairedAndOthersTagsStay(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start(fastSweeps)
		e.createPool(1, labels(kv{pathKey + "app": "mill", pathKey + "fund": "20"}), nil)
		name := e.first().Name
		volume := e.cloud.AttachVolume(name)
		volumeVersion := e.resource(volume).Version
		for _, r := range e.resources(name) {
			e.world.EditTags(r.ID, func(tags kv) { tags["audit"] = "on" })
		}
		e.waitFor(driver.Synced, "1 attached volume not ours")

		e.t.Log("only the resource that lacks a tag is written")
		before := e.resources(name)
		last := len(before) - 1
		e.world.EditTags(before[last].ID, func(tags kv) { delete(tags, "app") })
		e.eventually(func() error { return e.tagged(name, kv{"app": "mill", "audit": "on"}) })
		for i, r := range e.resources(name)[:last] {
			if r.Version != before[i].Version {
				e.t.Errorf("%s %s was written", r.Kind, r.ID)
			}
		}

		e.t.Log("the declared value wins, and an event keeps the other")
		e.world.EditTags(before[1].ID, func(tags kv) { tags["fund"] = "10" })
		e.waitEvent("Normal", "TagDriftRepaired", `"fund" from "10" to "20"`)
		e.wantTags(kv{"fund": "20"})
		e.waitMetric("mcm_tag_sync_drift_repairs_total", 2)

		e.dropLabel(pathKey + "app")
		e.waitFor(driver.Synced)
		e.wantTags(kv{"audit": "on", "fund": "20"}, "app")
		e.wantIdle()

		e.scale(0)
		e.waitForSize(0)
		if left := e.resources(name); len(left) > 0 {
			e.t.Errorf("deletion left %v", left)
		}
		if got := e.resource(volume); got.ID != volume || got.Version != volumeVersion {
			e.t.Errorf("the persistent volume was tagged or deleted: %+v", got)
		}
	})
}

func TestPauseComparesAndWritesNothing(t *testing.T) {
	e := newEnv(t, "azure")
	const pause = "provider.gardener.cloud/tag-sync"
	e.start()
	e.createPool(1, labels(kv{pathKey + "team": "blue", pathKey + "old": "x"}), nil)
	old := e.first().Name
	e.world.ResetCounts()
	e.edit(func(t *stack.Template) {
		t.Annotations[pause] = "paused"
		t.Labels = kv{pathKey + "team": "green"}
	})
	e.waitFor(driver.Paused, `"team"`, `"old"`, pause)

	t.Log("a new VM still gets the pool's tags")
	e.scale(2)
	e.eventually(func() error {
		members := e.pool.Members()
		i := slices.IndexFunc(members, func(m *v1alpha1.Machine) bool { return m.Name != old })
		if i < 0 {
			return errors.New("no second machine")
		}
		return errors.Join(e.reports(members[i], driver.Synced), e.tagged(members[i].Name, kv{"team": "green"}, "old"))
	})
	e.wantNoCalls(sim.TagWrite)
	e.must(e.tagged(old, kv{"team": "blue", "old": "x"}))

	e.edit(func(t *stack.Template) { delete(t.Annotations, pause) })
	e.waitFor(driver.Synced)
	e.wantTags(kv{"team": "green"}, "old")
}

func TestKeysAreMappedToEachCloudsFormat(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start(fastSweeps)
		template := labels(kv{pathKey + "BuildRing": "Inner", pathKey + "rel": "V2.4", pathKey + "example.org/tier": "gold"})
		echo := kv{"aws": domainKey + "rel", "azure": "vm.tag.provider.gardener.cloud_rel", "gcp": "vm_tag_provider_gardener_cloud_rel"}[e.cloudName]
		e.createPool(1, template, kv{echo: "copy"})
		switch e.cloudName {
		case "aws":
			e.wantTags(kv{"BuildRing": "Inner", "rel": "V2.4", "example.org/tier": "gold"}, echo)
		case "gcp":
			e.wantTags(kv{"buildring": "inner", "rel": "v2_4", "example_org_tier": "gold"}, echo)
			e.waitFor(driver.Synced, `"rel=V2.4" to "rel=v2_4"`)
		case "azure":
			e.wantTags(kv{"BuildRing": "Inner", "rel": "V2.4", "example.org_tier": "gold"}, echo)
			e.waitFor(driver.Synced, `"example.org/tier=gold" to "example.org_tier=gold"`)

			e.t.Log("a change of case is no change")
			e.world.ResetCounts()
			e.edit(func(t *stack.Template) {
				delete(t.Labels, pathKey+"BuildRing")
				t.Labels[pathKey+"buildring"] = "Inner"
			})
			e.waitFor(driver.Synced)
			e.wantNoCalls(sim.TagWrite)
			e.wantTags(kv{"BuildRing": "Inner"})

			e.edit(func(t *stack.Template) { t.Labels[pathKey+"zone"], t.Labels[pathKey+"ZONE"] = "x", "y" })
			e.waitFor(driver.InvalidTag, pathKey+"zone", pathKey+"ZONE")
			e.wantTags(kv{"ZONE": "y"}, "zone")
		}
		e.wantIdle()
	})
}

func TestNetworkTags(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		const prefix = "network.tag.provider.gardener.cloud/"
		e.start("--allow-network-tags=team-*,kubernetes-*")
		e.createPool(1, stack.Template{}, nil)
		own := e.resources(e.first().Name)[0].NetworkTags
		want := func(extra ...string) {
			e.t.Helper()
			if got := e.resources(e.first().Name)[0].NetworkTags; !slices.Equal(got, slices.Concat(own, extra)) {
				e.t.Fatalf("network tags are %v, want %v and %v", got, own, extra)
			}
		}
		e.setLabel(prefix+"team-web", "")
		if e.cloudName != "gcp" {
			e.waitFor(driver.InvalidTag, prefix+"team-web", "no network tags")
			return
		}
		// The other is the class's.
		e.waitFor(driver.Synced, "2 network tags")
		want("team-web")
		e.wantClaims(nil, "team-web")

		e.edit(func(t *stack.Template) {
			t.Labels[prefix+"allow-ssh"], t.Labels[prefix+"kubernetes-io-role-master"] = "", ""
		})
		e.waitFor(driver.InvalidTag, "allow-ssh", "--allow-network-tags", "kubernetes-io-role-master", "reserved")
		want("team-web")

		e.edit(func(t *stack.Template) { t.Labels = nil })
		e.waitFor(driver.Synced)
		want()
	})
}

func TestWithoutATargetCluster(t *testing.T) {
	e := newEnv(t, "gcp")
	e.NoTarget = true
	e.start()
	e.createPool(1, labels(kv{pathKey + "team": "blue"}), nil)
	e.setLabel(pathKey+"team", "green")
	e.waitFor(driver.Synced)
	e.wantTags(kv{"team": "green"})
}

func TestOneChangeCostsAtMostFourKubernetesWrites(t *testing.T) {
	e := newEnv(t, "aws")
	e.start()
	e.createPool(3, labels(kv{pathKey + "before": "1"}), nil)
	e.waitForNodeSync()
	// The ledger, the Node's condition and the Machine's. Trimming the ledger is off the edit's path. On a busy host, a
	// write that meets one of MCM's is repeated and a slow pass shows Pending first, so there are a few tries.
	for try := 1; ; try++ {
		key := fmt.Sprint("after", try)
		e.Proxy.ResetWrites()
		e.edit(func(t *stack.Template) { t.Labels = kv{pathKey + key: "1"} })
		e.waitFor(driver.Synced)
		e.wantClaims(kv{key: "1"})
		ours := e.ownWrites()
		if len(ours) > 0 && len(ours) <= 4*3 {
			break
		}
		if try == 4 {
			t.Fatalf("%d writes for 3 machines: %v", len(ours), ours)
		}
		e.waitForNodeSync()
	}
	e.waitMetric(`mcm_tag_sync_machines{reason="Synced"}`, 3)
	e.waitMetric("mcm_tag_sync_duration_seconds_count", 3)
	e.waitMetric(`mcm_tag_sync_batch_size_count{kind="read",provider="aws"}`, 1)
	e.waitMetric(`mcm_cloud_api_driver_request_duration_seconds_count{operation="update_machine",provider="aws"}`, 3)
}
