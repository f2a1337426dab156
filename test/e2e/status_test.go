package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// command runs the driver to its end. The output has single spaces between its words.
func (e *env) command(stdin string, args ...string) (output string, code int) {
	e.t.Helper()
	cmd := exec.CommandContext(e.ctx, e.Driver, args...)
	cmd.Env, cmd.Stdin = []string{"KUBECONFIG=" + e.Kubeconfig}, strings.NewReader(stdin)
	text, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		e.must(err)
	}
	return strings.Join(strings.Fields(string(text)), " "), cmd.ProcessState.ExitCode()
}

func (e *env) wantStatus(args string, wantCode int, mentions ...string) {
	e.t.Helper()
	output, code := e.command("", append([]string{"status", "-n", e.Namespace}, strings.Fields(args)...)...)
	if code != wantCode || !containsAll(output, mentions) {
		e.t.Fatalf("status %s exited with %d, want %d and %q:\n%s", args, code, wantCode, mentions, output)
	}
}

func (e *env) startWaiting(args ...string) *stack.Process {
	e.t.Helper()
	args = append([]string{"status", "--kubeconfig", e.Kubeconfig, "-n", e.Namespace, "--wait", "--timeout", patience.String()}, args...)
	process, err := e.Track(exec.Command(e.Driver, args...), 0)
	e.must(err)
	return process
}

func (e *env) wantLanded(waiting *stack.Process) {
	e.t.Helper()
	<-waiting.Exited()
	if code := waiting.Stop(syscall.SIGKILL); code != 0 {
		e.t.Fatalf("status --wait exited with %d:\n%s", code, waiting.Log())
	}
}

// startCore starts an MCM core that need not wait for the lease of an earlier one.
func (e *env) startCore() *stack.Process {
	e.t.Helper()
	e.kubectl("", "delete", "-n", e.Namespace, "--ignore-not-found", "lease/machine-controller-manager")
	core, err := e.StartMCM()
	e.must(err)
	return core
}

// startRollout moves the pool to another class, along with an edit. The rollout stalls until Kubelet.Release.
func (e *env) startRollout(edit func(*stack.Template)) {
	e.t.Helper()
	e.Kubelet.Hold()
	large := e.Pool("large").Class(nil)
	_, err := e.Machines.MachineV1alpha1().MachineClasses(e.Namespace).Create(e.ctx, large, metav1.CreateOptions{})
	e.must(err)
	e.must(e.pool.EditDeployment(e.ctx, func(d *v1alpha1.MachineDeployment) {
		d.Spec.Template.Spec.Class.Name = large.Name
		edit(&d.Spec.Template.Spec.NodeTemplateSpec)
	}))
}

func TestStatusWaitsForTheCurrentEdit(t *testing.T) {
	e := newEnv(t, "aws")
	core := e.startCore()
	e.startSidecar()
	e.Kubelet.Hold()
	waiting := e.startWaiting()
	e.waitLog(waiting, "no machines found")
	e.must(e.pool.Create(e.ctx, e.pool.Class(nil), 2, labels(kv{pathKey + "team": "blue"})))
	e.wantLanded(waiting)
	e.Kubelet.Release()
	e.waitFor(driver.Synced)
	e.wantStatus("--require team=blue", 0, e.first().Name+" "+e.pool.Name+" Synced Synced", e.pool.Name+" 2/2 0 0 0")
	e.wantStatus("--require owner -l name="+e.pool.Name, 1, `the tag "owner" is required: it is missing`)

	// Each stage holds the edit up in turn, while the conditions are True for the earlier tags.
	core.Kill()
	e.sidecar.Kill()
	e.setLabel(pathKey+"team", "red")
	waiting = e.startWaiting()
	e.waitLog(waiting, "0 of 2 machines synced, 2 NotCopied")
	e.startCore()
	e.waitLog(waiting, "2 Stale")
	mend := e.world.FailCalls(sim.TagWrite, sim.Denied)
	e.startSidecar(fastSweeps)
	e.waitLog(waiting, "2 PermissionDenied")
	e.wantStatus("", 0, "Blocked PermissionDenied", "ec2:CreateTags")
	mend()
	e.wantLanded(waiting)
	e.wantTags(kv{"team": "red"})

	e.must(e.pool.SetClassTags(e.ctx, kv{"env": "prod"}))
	e.wantStatus("--wait -o json --require env=prod", 0, `"landed": true`)
	e.wantTags(kv{"env": "prod"})

	e.edit(func(t *stack.Template) {
		t.Labels[pathKey+"team"], t.Annotations["provider.gardener.cloud/tag-sync"] = "green", "paused"
	})
	waiting = e.startWaiting()
	e.waitLog(waiting, "2 Paused")
	if code := waiting.Stop(syscall.SIGINT); code != 1 || !strings.Contains(waiting.Log(), "driver: interrupted") {
		t.Errorf("an interrupt gave %d:\n%s", code, waiting.Log())
	}
}

func TestStatusWaitsOutARevertedEdit(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		const poolLabel = "worker.gardener.cloud/pool"
		e.start()
		e.createPool(1, labels(kv{poolLabel: e.pool.Name, domainKey + "team": "blue"}), nil)
		arrived, landWrong := e.stall(sim.TagWrite)
		e.setLabel(domainKey+"team", "wrong")
		e.await(arrived, "the write")
		e.setLabel(domainKey+"team", "blue")
		fromMachines := e.startWaiting()

		// Nodes have no ledger, so only the sidecar can tell their readers that the earlier True is void.
		e.waitCopied(kv{domainKey + "team": "blue"})
		e.everyNode(func(node *corev1.Node) error {
			if c := condition.Find(node.Status.Conditions); c.Status == corev1.ConditionTrue {
				return fmt.Errorf("the Node says %s", c.Message)
			}
			return has(node.Labels, kv{domainKey + "team": "blue"})
		})
		fromNodes := e.startWaiting("--nodes", "-l", poolLabel+"="+e.pool.Name)
		e.waitLog(fromMachines, "0 of 1 machines synced")
		e.waitLog(fromNodes, "0 of 1 nodes synced")

		var wrongLanded atomic.Bool
		e.world.Intercept(sim.Hook{After: func(sim.Call) {
			if e.anyHolds("team", "wrong") {
				wrongLanded.Store(true)
			}
		}})
		landWrong()
		select {
		case <-fromMachines.Exited():
		case <-fromNodes.Exited():
		}
		if !wrongLanded.Load() {
			e.t.Error("status ended before the write under way had landed")
		}
		e.wantTags(kv{"team": "blue"})
		e.wantLanded(fromMachines)
		e.wantLanded(fromNodes)
	})
}

func TestStatusListsTheMachinesOfAnOldSet(t *testing.T) {
	e := newEnv(t, "gcp")
	e.start()
	e.createPool(1, stack.Template{}, nil)
	old := e.first().Name

	e.startRollout(func(t *stack.Template) { *t = labels(kv{domainKey + "team": "blue"}) })
	waiting := e.startWaiting()
	e.waitLog(waiting, "1 of 2 machines synced, 1 OldMachineSet")
	e.wantStatus("--wait --ignore-held-back", 0, old+" "+e.pool.Name+" HeldBack OldMachineSet", "1/2 0 0 1")
	e.must(e.tagged(old, nil, "team"))

	e.Kubelet.Release()
	e.wantLanded(waiting)
}

func TestStatusListsAPreservedFailedMachine(t *testing.T) {
	e := newEnv(t, "azure")
	e.start()
	e.createPool(2, stack.Template{}, nil)
	failed := e.first().Name
	e.sidecar.Stop(syscall.SIGTERM)
	e.kubectl("", "patch", "machine", failed, "-n", e.Namespace, "--subresource=status", "--type=merge",
		"-p", `{"status": {"currentStatus": {"phase": "Failed", "preserveExpiryTime": "2100-01-01T00:00:00Z"}}}`)
	e.setLabel(domainKey+"team", "blue")

	e.startSidecar("--tags-only")
	e.wantStatus("--wait --ignore-held-back", 0, failed+" "+e.pool.Name+" HeldBack MachineFailed", "1/2 0 0 1")
	e.must(e.tagged(failed, nil, "team"))
}

func TestStatusWaitsOnNodesAlone(t *testing.T) {
	e := newEnv(t, "gcp")
	e.start()
	// The tests share one cluster, which has the CRDs and others' Nodes.
	e.createPool(2, labels(kv{"worker.gardener.cloud/pool": e.pool.Name, pathKey + "team": "blue"}), nil)
	nodes := []string{"--nodes", "-l", "worker.gardener.cloud/pool=" + e.pool.Name}

	waiting := e.startWaiting(append(nodes, "--require", "team=R.D")...)
	e.waitLog(waiting, `2 of 2 nodes synced; pool `+e.pool.Name+`: the tag "team" is required: it is "blue"`)
	e.edit(func(t *stack.Template) { t.Annotations[domainKey+"team"] = "R.D" })
	e.wantLanded(waiting)
	e.wantTags(kv{"team": "r_d"})
	e.wantStatus(strings.Join(nodes, " "), 0, "NODE POOL STATE", "2/2 vm team=r_d", "read from Nodes, which cannot show")
}

func TestStatusWaitsForSettings(t *testing.T) {
	e := withSettings(newEnv(t, "aws"))
	e.start(shortTrial)
	e.create(2, nil)
	e.wantStatus("--wait", 0, "HELD BACK "+e.pool.Name)

	e.ask(e.values[0])
	e.wantStatus("--wait", 0, "SETTINGS SYNCED "+e.pool.Name+" 2/2 0 0 0 2/2")
	if having := e.having(e.values[0]); len(having) != 2 {
		t.Errorf("the wait ended when %d machines had the setting", len(having))
	}
	e.ask("none")
	e.waitForSettings("none", driver.InvalidSetting)
	e.wantStatus("--wait --timeout 1s", 1, "Blocked InvalidSetting", "tags: 2 of 2 machines synced; settings: 0 of 2 machines synced, 2 InvalidSetting")
	e.ask("")
	e.wantStatus("--wait", 0, "HELD BACK "+e.pool.Name)
}

func TestStatusDoesNotPassDuringATrial(t *testing.T) {
	e := withSettings(newEnv(t, "gcp"))
	e.start(endlessTrial)
	e.create(2, nil)
	e.edit(func(t *stack.Template) { t.Labels[tags.PoolLabel] = e.pool.Name })
	e.ask(e.values[0])
	e.waitHaving(e.values[0], 1)
	e.waitForSettings("", driver.Synced, driver.Pending)
	for _, from := range []string{"", "--nodes -l " + tags.PoolLabel + "=" + e.pool.Name} {
		e.waitLog(e.startWaiting(strings.Fields(from)...), "synced; settings: 1 of 2 ")
		e.wantStatus(from+" --wait --timeout 1s", 1, "POOL SETTINGS REASON", e.pool.Name+" Pending Pending", "trial")
	}
}

func TestStatusSeesTheTagsOfEverySourceOnNodes(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start()
		e.createPool(1, labels(kv{"worker.gardener.cloud/pool": e.pool.Name, domainKey + "team": "blue"}), kv{"env": "prod"})
		nodes := "--nodes -l worker.gardener.cloud/pool=" + e.pool.Name
		e.setPolicy("{defaults: {vm: {project: shop}}, enforced: {disk: {backup: daily}}}")
		e.wantStatus(nodes+" --wait --require team=blue --require env=prod --require project=shop --absent owner", 0,
			"1/1 vm env=prod", "1/1 vm project=shop", "1/1 disk backup=daily")
		e.wantTags(kv{"project": "shop"})
		e.wantStatus(nodes+" --absent backup", 1, `the tag "backup" must be absent`)

		e.setPolicy("{}")
		e.wantStatus(nodes+" --wait --absent project --absent backup", 0)
		e.must(e.tagged(e.first().Name, nil, "project", "backup"))
	})
}

func TestStatusWaitsForThePolicyAndForARunningDriver(t *testing.T) {
	e := newEnv(t, "aws")
	e.start()
	e.setPolicy("enforced: {vm: {cost: '1', of: '${pool}'}}")
	e.createPool(1, labels(kv{domainKey + "team": "blue"}), nil)
	e.wantStatus("--require cost=~[0-9]+ --require of="+e.pool.Name+" --absent owner", 0, "1/1")

	// This role is all that status needs. It may read neither the policy nor the lease.
	e.kubectl("", "create", "role", "viewer", "-n", e.Namespace, "--verb=list", "--resource=machines,machinesets,machinedeployments,machineclasses")
	e.kubectl("", "create", "rolebinding", "viewer", "-n", e.Namespace, "--role=viewer", "--user=viewer")
	viewer, err := e.Proxy.Kubeconfig("viewer")
	e.must(err)
	e.eventually(func() error {
		output, code := e.command("", "status", "--kubeconfig", viewer, "-n", e.Namespace, "--require", "cost=1", "--accept-unverified")
		if code != 0 || !containsAll(output, []string{"may not read the Secret", "may not read the lease"}) {
			return errors.New(output)
		}
		return nil
	})
	output, code := e.command("", "status", "--kubeconfig", viewer, "-n", e.Namespace, "--require", "cost=1", "--wait")
	if code != 1 || !containsAll(output, []string{"cannot be verified", "pass --accept-unverified"}) {
		t.Errorf("a gate that may not read the policy exited with %d:\n%s", code, output)
	}

	e.sidecar.Stop(syscall.SIGTERM)
	// On a busy host the sidecar may end without releasing its lease, which then has to expire.
	e.eventually(func() error {
		if output, code := e.command("", "status", "-n", e.Namespace); code != 0 || !containsAll(output, []string{"1/1", "no driver is running"}) {
			return errors.New(output)
		}
		return nil
	})
	e.wantStatus("--require team=blue", 1, "no driver is running")

	// The wait starts during an outage, and the edit has no driver to carry it out.
	e.setPolicy("enforced: {vm: {of: '${pool}'}}")
	admin, err := e.Proxy.Kubeconfig("")
	e.must(err)
	e.Proxy.SetDown(true)
	waiting := e.startWaiting("--kubeconfig", admin, "--absent", "cost")
	e.waitLog(waiting, "Waiting: ask the cluster")
	e.Proxy.SetDown(false)
	e.waitLog(waiting, "1 Stale", "no driver is running")
	e.startSidecar("--tags-only")
	e.wantLanded(waiting)
	e.must(e.tagged(e.first().Name, nil, "cost"))
}

func TestStatusWaitsForVolumes(t *testing.T) {
	e := newEnvOnOwnCluster(t, "aws")
	e.start()
	e.setPolicy("{enforced: {volume: {cost: '1'}}, claimKeys: [team]}")
	e.createPool(1, stack.Template{}, nil)
	volume, err := e.CreateVolume(e.ctx, e.cloud, "data", kv{"volume.tag.provider.gardener.cloud/team": "blue"})
	e.must(err)
	volumes := "--volumes --target-kubeconfig " + e.Kubeconfig
	wantInCloud := func(want kv, absent ...string) {
		t.Helper()
		all := e.world.All()
		e.must(has(all[slices.IndexFunc(all, func(r sim.Resource) bool { return r.ID == volume.ID })].Tags, want, absent...))
	}

	e.wantStatus(volumes+" --wait --require cost=1 --require team", 0, volume.Name+" "+e.Namespace+"/data Synced Synced")
	wantInCloud(kv{"cost": "1", "team": "blue"})
	e.wantStatus(volumes+" --absent team", 1, `the tag "team" must be absent`)

	e.must(volume.EditClaim(e.ctx, func(annotations kv) { clear(annotations) }))
	e.wantStatus("--volumes --nodes --wait --absent team", 0, "1 of 1 volumes synced", "could not be verified")
	wantInCloud(kv{"cost": "1"}, "team")

	e.setPolicy("{}")
	e.wantStatus(volumes+" --wait --absent cost", 0)
	wantInCloud(nil, "cost")
}
