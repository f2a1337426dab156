package gcp_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
	"github.com/mcm-driver/mcm-driver/test/tagcaller"
)

type (
	object = map[string]any
	labels = map[string]string
)

// fixture is a driver, a simulator of its own, and a class of the cluster "demo".
type fixture struct {
	*testing.T
	cloud    *gcpsim.Server
	world    *sim.World
	wire     *wire
	provider *gcp.Provider
	driver   *router.Router
	class    *v1alpha1.MachineClass
	secret   *corev1.Secret
	// tokenFile is the one file on the allow-list.
	tokenFile string
}

func newFixture(t *testing.T, adjust ...func(*providers.Options)) *fixture {
	cloud := gcpsim.New()
	t.Cleanup(cloud.Close)
	f := &fixture{T: t, cloud: cloud, world: cloud.World(), wire: &wire{next: &http.Transport{}},
		class: &v1alpha1.MachineClass{Provider: "GCP"}, secret: &corev1.Secret{Data: cloud.Secret()}, tokenFile: filepath.Join(t.TempDir(), "token")}
	f.class.ProviderSpec.Raw = cloud.Spec("demo", nil)
	options := cloud.Options()
	options.Allow.TokenFiles = []string{f.tokenFile}
	for _, change := range adjust {
		change(&options)
	}
	if options.Transport != nil {
		f.wire.next = options.Transport
	}
	options.Transport = f.wire
	f.provider = gcp.New(options)
	f.driver = router.New([]string{"allow-*", "demo", "*kubernetes-io-*"}, f.provider)
	return f
}

// wire records requests, and lets none leave loopback.
type wire struct {
	next http.RoundTripper
	mu   sync.Mutex
	sent []*http.Request
	// received, if set, sees each reply once it has arrived whole.
	received func(body []byte)
}

func (w *wire) RoundTrip(req *http.Request) (*http.Response, error) {
	w.mu.Lock()
	w.sent = append(w.sent, req)
	w.mu.Unlock()
	if req.URL.Hostname() != "127.0.0.1" {
		return nil, fmt.Errorf("the test does not let a request go to %s", req.URL.Host)
	}
	resp, err := w.next.RoundTrip(req)
	if err != nil || w.received == nil {
		return resp, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	w.received(body)
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, err
}

func (w *wire) requestIDs() (ids []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, req := range w.sent {
		if id := req.URL.Query().Get("requestId"); id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func equal[T any](f *fixture, what string, got, want T) {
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

func (f *fixture) fails(err error, code codes.Code, words ...string) {
	f.Helper()
	if driver.CodeOf(err) != code {
		f.Fatalf("got %v, want code %v", err, code)
	}
	f.contains(driver.AsError(err).Message, words...)
}

// patched merges a JSON patch into a document. Lists are replaced, and null removes a field.
func (f *fixture) patched(document []byte, patch string) []byte {
	f.Helper()
	result, err := jsonpatch.MergePatch(document, []byte(patch))
	f.must(err)
	return result
}

func (f *fixture) patchSpec(patch string) {
	f.Helper()
	f.class.ProviderSpec.Raw = f.patched(f.class.ProviderSpec.Raw, patch)
}

func (f *fixture) useWorkloadIdentity(impersonate bool) {
	f.secret.Data = f.cloud.WorkloadIdentitySecret(f.tokenFile, impersonate)
	f.must(os.WriteFile(f.tokenFile, []byte(f.cloud.SubjectToken()+"\n"), 0o600))
}

func machine(name string, pool labels) *v1alpha1.Machine {
	m := &v1alpha1.Machine{}
	m.Name, m.Annotations = name, labels{}
	ask(m, pool)
	return m
}

// ask sets the pool's tags. A key that starts with "net:" is a network tag.
func ask(m *v1alpha1.Machine, pool labels) {
	m.Spec.NodeTemplateSpec.Labels = labels{}
	for key, value := range pool {
		if name, network := strings.CutPrefix(key, "net:"); network {
			m.Spec.NodeTemplateSpec.Labels[tags.NetworkDomainPrefix+name] = value
		} else {
			m.Spec.NodeTemplateSpec.Labels[tags.VMDomainPrefix+key] = value
		}
	}
}

// adopt returns the Machine of a VM that the upstream provider made.
func (f *fixture) adopt(name string, pool labels) *v1alpha1.Machine {
	m := machine(name, pool)
	m.Spec.ProviderID, _ = f.cloud.AddUpstreamVM(name, f.class.ProviderSpec.Raw)
	return m
}

func (f *fixture) create(m *v1alpha1.Machine) (*mcm.CreateMachineResponse, error) {
	resp, err := f.driver.CreateMachine(f.Context(), &mcm.CreateMachineRequest{Machine: m, MachineClass: f.class, Secret: f.secret})
	if err == nil {
		m.Spec.ProviderID = resp.ProviderID
	}
	return resp, err
}

func (f *fixture) launch(name string, pool labels) *v1alpha1.Machine {
	f.Helper()
	m := machine(name, pool)
	_, err := f.create(m)
	f.must(err)
	return m
}

// status and delete are for a Machine without a providerID.
func (f *fixture) status() (*mcm.GetMachineStatusResponse, error) {
	return f.statusOf(machine("node-a", nil))
}

func (f *fixture) delete(name string) error {
	return f.deleteMachine(machine(name, nil))
}

func (f *fixture) statusOf(m *v1alpha1.Machine) (*mcm.GetMachineStatusResponse, error) {
	return f.driver.GetMachineStatus(f.Context(), &mcm.GetMachineStatusRequest{Machine: m, MachineClass: f.class, Secret: f.secret})
}

func (f *fixture) deleteMachine(m *v1alpha1.Machine) error {
	_, err := f.driver.DeleteMachine(f.Context(), &mcm.DeleteMachineRequest{Machine: m, MachineClass: f.class, Secret: f.secret})
	return err
}

func (f *fixture) list() (labels, error) {
	resp, err := f.driver.ListMachines(f.Context(), &mcm.ListMachinesRequest{MachineClass: f.class, Secret: f.secret})
	if err != nil {
		return nil, err
	}
	return resp.MachineList, nil
}

func (f *fixture) update(m *v1alpha1.Machine) *driver.UpdateMachineResponse {
	return tagcaller.Update(f.T, f.driver, f.class, f.secret, m)
}

func (f *fixture) expect(m *v1alpha1.Machine, reason driver.Reason, words ...string) *driver.UpdateMachineResponse {
	f.Helper()
	resp := f.update(m)
	if resp.Reason != reason {
		f.Errorf("%s is %s, want %s: %s", m.Name, resp.Reason, reason, resp.Message)
	}
	f.contains(resp.Message, words...)
	return resp
}

// values returns a key's value on the VM and disks of node-a, with "-" where it is absent.
func (f *fixture) values(key string) (values []string) {
	for _, r := range f.world.Resources("node-a") {
		value, ok := r.Tags[key]
		if !ok {
			value = "-"
		}
		values = append(values, value)
	}
	return values
}

func (f *fixture) remaining() (ids []string) {
	for _, r := range f.world.All() {
		ids = append(ids, r.ID)
	}
	return ids
}

// calls returns the counts by action since it was last called, without logins.
func (f *fixture) calls() map[string]int {
	counts := map[string]int{}
	for call, n := range f.world.Counts().Calls {
		if call.Kind != sim.Login {
			counts[call.Action] = n
		}
	}
	f.world.ResetCounts()
	return counts
}

// inject gives the next calls of an action these faults, one each.
func (f *fixture) inject(action string, faults ...sim.Fault) {
	var seen atomic.Int32
	f.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		if call.Action == action {
			if i := int(seen.Add(1)) - 1; i < len(faults) {
				return faults[i]
			}
		}
		return sim.None
	}})
}

func (f *fixture) always(fault sim.Fault, actions ...string) {
	f.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		if slices.Contains(actions, call.Action) {
			return fault
		}
		return sim.None
	}})
}

// before runs do ahead of the first call of an action.
func (f *fixture) before(action string, do func()) {
	do = sync.OnceFunc(do)
	f.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		if call.Action == action {
			do()
		}
		return sim.None
	}})
}

// each runs a table's cases in parallel, each with a fixture of its own.
func each[Case any](t *testing.T, cases map[string]Case, test func(*fixture, Case)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t), c)
		})
	}
}

func parallel(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t)
}

// unpaced is parallel for a test that makes more calls than a burst of the driver's rate limit allows.
func unpaced(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t, func(o *providers.Options) { o.QuotaShare = 100 })
}
