package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/cli/check"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// TestCommandsOnAWholeCluster has an API server of its own, since volumes and --all-namespaces span a cluster.
func TestCommandsOnAWholeCluster(t *testing.T) {
	t.Parallel()
	needCluster(t)
	own := startOwnCluster(t)
	cloud := simulators.New("aws")
	t.Cleanup(cloud.Close)
	for _, s := range []struct {
		namespace string
		scenario  func(*env)
	}{{"volumes", auditVolumesAndNamespaces}, {"cleanup", cleanUpAfterTheSidecar}} {
		t.Run(s.namespace, func(t *testing.T) {
			e := &env{t: t, ctx: t.Context(), cloudName: "aws", cloud: cloud, world: cloud.World(), resources: cloud.World().Resources}
			var err error
			e.Shoot, err = own.NewShoot(e.ctx, s.namespace, cloud)
			e.must(err)
			defer e.Stop()
			e.pool = e.Pool("web")
			s.scenario(e)
		})
	}
}

func auditVolumesAndNamespaces(e *env) {
	machine := e.adoptPool(1, labels(nil))[0].Name
	volume, err := e.CreateVolume(e.ctx, e.cloud, "data", kv{"volume.tag.provider.gardener.cloud/app": "shop"})
	e.must(err)
	_, err = e.BindVolume(e.ctx, corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nfs.example.com", Path: "/"}}, "share", nil)
	e.must(err)
	taken, err := e.CreateVolume(e.ctx, e.cloud, "taken", nil)
	e.must(err)
	e.must(stack.Update(e.ctx, e.Core.CoreV1().PersistentVolumes(), taken.Name, func(pv *corev1.PersistentVolume) {
		status := condition.VolumeStatus{Reason: driver.Synced, Message: "done", Namespace: "elsewhere", UID: pv.UID}
		status.Digest = tags.Digest{Pool: "0123abcd", Class: "0123abcd"}
		pv.Annotations = kv{tags.LedgerAnnotation: "{}", tags.StatusAnnotation: status.String()}
	}))
	e.wantStates(e.auditJSON(0), volume.Name, "app")

	e.must(e.SetPolicy(e.ctx, "claimKeys: [app]"))
	table, _ := e.look(2, "audit")
	e.wantMentions(table, "the PersistentVolumes could not be read", "--target-kubeconfig", "6 of 6 resources comply, but")
	table, _ = e.look(0, "audit", "--target-kubeconfig", "none")
	e.wantMentions(table, "Left out: volumes without the cluster's marks")
	table, _ = e.look(1, "audit", "--target-kubeconfig", e.Kubeconfig)
	e.wantMentions(table, volume.Name+" volume "+volume.ID+" app shop - missing", "(volumes) - 0 2 1 50%")
	table, _ = e.look(0, "status", "--volumes", "--target-kubeconfig", e.Kubeconfig)
	e.wantMentions(table, "the driver of another namespace: "+taken.Name)
	if account := e.checkJSON(0, "--target-kubeconfig", e.Kubeconfig); !slices.ContainsFunc(account.Permissions, func(p check.Test) bool {
		return slices.Equal(p.Uses, []driver.Use{driver.ForVolumes}) && p.Result == "granted"
	}) {
		e.t.Errorf("check did not use the volume: %+v", account)
	}

	table, _ = e.look(2, "check")
	e.wantMentions(table, "the tags of the volumes are unknown", "--target-kubeconfig")

	// MCM cannot read this Machine either. The namespace comes first, and must not stop the other.
	e.kubectl("", "create", "namespace", "broken")
	e.kubectl(`{"apiVersion": "machine.sapcloud.io/v1alpha1", "kind": "Machine", "metadata": {"namespace": "broken", "name": "unquoted"},
		"spec": {"nodeTemplate": {"metadata": {"labels": {"cost": 4711}}}}}`, "create", "-f", "-")
	text, err := os.ReadFile(e.Kubeconfig)
	e.must(err)
	dir := e.t.TempDir()
	e.must(os.WriteFile(filepath.Join(dir, e.Namespace), text, 0o600))
	report := e.auditJSON(2, "-A", "--target-kubeconfig", filepath.Join(dir, "{namespace}"))
	e.wantStates(report, volume.Name, "app", "volume missing")
	e.wantStates(report, machine, "Name", onAll("ok")...)
	if p := report.Problems; len(p) != 1 || p[0].Namespace != "broken" || !strings.Contains(p[0].Message, "broken/unquoted") {
		e.t.Errorf("the problems are %+v", p)
	}
	table, _ = e.look(2, "check", "-A", "--target-kubeconfig", "none")
	e.wantMentions(table, "broken/unquoted", "Namespace volumes: the AWS credentials")
}

func cleanUpAfterTheSidecar(e *env) {
	core, err := e.StartMCM()
	e.must(err)
	e.startSidecar(shortTrial)
	// The pool sets one of the two labels itself, so that one is not the driver's.
	template := labels(kv{domainKey + "team": "blue", driver.CapacityTypeLabel: "reserved"})
	template.Annotations = kv{tags.NodeLabelsAnnotation: "zone-id,capacity-type", tags.InitialTaintsAnnotation: "example.com/cni:NoSchedule"}
	template.Annotations[tags.SettingPrefix+"http-hop-limit"] = "3"
	e.createPool(2, template, nil)
	e.waitForNodeSync()
	withSettings(e).waitForSettings("http-hop-limit", driver.Synced)
	trials := func() []byte {
		secret, err := e.Core.CoreV1().Secrets(e.Namespace).Get(e.ctx, trial.Secret, metav1.GetOptions{})
		e.must(err)
		return secret.Data[trial.Key]
	}
	e.everyNode(func(node *corev1.Node) error {
		if node.Labels[driver.ZoneIDLabel] == "" || node.Annotations[nodetemplate.TaintsAppliedAnnotation] == "" ||
			node.Annotations[tags.SyncedAnnotation] != `{"vm":{"team":"blue"}}` {
			return fmt.Errorf("the Node has only %v and %v", node.Labels, node.Annotations)
		}
		return nil
	})
	_, refusal := e.throughProxy(1, "cleanup", "-n", e.Namespace)
	e.wantMentions(refusal, "the driver is still running", "holds the lease machine-controller")
	e.sidecar.Stop(syscall.SIGTERM)
	core.Kill()
	e.kubectl("", "delete", "-n", e.Namespace, "lease/machine-controller")
	e.look(0, "audit", "--require", "team=blue", "--volumes=false")

	volume, err := e.CreateVolume(e.ctx, e.cloud, "data", nil)
	e.must(err)
	e.must(stack.Update(e.ctx, e.Core.CoreV1().PersistentVolumes(), volume.Name, func(pv *corev1.PersistentVolume) {
		status := condition.VolumeStatus{Reason: driver.Synced, Message: "done", Namespace: e.Namespace, UID: pv.UID}
		status.Digest = tags.Digest{Pool: "0123abcd", Class: "0123abcd"}
		pv.Annotations = kv{tags.LedgerAnnotation: "{}", tags.StatusAnnotation: status.String(), "example.com/keep": "this"}
	}))
	first, second := e.pool.Members()[0], e.pool.Members()[1]
	everything := []string{"Machine/" + first.Name, "Node/" + e.node(second).Name, "PersistentVolume/" + volume.Name, "label " + driver.ZoneIDLabel,
		"condition VMSettingsSynced", tags.SettingsLedgerAnnotation, "Secret/" + trial.Secret + " key " + trial.Key}
	e.Proxy.ResetWrites()
	preview, _ := e.throughProxy(0, "cleanup", "-n", e.Namespace, "--dry-run")
	e.wantMentions(preview, append(everything, "would remove")...)
	// Another cluster's volumes must not pass for this one's.
	_, complaint := e.throughProxy(1, "cleanup", "-n", e.Namespace, "--dry-run", "--target-kubeconfig", cluster.Kubeconfig)
	e.wantMentions(complaint, "does not have the Machines' Nodes")
	// A mistyped namespace has no lease that would stop the command.
	mistyped, _ := e.throughProxy(0, "cleanup", "-n", "wrong", "--target-kubeconfig", e.Kubeconfig)
	e.wantMentions(mistyped, "removed nothing", "No Machine was found", "tagged them: cleanup, elsewhere.")
	selected, _ := e.throughProxy(0, "cleanup", "-n", e.Namespace, "-l", "name=other", "--target-kubeconfig", e.Kubeconfig)
	e.wantMentions(selected, "is about all pools")
	if writes := e.Proxy.Writes(); len(writes) > 0 {
		e.t.Fatalf("a dry run, a mistyped namespace or a selector that matches nothing wrote %v", writes)
	}

	// While one Machine refuses writes, its Node must keep the record of the initial taints. The other's Node dies
	// just before the Machine's conditions are replaced.
	e.Proxy.Refuse(func(w stack.Write) bool { return strings.Contains(w.Path, "/machines/"+second.Name) })
	die := sync.OnceFunc(func() {
		patch, _ := json.Marshal(map[string]v1alpha1.MachineStatus{"status": {Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}, condition.Find(first.Status.Conditions),
		}}})
		if _, err := e.machineClient().Patch(e.ctx, first.Name, "application/merge-patch+json", patch, metav1.PatchOptions{}, "status"); err != nil {
			e.t.Error(err)
		}
	})
	e.Proxy.BeforeWrite(func(w stack.Write) {
		if strings.HasSuffix(w.Path, "/machines/"+first.Name+"/status") {
			die()
		}
	})
	_, complaint = e.throughProxy(1, "cleanup", "-n", e.Namespace)
	e.wantMentions(complaint, "clean Machine "+second.Name)
	e.must(has(e.node(second).Annotations, kv{nodetemplate.TaintsAppliedAnnotation: "example.com/cni:NoSchedule"}))
	e.Proxy.Refuse(nil)
	e.throughProxy(0, "cleanup", "-n", e.Namespace)

	for _, member := range []*v1alpha1.Machine{first, second} {
		machine, err := e.machineClient().Get(e.ctx, member.Name, metav1.GetOptions{})
		e.must(err)
		node := e.node(machine)
		e.must(has(machine.Annotations, nil, tags.LedgerAnnotation, tags.SettingsLedgerAnnotation, nodetemplate.CreatedWithTaintsAnnotation))
		e.must(has(node.Annotations, template.Annotations, nodetemplate.TaintsAppliedAnnotation, tags.SyncedAnnotation))
		e.must(has(node.Labels, template.Labels, driver.ZoneIDLabel))
		ready := map[bool]corev1.ConditionStatus{true: corev1.ConditionUnknown, false: corev1.ConditionTrue}[member == first]
		if c := slices.Concat(machine.Status.Conditions, node.Status.Conditions); len(c) != 2 || c[0].Status != ready || c[0].Type != c[1].Type {
			e.t.Errorf("%s and its Node have the conditions %v, want only Ready, which is %s on the Machine", machine.Name, c, ready)
		}
	}
	if state := trials(); len(state) > 0 {
		e.t.Errorf("the trials are still %s", state)
	}
	pv, err := volume.Get(e.ctx)
	e.must(err)
	e.must(has(pv.Annotations, kv{"example.com/keep": "this"}, tags.LedgerAnnotation, tags.StatusAnnotation))
	e.wantTags(kv{"team": "blue"})

	// A repeat writes nothing, not even to a Machine that is being launched.
	launching := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "launching", Annotations: kv{tags.LedgerAnnotation: "{}"}}}
	_, err = e.machineClient().Create(e.ctx, launching, metav1.CreateOptions{})
	e.must(err)
	e.Proxy.ResetWrites()
	output, complaint := e.throughProxy(1, "cleanup", "-n", e.Namespace)
	e.wantMentions(output+complaint, "removed nothing", "still creating the VMs of launching")
	if writes := e.Proxy.Writes(); len(writes) > 0 {
		e.t.Errorf("a repeated cleanup wrote %v", writes)
	}
}
