package azure_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
	"github.com/mcm-driver/mcm-driver/test/tagcaller"
)

const (
	cluster = "shoot--demo--harbor"
	// quotaScale keeps tests from waiting for rate limits.
	quotaScale = 1000
)

type kv = map[string]string

var blue = kv{"team": "blue"}

// The places of a machine's resources in the World and in an Observation.
const vm, dataDisk, osDisk, nic = 0, 1, 2, 3

// fixture is a driver in front of its own simulator.
type fixture struct {
	*testing.T
	cloud    *azuresim.Server
	world    *sim.World
	provider *azure.Provider
	driver   *router.Router
	class    *v1alpha1.MachineClass
	secret   *corev1.Secret
}

func setup(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t)
}

func newFixture(t *testing.T) *fixture {
	cloud := azuresim.New()
	t.Cleanup(cloud.Close)
	f := fixtureOf(t, cloud)
	f.world.ScaleQuotas(quotaScale)
	f.start()
	return f
}

func fixtureOf(t *testing.T, cloud *azuresim.Server) *fixture {
	f := &fixture{T: t, cloud: cloud, world: cloud.World(), secret: &corev1.Secret{Data: cloud.Secret()},
		class: &v1alpha1.MachineClass{Provider: cloud.Provider()}}
	f.class.ProviderSpec.Raw = cloud.Spec(cluster, nil)
	// Every test runs with exactly the permissions in the table, so a request that needs another one fails it.
	cloud.AssignRoles(azuresim.Role{Scope: "/", Actions: tablePermissions()})
	// Tests that are about the lag set their own.
	cloud.SetDiskLag(0)
	return f
}

// inVirtualTime runs a test with the product's own waits and Azure's real quotas, on a clock that jumps whenever all
// goroutines wait.
func inVirtualTime(t *testing.T, test func(*fixture)) {
	t.Parallel()
	cloud := azuresim.New()
	defer cloud.Close()
	synctest.Test(t, func(t *testing.T) {
		f := fixtureOf(t, cloud)
		options := cloud.Options()
		options.Transport = inMemory{cloud}
		f.provider = azure.New(options)
		f.driver = router.New(nil, f.provider)
		test(f)
	})
}

// inMemory stands in for the network, since a goroutine that waits for a socket stops the virtual clock.
type inMemory struct{ http.Handler }

func (m inMemory) RoundTrip(req *http.Request) (*http.Response, error) {
	received, reply := httptest.NewRequest(req.Method, req.URL.String(), req.Body), httptest.NewRecorder()
	received.Header = req.Header
	m.ServeHTTP(reply, received)
	resp := reply.Result()
	resp.Request = req
	return resp, nil
}

// start replaces the driver by a new one that may read these token files.
func (f *fixture) start(tokenFiles ...string) {
	options := f.cloud.Options()
	options.Allow.TokenFiles = tokenFiles
	options.Transport = loopbackOnly{f.T, options.Transport}
	options.QuotaShare = quotaScale / 2
	f.provider = azure.New(options)
	f.provider.Hurry()
	f.driver = router.New(nil, f.provider)
}

type loopbackOnly struct {
	t    *testing.T
	next http.RoundTripper
}

func (l loopbackOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	if !net.ParseIP(req.URL.Hostname()).IsLoopback() {
		l.t.Errorf("stopped a request to %s", req.URL.Host)
		return nil, fmt.Errorf("%s is not the simulator", req.URL.Host)
	}
	return l.next.RoundTrip(req)
}

// set replaces the providerSpec's member at a dotted path by JSON.
func (f *fixture) set(path, value string) {
	var spec map[string]any
	f.must(json.Unmarshal(f.class.ProviderSpec.Raw, &spec))
	parent, names := spec, strings.Split(path, ".")
	for _, name := range names[:len(names)-1] {
		if parent[name] == nil {
			parent[name] = map[string]any{}
		}
		parent = parent[name].(map[string]any)
	}
	parent[names[len(names)-1]] = json.RawMessage(value)
	var err error
	f.class.ProviderSpec.Raw, err = json.Marshal(spec)
	f.must(err)
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) equal(what string, got, want any) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (f *fixture) contains(text string, words ...string) {
	f.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			f.Errorf("%q lacks %q", text, word)
		}
	}
}

func (f *fixture) wantError(err error, code codes.Code, words ...string) {
	f.Helper()
	if driver.CodeOf(err) != code {
		f.Fatalf("got %v, want code %s", err, code)
	}
	f.contains(err.Error(), words...)
}

func newMachine(name string, poolTags map[string]string) *v1alpha1.Machine {
	m := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}}
	ask(m, poolTags)
	return m
}

func ask(m *v1alpha1.Machine, poolTags map[string]string) {
	text, _ := json.Marshal(poolTags)
	m.Spec.NodeTemplateSpec.Annotations = nil
	if poolTags != nil {
		m.Spec.NodeTemplateSpec.Annotations = map[string]string{tags.MapAnnotation: string(text)}
	}
}

// adopt returns a Machine whose VM the upstream provider made.
func (f *fixture) adopt(name string, poolTags map[string]string) *v1alpha1.Machine {
	m := newMachine(name, poolTags)
	m.Spec.ProviderID, _ = f.cloud.AddUpstreamVM(name, f.class.ProviderSpec.Raw)
	return m
}

func (f *fixture) fleet(size int, poolTags map[string]string) (machines []*v1alpha1.Machine) {
	for i := range size {
		machines = append(machines, f.adopt(fmt.Sprintf("vm%04d", i), poolTags))
	}
	return machines
}

// launch creates machines through the driver.
func (f *fixture) launch(size int) (machines []*v1alpha1.Machine) {
	for i := range size {
		machines = append(machines, newMachine(fmt.Sprintf("vm%04d", i), nil))
		f.must(f.create(machines[i]))
	}
	return machines
}

func (f *fixture) create(m *v1alpha1.Machine) error {
	resp, err := f.driver.CreateMachine(f.Context(), &mcm.CreateMachineRequest{Machine: m, MachineClass: f.class, Secret: f.secret})
	if err == nil {
		m.Spec.ProviderID = resp.ProviderID
		f.equal("node name", resp.NodeName, m.Name)
	}
	return err
}

func (f *fixture) status() (*mcm.GetMachineStatusResponse, error) {
	return f.statusOf(newMachine("vm", nil))
}

func (f *fixture) statusOf(m *v1alpha1.Machine) (*mcm.GetMachineStatusResponse, error) {
	return f.driver.GetMachineStatus(f.Context(), &mcm.GetMachineStatusRequest{Machine: m, MachineClass: f.class, Secret: f.secret})
}

func (f *fixture) delete(name string) error {
	return f.deleteMachine(newMachine(name, nil))
}

func (f *fixture) deleteMachine(m *v1alpha1.Machine) error {
	_, err := f.driver.DeleteMachine(f.Context(), &mcm.DeleteMachineRequest{Machine: m, MachineClass: f.class, Secret: f.secret})
	return err
}

func (f *fixture) list() (map[string]string, error) {
	resp, err := f.driver.ListMachines(f.Context(), &mcm.ListMachinesRequest{MachineClass: f.class, Secret: f.secret})
	if err != nil {
		return nil, err
	}
	return resp.MachineList, nil
}

// lifecycle returns the errors of the four calls that reach Azure.
func (f *fixture) lifecycle() []error {
	const name = "vm"
	created := f.create(newMachine(name, nil))
	_, found := f.status()
	_, listed := f.list()
	return []error{created, found, listed, f.delete(name)}
}

func (f *fixture) update(m *v1alpha1.Machine) *driver.UpdateMachineResponse {
	return tagcaller.Update(f.T, f.driver, f.class, f.secret, m)
}

func (f *fixture) wantReason(m *v1alpha1.Machine, reason driver.Reason, words ...string) *driver.UpdateMachineResponse {
	f.Helper()
	resp := f.update(m)
	if resp.Reason != reason {
		f.Errorf("%s is %s (%s), want %s", m.Name, resp.Reason, resp.Message, reason)
	}
	f.contains(resp.Message, words...)
	return resp
}

// pass is one UpdateMachines for machines of one pool, with their ledgers stored as the controller would.
func (f *fixture) pass(machines ...*v1alpha1.Machine) map[string]*driver.UpdateMachineResponse {
	f.Helper()
	return tagcaller.UpdateAll(f.T, f.driver, f.class, f.secret, machines)
}

func (f *fixture) syncTogether(machines ...*v1alpha1.Machine) {
	f.Helper()
	for name, resp := range f.pass(machines...) {
		if resp.Reason != driver.Synced {
			f.Errorf("%s is %s (%s), want Synced", name, resp.Reason, resp.Message)
		}
	}
}

func (f *fixture) account() driver.Account {
	account, err := f.provider.Account(f.class, f.secret, time.Minute)
	f.must(err)
	return account
}

func (f *fixture) observe(name string, known ...string) driver.Observation {
	return f.account().Observe(f.Context(), []driver.Subject{{Name: name, Class: f.class, Known: known}})[0]
}

// change is a write to one resource of a machine, based on its present tags.
func (f *fixture) change(name string, resource int, set, remove kv) driver.Change {
	return driver.Change{Resources: f.observe(name).Resources[resource : resource+1], Set: set, Remove: remove}
}

func (f *fixture) write(change driver.Change) (*driver.TagSet, error) {
	return f.account().Write(f.Context(), change)
}

// wantUnknown checks for an error that promises nothing about what was written.
func (f *fixture) wantUnknown(err error, words ...string) {
	f.Helper()
	f.wantFailure(err, "", words...)
}

func (f *fixture) wantFailure(err error, reason driver.Reason, words ...string) {
	f.Helper()
	if err == nil || driver.AsError(err).Reason != reason {
		f.Fatalf("got %v, want an error with the reason %q", err, reason)
	}
	f.contains(err.Error(), words...)
}

const absent = "<absent>"

// wantTag checks a key on the VM, both disks and the NIC.
func (f *fixture) wantTag(machine, key, want string) {
	f.Helper()
	f.wantValues(machine, key, want, want, want, want)
}

func (f *fixture) wantValues(machine, key string, want ...string) {
	f.Helper()
	var got []string
	for _, r := range f.world.Resources(machine) {
		text, ok := r.Tags[key]
		if !ok {
			text = absent
		}
		got = append(got, text)
	}
	f.equal("tag "+key, got, want)
}

// setEverywhere is another writer.
func (f *fixture) setEverywhere(machine, key, text string) {
	for _, r := range f.world.Resources(machine) {
		f.world.EditTags(r.ID, func(tags map[string]string) { tags[key] = text })
	}
}

func (f *fixture) edit(machine string, resource int, edit func(kv)) {
	f.world.EditTags(f.world.Resources(machine)[resource].ID, edit)
}

func (f *fixture) calls(action string) (n int) {
	for call, count := range f.world.Counts().Calls {
		if call.Action == action {
			n += count
		}
	}
	return n
}

// before runs do ahead of the first call of an action, which then suffers the fault.
func (f *fixture) before(action string, fault sim.Fault, do func()) {
	var once sync.Once
	f.world.Intercept(sim.Hook{Before: func(call sim.Call) (chosen sim.Fault) {
		if call.Action == action {
			once.Do(func() { chosen = fault; do() })
		}
		return chosen
	}})
}

// afterCalls runs do once an action has been answered n more times.
func (f *fixture) afterCalls(action string, n int32, do func()) {
	var seen atomic.Int32
	f.world.Intercept(sim.Hook{After: func(call sim.Call) {
		if call.Action == action && seen.Add(1) == n {
			do()
		}
	}})
}

func (f *fixture) once(action string, fault sim.Fault) {
	f.before(action, fault, func() {})
}
