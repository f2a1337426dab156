package e2e

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// These are spelt out because users rely on them.
const (
	claimTeamKey    = "volume.tag.provider.gardener.cloud/team"
	volumeStatusKey = "provider.gardener.cloud/tag-status"
	syncedVolumes   = `mcm_tag_sync_volumes{reason="Synced"}`
)

// waitForVolume waits until a volume is Synced, and then checks the cloud at once: the status must not run ahead of it.
func (e *env) waitForVolume(v *stack.Volume, want kv, absent ...string) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	e.must(v.WaitFor(ctx, driver.Synced))
	e.must(has(e.resource(v.ID).Tags, want, absent...))
}

func (e *env) wantNoVolumeMetric() {
	e.t.Helper()
	if metrics, err := e.sidecar.Get("/metrics"); err != nil || strings.Contains(metrics, "mcm_tag_sync_volumes") {
		e.t.Fatalf("the volumes' metric is there while they are off: %v", err)
	}
}

func TestVolumesAreTaggedUnderTheShippedRBAC(t *testing.T) {
	e := newEnvOnOwnCluster(t, "gcp")
	pod := e.deploy("standalone", "")
	e.startContainer(pod, "machine-controller-manager")
	e.sidecar = e.startContainer(pod, "driver")
	data, err := e.CreateVolume(e.ctx, e.cloud, "data", kv{claimTeamKey: "blue"})
	e.must(err)
	e.createPool(1, labels(kv{domainKey + "lane": "fast"}), nil)
	e.cloud.AttachExistingVolume(data.ID, e.first().Name)
	e.wantNoVolumeMetric()
	before, err := data.Get(e.ctx)
	e.must(err)

	e.must(e.SetPolicy(e.ctx, "enforced: {volume: {cost: '4711', claim: '${claimNamespace}/${claim}'}}\nclaimKeys: [team]"))
	e.waitForVolume(data, kv{"cost": "4711", "claim": e.Namespace + "_data", "team": "blue"}, "lane")
	after, err := data.Get(e.ctx)
	e.must(err)
	if !strings.HasPrefix(after.Annotations[volumeStatusKey], "Synced: 3 tags") || len(after.Annotations) != len(before.Annotations)+2 ||
		after.Spec.String() != before.Spec.String() || !maps.Equal(after.Labels, before.Labels) || len(after.Finalizers) != len(before.Finalizers) {
		t.Errorf("the PersistentVolume went from %v to %v", before, after)
	}
	nfs, err := e.BindVolume(e.ctx, corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nfs.example.com", Path: "/"}}, "share", nil)
	e.must(err)
	e.waitMetric(`mcm_tag_sync_volumes{reason="NotOurs"}`, 1)
	e.waitMetric(syncedVolumes, 1)

	// Tags-only stands down until the full sidecar has gone.
	full := e.sidecar
	e.kubectl("", "delete", "-n", e.Namespace, "deployments", "--all")
	pod = e.deploy("tags-only/standalone", "")
	e.sidecar = e.startContainer(pod, "driver", "MCM_DRIVER_DRY_RUN=false")
	e.waitLog(e.sidecar, "stands down")
	e.wantNoVolumeMetric()
	full.Stop(syscall.SIGTERM)
	e.must(data.EditClaim(e.ctx, func(annotations kv) { annotations[claimTeamKey] = "red" }))
	e.waitForVolume(data, kv{"team": "red"})

	// The policy is emptied while nothing runs.
	e.sidecar.Stop(syscall.SIGTERM)
	empty := filepath.Join(t.TempDir(), "policy.yaml")
	e.must(os.WriteFile(empty, []byte("{}"), 0o600))
	e.wantStates(e.auditJSON(1, "--policy", empty, "--target-kubeconfig", e.Kubeconfig), data.Name, "cost", "volume stale")
	e.must(e.SetPolicy(e.ctx, "{}"))
	e.sidecar = e.startContainer(pod, "driver", "MCM_DRIVER_DRY_RUN=false")
	e.waitForVolume(data, nil, "cost", "claim", "team")
	e.eventually(func() error {
		pv, err := nfs.Get(e.ctx)
		return errors.Join(err, has(pv.Annotations, nil, volumeStatusKey))
	})
	e.wantNothingForbidden()

	// Without rights on volumes, tags-only says what it lacks and goes on with the machines.
	e.sidecar.Stop(syscall.SIGTERM)
	role, err := e.Core.RbacV1().ClusterRoles().Get(e.ctx, "mcm-driver-tags-"+e.Namespace, metav1.GetOptions{})
	e.must(err)
	role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return strings.HasPrefix(rule.Resources[0], "persistentvolume") })
	_, err = e.Core.RbacV1().ClusterRoles().Update(e.ctx, role, metav1.UpdateOptions{})
	e.must(err)
	e.eventually(func() error {
		user := "system:serviceaccount:" + e.Namespace + ":" + pod.ServiceAccountName
		if answer, _ := e.tryKubectl("", "auth", "can-i", "--as", user, "list", "persistentvolumes"); !strings.HasSuffix(answer, "no\n") {
			return errors.New("the API server still grants the right")
		}
		return nil
	})
	e.must(e.SetPolicy(e.ctx, "enforced: {vm: {cost: '1'}, volume: {cost: '1'}}"))
	e.sidecar = e.startContainer(pod, "driver", "MCM_DRIVER_DRY_RUN=false")
	e.waitLog(e.sidecar, "No volume is tagged until")
	e.waitFor(driver.Synced)
	e.wantTags(kv{"cost": "1"})
}

func TestARestoredVolumeIsHandedOverAsItsStatusSays(t *testing.T) {
	e := newEnvOnOwnCluster(t, "azure")
	e.start(fastSweeps)
	e.createPool(1, labels(nil), nil)
	e.must(e.SetPolicy(e.ctx, "defaults: {volume: {claim: '${claim}'}}\nclaimKeys: [team]"))
	data, err := e.CreateVolume(e.ctx, e.cloud, "data", kv{claimTeamKey: "blue"})
	e.must(err)
	e.waitForVolume(data, kv{"claim": "data", "team": "blue"})
	original, err := data.Get(e.ctx)
	e.must(err)

	id, source := e.cloud.AddVolume(sim.Volume{Name: "restore-1", Cluster: e.Namespace, Bare: true})
	copied := e.resource(data.ID).Tags
	e.cloud.World().EditTags(id, func(have kv) { maps.Copy(have, copied) })
	restored, err := e.BindVolume(e.ctx, source, "restored", nil)
	e.must(err)
	restored.ID = id
	e.must(stack.Update(e.ctx, e.Core.CoreV1().PersistentVolumes(), restored.Name, func(pv *corev1.PersistentVolume) { pv.Annotations = original.Annotations }))
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	e.must(restored.WaitFor(ctx, driver.NotOurs))
	pv, err := restored.Get(e.ctx)
	e.must(err)
	advice := regexp.MustCompile(`give it the tag (mcm-driver-volume-uid)=(\S+)`).FindStringSubmatch(pv.Annotations[volumeStatusKey])
	if advice == nil || advice[2] != string(pv.UID) {
		t.Fatalf("the PersistentVolume %s has the status %q", pv.UID, pv.Annotations[volumeStatusKey])
	}
	e.cloud.World().EditTags(id, func(have kv) { have[advice[1]] = advice[2] })
	e.waitForVolume(restored, kv{"claim": "restored"}, "team")
	e.waitForVolume(data, kv{"claim": "data", "team": "blue"})
}
