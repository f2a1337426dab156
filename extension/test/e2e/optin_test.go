package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/sidecar"
	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/monitoring"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

func (s shoot) waitFor(reason driver.Reason, want map[string]string) {
	s.e.Helper()
	s.e.eventually(func() error { return s.Reports(s.e.ctx, reason, want) })
}

// touch writes MCM's Deployment as anyone but gardenlet might.
func (s shoot) touch() error {
	return world.Client.Patch(s.e.ctx, sidecar.Deployment(s.Namespace), client.RawPatch(types.MergePatchType, []byte("{}")))
}

func TestRunningVMsGetTheirTagsAndKeepThemAfterOptingOut(t *testing.T) {
	t.Parallel()
	for _, cloud := range simulators.Names {
		t.Run(cloud, func(t *testing.T) {
			e := parallel(t)
			s := e.runningShoot(cloud, machines(1))
			s.waitFor("", map[string]string{"cost-center": ""})
			upstream := s.deployment().Spec.Template

			s.edit(optIn(teamBlue))
			want := map[string]string{"cost-center": "4711", "team": "blue", "cluster": "docks-" + s.Object.Name}
			s.waitFor(driver.Synced, want)
			generation := s.deployment().Generation
			s.edit(machines(2))
			s.waitFor(driver.Synced, want)

			// The running sidecar follows a new providerConfig, and a typo in a pool is no ill health.
			s.edit(optIn(landscape.Config(`"tags": {"vm": {"tier": "gold"}}`)))
			want["team"], want["tier"] = "", "gold"
			s.waitFor(driver.Synced, want)
			s.Object.Spec.Provider.Workers[0].Annotations = map[string]string{"vm.tags.provider.gardener.cloud/team": "red"}
			s.reconcile()
			s.waitFor(driver.InvalidTag, want)
			s.waitForHealth(gardencorev1beta1.LastOperationStateSucceeded, gardencorev1beta1.ConditionTrue, "")
			if got := s.deployment().Generation; got != generation {
				t.Errorf("MCM's generation went from %d to %d", generation, got)
			}

			if vms, err := s.VMs(e.ctx); err != nil || tags.ParseSynced(vms[0].SyncedTags)["vm"]["tier"] != "gold" {
				t.Errorf("the Node does not show the tag of the providerConfig: %+v, %v", vms, err)
			}

			s.edit(optOut)
			if diff := cmp.Diff(upstream, s.deployment().Spec.Template); diff != "" {
				t.Errorf("the pod differs from the one before opting in:\n%s", diff)
			}
			s.wantObjects(0)
			s.waitFor("", want)
			e.eventually(func() error {
				vms, err := s.VMs(e.ctx)
				for _, vm := range vms {
					if vm.Launches != 1 || !slices.ContainsFunc(vm.Resources, func(r sim.Resource) bool { return r.Kind == sim.VM }) {
						t.Fatalf("%s was launched %d times and has %v", vm.Machine.Name, vm.Launches, vm.Resources)
					}
					if vm.Machine.Annotations[tags.LedgerAnnotation] != "" || condition.Find(vm.Machine.Status.Conditions).Type != "" || vm.SyncedTags != "" {
						return fmt.Errorf("%s keeps its ledger, its condition or its Node's tags", vm.Machine.Name)
					}
				}
				return err
			})
		})
	}
}

func TestOnlyImageAndEnvironmentChangeInThatShootWhateverTheWebhooksOrder(t *testing.T) {
	t.Parallel()
	for _, cloud := range simulators.Names {
		for _, providerRunsLast := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/providerRunsLast=%t", cloud, providerRunsLast), func(t *testing.T) {
				e := parallel(t)
				s, neighbour := e.newShoot(cloud), e.runningShoot(cloud)
				if providerRunsLast {
					e.must(stack.Update(e.ctx, s.Core.CoreV1().Namespaces(), s.Namespace, func(ns *corev1.Namespace) {
						ns.Labels[landscape.ProviderRunsLast] = "true"
					}))
				}
				s.reconcile()
				before := s.deployment()

				s.edit(optIn(""))
				s.wantImage(driverImage)
				after, policy := s.deployment(), s.policySecret()
				container := sidecar.Container(after)
				if !slices.Contains(container.Env, corev1.EnvVar{Name: "MCM_DRIVER_TAG_RESYNC_PERIOD", Value: "10m"}) {
					t.Errorf("the operator's setting is not among %v", container.Env)
				}
				container.Image, container.Env = landscape.UpstreamImage, nil
				if diff := cmp.Diff(before.Spec, after.Spec); diff != "" {
					t.Errorf("more than image and environment changed:\n%s", diff)
				}

				s.reconcile()
				e.must(s.touch())
				if got := s.deployment().Generation; got != after.Generation {
					t.Errorf("a repeated reconciliation took the generation from %d to %d", after.Generation, got)
				}
				if s.policySecret().ResourceVersion != policy.ResourceVersion {
					t.Error("a repeated reconciliation changed the policy")
				}
				neighbour.reconcile()
				neighbour.wantImage(landscape.UpstreamImage)
				neighbour.wantObjects(0)
			})
		}
	}
}

func TestTheSidecarIsNotSwappedBeforeThePolicyIsWritten(t *testing.T) {
	e := parallel(t)
	s := e.runningShoot("aws")
	landscape.OptIn(s.Object, "")
	// This is also what a Shoot's deletion does: it writes MCM and no Extension.
	s.steps(s.Begin, s.DeployMCM)
	s.wantImage(landscape.UpstreamImage)

	// The controller does not act on an Extension that waits for its state.
	ex := s.createExtension(map[string]string{"gardener.cloud/operation": "wait-for-state"})
	s.steps(s.DeployMCM)
	s.wantImage(landscape.UpstreamImage)

	s.reconcile()
	s.wantImage(driverImage)
	s.wantObjects(4)

	// Nor does the loss of the Extension swap it back.
	e.must(world.Client.Patch(e.ctx, ex, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))))
	e.must(world.Client.Delete(e.ctx, ex))
	e.eventually(func() error { return s.extensionIsGone() })
	s.steps(s.DeployMCM)
	s.wantImage(driverImage)
}

func TestAShootThatTheDriverCannotServeIsLeftAloneWithAReason(t *testing.T) {
	t.Parallel()
	for reason, edit := range map[string]func(*gardencorev1beta1.Shoot){
		"UnsupportedCloud": func(s *gardencorev1beta1.Shoot) { s.Spec.Provider.Type = "openstack" },
		"NoWorkers":        func(s *gardencorev1beta1.Shoot) { s.Spec.Provider.Workers = nil },
		"SelfHosted": func(s *gardencorev1beta1.Shoot) {
			s.Spec.Provider.Workers[0].ControlPlane = &gardencorev1beta1.WorkerControlPlane{}
		},
	} {
		t.Run(reason, func(t *testing.T) {
			s := parallel(t).newShoot("aws")
			// The garden refuses this, unless its admission is down.
			landscape.OptIn(s.Object, "")
			edit(s.Object)
			s.reconcile()
			if c := s.condition(v1alpha1.PolicyWritten); c.Status != gardencorev1beta1.ConditionFalse || c.Reason != reason {
				t.Errorf("the Extension reports %+v", c)
			}
			s.wantObjects(0)
			if reason != "NoWorkers" {
				s.wantImage(landscape.UpstreamImage)
			}
			s.waitForHealth(gardencorev1beta1.LastOperationStateSucceeded, gardencorev1beta1.ConditionTrue, "")
			optOut(s.Object)
			s.reconcile()
			s.e.must(s.extensionIsGone())
		})
	}
}

func TestMonitoringIsWhereTheShootsPrometheusAndPlutonoLook(t *testing.T) {
	e := parallel(t)
	s := e.runningShoot("aws", optIn(""))
	objects := s.objects()
	for _, kind := range []string{"ServiceMonitor", "PrometheusRule"} {
		if got := objects[kind].GetLabels()["prometheus"]; got != "shoot" {
			t.Errorf("the %s has the label prometheus=%q", kind, got)
		}
	}
	dashboard, _, _ := unstructured.NestedString(objects["ConfigMap"].Object, "data", "mcm-driver.json")
	if dashboard != monitoring.Dashboard || objects["ConfigMap"].GetLabels()["dashboard.monitoring.gardener.cloud/shoot"] != "true" {
		t.Errorf("the dashboard's ConfigMap has the labels %v and %d bytes", objects["ConfigMap"].GetLabels(), len(dashboard))
	}
	rules := fmt.Sprint(objects["PrometheusRule"].Object["spec"])
	if alerts := strings.Count(rules, "alert:"); alerts == 0 || strings.Count(rules, "visibility:") != alerts {
		t.Errorf("not every alert has a visibility: %s", rules)
	}

	// The ServiceMonitor must find a port of the Service that Gardener's deployer wrote.
	selector, _, _ := unstructured.NestedStringMap(objects["ServiceMonitor"].Object, "spec", "selector", "matchLabels")
	endpoints, _, _ := unstructured.NestedSlice(objects["ServiceMonitor"].Object, "spec", "endpoints")
	var services corev1.ServiceList
	e.must(world.Client.List(e.ctx, &services, client.InNamespace(s.Namespace), client.MatchingLabels(selector)))
	port := sidecar.Container(s.deployment()).Ports[0].ContainerPort
	if len(services.Items) != 1 || !slices.ContainsFunc(services.Items[0].Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Name == endpoints[0].(map[string]any)["port"] && p.Port == port
	}) {
		t.Errorf("%v does not reach the sidecar's port through %v", endpoints, services.Items)
	}
}
