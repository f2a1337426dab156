package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// killOnceWritten kills the sidecar as soon as some resource holds a tag, before the cloud's reply.
func (e *env) killOnceWritten(key, value string) (killed <-chan struct{}) {
	sidecar := e.sidecar
	e.world.Intercept(sim.Hook{After: func(sim.Call) {
		if e.anyHolds(key, value) {
			sidecar.Kill()
		}
	}})
	return sidecar.Exited()
}

func TestACrashAfterTheWriteThenARevertStrandsNothing(t *testing.T) {
	e := newEnv(t, "aws")
	e.start()
	e.createPool(1, stack.Template{}, nil)
	killed := e.killOnceWritten("mistake", "1")
	e.setLabel(pathKey+"mistake", "1")
	e.await(killed, "the crash")

	e.dropLabel(pathKey + "mistake")
	e.waitCopied(nil, pathKey+"mistake")
	e.startSidecar()
	e.waitFor(driver.Synced)
	e.wantTags(nil, "mistake")
	e.wantClaims(nil)
}

func TestLeaderHandover(t *testing.T) {
	e := newEnv(t, "aws")
	e.start()
	e.createPool(1, labels(kv{pathKey + "old": "1"}), nil)
	leader := e.sidecar
	e.sidecar = nil
	e.startSidecar()
	e.waitLog(e.sidecar, "lock is held by")
	if _, err := e.sidecar.Get("/healthz"); err != nil || strings.Contains(e.sidecar.Log(), "Controllers started") {
		t.Fatalf("the standby must be healthy and idle: %v", err)
	}

	// A call in flight does not hold up the shutdown.
	arrived, release := e.stall(sim.Read)
	e.edit(func(t *stack.Template) { t.Labels = kv{pathKey + "new": "1"} })
	e.await(arrived, "the read")
	if code := leader.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("the leader exited with %d", code)
	}
	release()
	lease, err := e.Core.CoordinationV1().Leases(e.Namespace).Get(e.ctx, "machine-controller", metav1.GetOptions{})
	e.must(err)
	// On a busy host the API server can take longer than the leader waits.
	if strings.HasSuffix(*lease.Spec.HolderIdentity, "_"+strconv.Itoa(leader.Port)) && !strings.Contains(leader.Log(), "not released in time") {
		t.Error("the leader did not release its lease")
	}
	e.waitFor(driver.Synced)
	e.wantTags(kv{"new": "1"}, "old")
}

func TestTheAPIServerGoesAwayAndReturns(t *testing.T) {
	e := newEnv(t, "aws")
	patient := []string{"--leader-elect-lease-duration=5m", "--leader-elect-renew-deadline=4m"}
	e.start(patient...)
	e.createPool(1, labels(kv{pathKey + "old": "1"}), nil)
	arrived, release := e.stall(sim.TagWrite)
	e.edit(func(t *stack.Template) { t.Labels = kv{pathKey + "new": "1"} })
	e.await(arrived, "the write")
	e.Proxy.SetDown(true)
	release()
	e.waitLog(e.sidecar, `"Failed to patch" err="store the status`)
	e.setLabel(pathKey+"meanwhile", "1")
	e.Proxy.SetDown(false)
	e.waitFor(driver.Synced)
	e.wantTags(kv{"new": "1", "meanwhile": "1"}, "old")
	e.wantClaims(kv{"meanwhile": "1", "new": "1"})

	t.Log("SIGTERM works without the API server")
	e.Proxy.SetDown(true)
	if code := e.sidecar.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("the sidecar exited with %d", code)
	}

	t.Log("losing the lease ends the process")
	e.Proxy.SetDown(false)
	e.startSidecar("--leader-elect-lease-duration=9s", "--leader-elect-renew-deadline=6s")
	e.waitLog(e.sidecar, "Controllers started")
	e.Proxy.SetDown(true)
	e.await(e.sidecar.Exited(), "the exit")
	if code := e.sidecar.Stop(syscall.SIGKILL); code != 1 || !strings.Contains(e.sidecar.Log(), "lost the lease") {
		t.Errorf("the sidecar exited with %d", code)
	}
}

func TestASeparateServerGoesAwayAndReturns(t *testing.T) {
	e := newEnv(t, "gcp")
	endpoint := "unix://" + filepath.Join(e.Dir, e.Namespace+".sock")
	serve := func() *stack.Process {
		port := stack.FreePort()
		cmd := exec.Command(e.Driver, append([]string{"serve", "--v=4", "--metrics-address=127.0.0.1:" + strconv.Itoa(port)}, e.cloud.Args()...)...)
		cmd.Env = append(e.cloud.Env(), "MCM_DRIVER_LISTEN="+endpoint)
		server, err := e.Track(cmd, port)
		e.must(err)
		e.waitLog(server, "Serving")
		return server
	}
	server := serve()
	e.start("--driver-endpoint=" + endpoint)
	e.createPool(1, stack.Template{}, nil)
	if _, err := server.Metric(`mcm_cloud_api_driver_request_duration_seconds_count{operation="create_machine",provider="` + e.cloudName + `"}`); err != nil {
		t.Errorf("the separate server did not create the VM: %v", err)
	}

	server.Kill()
	e.setLabel(pathKey+"team", "blue")
	e.waitFor(driver.CloudError, "the driver did not answer")
	e.scale(2)
	e.eventually(func() error {
		if !slices.ContainsFunc(e.pool.Members(), func(m *v1alpha1.Machine) bool { return m.Status.LastOperation.ErrorCode == "Unavailable" }) {
			return errors.New("no Machine reports Unavailable")
		}
		return nil
	})

	server = serve()
	e.waitFor(driver.Synced)
	e.wantTags(kv{"team": "blue"})
	e.wantOneVMEach()
	if code := server.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("the server exited with %d", code)
	}
}

// singleCalls hides a driver's UpdateMachines.
type singleCalls struct{ driver.Driver }

func TestASeparateDriverNeedsNoUpdateMachines(t *testing.T) {
	e := newEnv(t, "azure")
	e.start(e.serve(singleCalls{router.New(nil, e.provider())}))
	mainScenario(e)
}

func TestRotatedCredentialsAreUsedAtOnce(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.start()
		e.createPool(1, stack.Template{}, nil)
		e.cloud.RotateCredentials()
		e.setLabel(pathKey+"team", "blue")
		e.waitFor(driver.PermissionDenied)
		e.setCredentials(e.Credentials())
		e.waitFor(driver.Synced)
		e.wantTags(kv{"team": "blue"})
	})
}

// TestGardenersArguments mounts what a pod would have, in a mount namespace, since client-go's paths are fixed.
func TestGardenersArguments(t *testing.T) {
	t.Parallel()
	for form, target := range map[string][]string{"mounted": nil, "self-hosted": {"--target-kubeconfig="}, "none": {"--target-kubeconfig=none"}} {
		t.Run(form, func(t *testing.T) {
			e := newEnv(t, "aws")
			if output, err := exec.Command("unshare", "--map-root-user", "--mount", "true").CombinedOutput(); err != nil {
				missing(t, fmt.Errorf("no mount namespaces: %w: %s", err, output))
			}
			e.NoTarget = form == "none"
			address, certificate := e.Proxy.Address()
			kubeconfig, err := e.Proxy.Kubeconfig("")
			e.must(err)
			shootConfig, err := os.ReadFile(kubeconfig)
			e.must(err)
			mounts := t.TempDir()
			for path, content := range map[string][]byte{
				"secrets/kubernetes.io/serviceaccount/token":                 nil,
				"secrets/kubernetes.io/serviceaccount/ca.crt":                certificate,
				"secrets/gardener.cloud/shoot/generic-kubeconfig/kubeconfig": shootConfig,
			} {
				path = filepath.Join(mounts, path)
				e.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, append(content, '\n'), 0o600)))
			}
			e.must(os.WriteFile(filepath.Join(mounts, "secrets/kubernetes.io/serviceaccount/token"), []byte("fake"), 0o600))

			// Only the address differs from Gardener's, to keep the test on loopback and beside others.
			port := stack.FreePort()
			cmd := exec.Command("unshare", slices.Concat(
				[]string{"--map-root-user", "--mount", "sh", "-c", `mount --bind "$0" /var/run && exec "$@"`, mounts, e.Driver},
				stack.GardenerArgs(e.Namespace), target,
				[]string{"--machine-pv-reattach-timeout=150s", "--address=127.0.0.1", "--port=" + strconv.Itoa(port)})...)
			host, apiPort, err := net.SplitHostPort(address)
			e.must(err)
			cmd.Env = append(e.cloud.Env(), "KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+apiPort, "MCM_DRIVER_TAG_RESYNC_PERIOD=1s")
			e.sidecar, err = e.Track(cmd, port)
			e.must(err)
			_, err = e.StartMCM()
			e.must(err)

			e.createPool(1, labels(kv{pathKey + "team": "blue"}), nil)
			e.wantTags(kv{"team": "blue"})
			e.sweep(1)
			e.waitMetric("mcm_machine_items_total", 1)
			e.waitMetric(`mcm_workqueue_adds_total{name="machine"}`, 1)
			e.waitMetric(`mcm_workqueue_adds_total{name="tagsync"}`, 1)
			_, err = e.sidecar.Get("/healthz")
			e.must(err)
			if _, err := e.sidecar.Get("/debug/pprof/"); err == nil {
				t.Error("profiling is on without --profiling")
			}
		})
	}
}

func TestProfilingAndVerboseLogs(t *testing.T) {
	e := newEnv(t, "aws")
	// At this level client-go logs whole Secrets, which checkLogs would find in their dumps.
	e.start("--profiling", "--v=10")
	e.createPool(1, stack.Template{}, nil)
	_, err := e.sidecar.Get("/debug/pprof/heap")
	e.must(err)
	for line := range strings.Lines(e.sidecar.Log()) {
		if strings.Contains(line, ` Body" `) && !strings.Contains(line, `body="<redacted>"`) {
			t.Fatalf("a body was logged: %.200s", line)
		}
	}
	e.waitLog(e.sidecar, `"Response Body" body="<redacted>"`)
}

func TestTagsOnlyBesideAnUpstreamSidecar(t *testing.T) {
	e := newEnv(t, "aws")
	e.NoTarget = true
	e.createClass(nil)
	name := e.addUpstreamMachine("running", nil, labels(kv{domainKey + "team": "blue"}))
	e.cloud.AddUpstreamVM(e.pool.Name+"-orphan", e.cloud.Spec(e.Namespace, nil))
	unborn := e.Pool("new")
	e.must(unborn.Create(e.ctx, unborn.Class(nil), 1, stack.Template{}))

	e.start("--tags-only", "--dry-run", fastSweeps)
	e.waitLog(e.sidecar, "would change tags", `resource="VM `, `resource="disk `, `add \"team\"=\"blue\"`)
	e.sweep(2)
	e.wantNoCalls(sim.TagWrite)
	leases, err := e.Core.CoordinationV1().Leases(e.Namespace).List(e.ctx, metav1.ListOptions{FieldSelector: "metadata.name!=machine-controller-manager"})
	e.must(err)
	if writes := e.Proxy.Writes(); len(writes) > 0 || len(leases.Items) > 0 {
		t.Fatalf("a dry run wrote %v and holds %v", writes, leases.Items)
	}
	e.sidecar.Kill()

	e.startSidecar("--tags-only", fastSweeps)
	e.everyMachine(func(m *v1alpha1.Machine) error { return e.reports(m, driver.Synced) })
	e.wantTags(kv{"team": "blue"})
	_, err = e.Core.CoordinationV1().Leases(e.Namespace).Get(e.ctx, "mcm-driver-tags", metav1.GetOptions{})
	e.must(err)

	e.must(stack.Update(e.ctx, e.machineClient(), name, func(m *v1alpha1.Machine) { m.Spec.NodeTemplateSpec.Labels[pathKey+"unit"] = "x" }))
	e.everyMachine(func(m *v1alpha1.Machine) error {
		return e.reports(m, driver.InvalidTag, pathKey+"unit", "upstream sidecar", domainKey+"unit")
	})
	e.wantNoCalls(sim.Create, sim.Delete)
}
