package aws_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktest "k8s.io/utils/clock/testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/tagcaller"
)

const (
	cluster  = "orchard"
	patience = time.Minute
)

var team = map[string]string{"team": "blue"}

// caller makes driver calls with one class and Secret.
type caller struct {
	*testing.T
	provider *aws.Provider
	driver   *router.Router
	class    *v1alpha1.MachineClass
	secret   *corev1.Secret
	clock    *clocktest.FakeClock
}

func newCaller(t *testing.T, options providers.Options, spec []byte, secret map[string][]byte) *caller {
	c := &caller{T: t, class: &v1alpha1.MachineClass{Provider: "AWS"}, secret: &corev1.Secret{Data: secret}, clock: clocktest.NewFakeClock(time.Now())}
	c.class.ProviderSpec.Raw = spec
	c.restart(options)
	return c
}

func (c *caller) restart(options providers.Options) {
	c.provider = aws.New(options).WithoutPauses().WithClock(c.clock)
	c.driver = router.New(nil, c.provider)
}

// account is a caller on a simulator, with a tap on the wire between them.
type account struct {
	*caller
	*tap
	cloud   *awssim.Server
	world   *sim.World
	options providers.Options
}

func newAccount(t *testing.T) *account {
	cloud := awssim.New()
	t.Cleanup(cloud.Close)
	cloud.World().ScaleQuotas(100)
	a := &account{tap: &tap{}, cloud: cloud, world: cloud.World(), options: cloud.Options()}
	a.options.Transport, a.options.QuotaShare = a.tap, 50
	a.caller = newCaller(t, a.options, cloud.Spec(cluster, nil), cloud.Secret())
	return a
}

// tap records requests, and can replace the simulator's replies.
type tap struct {
	mu       sync.Mutex
	requests []url.Values
	replies  map[string]func(url.Values) *http.Response
}

func (t *tap) RoundTrip(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	form, err := url.ParseQuery(string(body))
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	t.requests = append(t.requests, form)
	replace := t.replies[form.Get("Action")]
	t.mu.Unlock()
	if replace != nil {
		if reply := replace(form); reply != nil {
			return reply, nil
		}
	}
	r = r.Clone(r.Context())
	r.Body = io.NopCloser(bytes.NewReader(body))
	return http.DefaultTransport.RoundTrip(r)
}

// answer lets reply answer an action's requests. Where it returns nil, the simulator does.
func (t *tap) answer(action string, reply func(url.Values) *http.Response) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.replies == nil {
		t.replies = map[string]func(url.Values) *http.Response{}
	}
	t.replies[action] = reply
}

func (t *tap) refuse(action string, status int, code string) {
	t.answer(action, func(url.Values) *http.Response { return refusal(status, code, "Refused.") })
}

func (t *tap) reply(action, body string) {
	t.answer(action, func(url.Values) *http.Response { return response(http.StatusOK, "<Reply>"+body+"</Reply>") })
}

func (t *tap) sent(action string) (forms []url.Values) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, form := range t.requests {
		if action == "" || form.Get("Action") == action {
			forms = append(forms, form)
		}
	}
	return forms
}

func response(status int, body string) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
}

func refusal(status int, code, message string) *http.Response {
	return response(status, fmt.Sprintf("<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors></Response>", code, message))
}

// fail gives the next calls of an action a fault. Times below zero mean all.
func (a *account) fail(action string, fault sim.Fault, times int) (stop func()) {
	var mu sync.Mutex
	return a.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		mu.Lock()
		defer mu.Unlock()
		if call.Action != action || times == 0 {
			return sim.None
		}
		times--
		return fault
	}})
}

// adopt returns a Machine whose VM the upstream provider made.
func (a *account) adopt(name string) *v1alpha1.Machine {
	m := machine(name)
	m.Spec.ProviderID, _ = a.cloud.AddUpstreamVM(name, a.class.ProviderSpec.Raw)
	return m
}

// fleet adopts n machines that ask for the tags.
func (a *account) fleet(n int, requested map[string]string) []*v1alpha1.Machine {
	machines := make([]*v1alpha1.Machine, n)
	for i := range machines {
		machines[i] = ask(a.adopt(fmt.Sprint("m", i)), requested)
	}
	return machines
}

// ids returns the IDs of a machine's VM, disks and NICs.
func (a *account) ids(name string) (ids []string) {
	for _, r := range a.world.Resources(name) {
		ids = append(ids, r.ID)
	}
	return ids
}

// hide makes a resource unknown to EC2's calls, as a new one can be.
func (a *account) hide(id string) {
	a.world.Do(func(s *sim.State) { s.Get(id).Hidden = true })
}

func (a *account) vmID(name string) string {
	return a.world.Resources(name)[0].ID
}

func machine(name string) *v1alpha1.Machine {
	return &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{
		Name: name, Namespace: "shoot", UID: types.UID("uid-" + name), Annotations: map[string]string{},
	}}
}

// ask sets the tags that the Machine's pool requests.
func ask(m *v1alpha1.Machine, requested map[string]string) *v1alpha1.Machine {
	text, _ := json.Marshal(requested)
	m.Spec.NodeTemplateSpec.Annotations = map[string]string{"provider.gardener.cloud/vm-tags": string(text)}
	return m
}

// setSpec replaces top-level fields of the providerSpec.
func (c *caller) setSpec(fields string) {
	c.Helper()
	spec := map[string]json.RawMessage{}
	c.must(json.Unmarshal(c.class.ProviderSpec.Raw, &spec))
	c.must(json.Unmarshal([]byte("{"+fields+"}"), &spec))
	raw, err := json.Marshal(spec)
	c.must(err)
	c.class.ProviderSpec.Raw = raw
}

func (c *caller) create(m *v1alpha1.Machine) (*mcm.CreateMachineResponse, error) {
	return c.driver.CreateMachine(c.Context(), c.createRequest(m))
}

func (c *caller) createRequest(m *v1alpha1.Machine) *mcm.CreateMachineRequest {
	return &mcm.CreateMachineRequest{Machine: m, MachineClass: c.class, Secret: c.secret}
}

// launch creates a VM and stores its providerID, as MCM does.
func (c *caller) launch(m *v1alpha1.Machine) *v1alpha1.Machine {
	c.Helper()
	resp, err := c.create(m)
	c.must(err)
	m.Spec.ProviderID = resp.ProviderID
	return m
}

func (c *caller) initialize(m *v1alpha1.Machine) (*mcm.InitializeMachineResponse, error) {
	return c.driver.InitializeMachine(c.Context(), &mcm.InitializeMachineRequest{Machine: m, MachineClass: c.class, Secret: c.secret})
}

func (c *caller) status(m *v1alpha1.Machine) (*mcm.GetMachineStatusResponse, error) {
	return c.driver.GetMachineStatus(c.Context(), &mcm.GetMachineStatusRequest{Machine: m, MachineClass: c.class, Secret: c.secret})
}

func (c *caller) delete(m *v1alpha1.Machine) error {
	_, err := c.driver.DeleteMachine(c.Context(), &mcm.DeleteMachineRequest{Machine: m, MachineClass: c.class, Secret: c.secret})
	return err
}

func (c *caller) list() (map[string]string, error) {
	resp, err := c.driver.ListMachines(c.Context(), &mcm.ListMachinesRequest{MachineClass: c.class, Secret: c.secret})
	if err != nil {
		return nil, err
	}
	return resp.MachineList, nil
}

func (c *caller) open() driver.Account {
	c.Helper()
	opened, err := c.provider.Account(c.class, c.secret, patience)
	c.must(err)
	return opened
}

func (c *caller) subject(m *v1alpha1.Machine, known ...string) driver.Subject {
	return driver.Subject{Name: m.Name, ProviderID: m.Spec.ProviderID, Class: c.class, Known: known}
}

func (c *caller) observe(machines ...*v1alpha1.Machine) []driver.Observation {
	subjects := make([]driver.Subject, len(machines))
	for i, m := range machines {
		subjects[i] = c.subject(m)
	}
	return c.open().Observe(c.Context(), subjects)
}

func (c *caller) update(m *v1alpha1.Machine) *driver.UpdateMachineResponse {
	return tagcaller.Update(c.T, c.driver, c.class, c.secret, m)
}

// updateAll is update for machines that share their requested tags, in one pass.
func (c *caller) updateAll(machines []*v1alpha1.Machine) []*driver.UpdateMachineResponse {
	c.Helper()
	results := tagcaller.UpdateAll(c.T, c.driver, c.class, c.secret, machines)
	responses := make([]*driver.UpdateMachineResponse, len(machines))
	for i, m := range machines {
		responses[i] = results[m.Name]
	}
	return responses
}

func (c *caller) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *caller) wantCode(err error, code codes.Code, words ...string) {
	c.Helper()
	if driver.CodeOf(err) != code {
		c.Fatalf("got %v, want the code %s", err, code)
	}
	for _, word := range words {
		if !strings.Contains(driver.AsError(err).Message, word) {
			c.Errorf("%q lacks %q", err, word)
		}
	}
}

func (c *caller) wantReason(resp *driver.UpdateMachineResponse, reason driver.Reason, words ...string) {
	c.Helper()
	if resp.Reason != reason {
		c.Fatalf("got %s (%s), want %s", resp.Reason, resp.Message, reason)
	}
	for _, word := range words {
		if !strings.Contains(resp.Message, word) {
			c.Errorf("%q lacks %q", resp.Message, word)
		}
	}
}

// wantError checks the reason of an Account's error, which is empty if the outcome is unknown.
func (c *caller) wantError(err error, reason driver.Reason, words ...string) driver.Error {
	c.Helper()
	if err == nil || driver.AsError(err).Reason != reason {
		c.Fatalf("got %#v, want an error with the reason %q", err, reason)
	}
	c.wantCode(err, driver.CodeOf(err), words...)
	return *driver.AsError(err)
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// valuesOf returns each resource's value for a key, or "-".
func valuesOf(resources []sim.Resource, key string) string {
	values := make([]string, len(resources))
	for i, r := range resources {
		values[i] = "-"
		if value, ok := r.Tags[key]; ok {
			values[i] = value
		}
	}
	return strings.Join(values, " ")
}

func errorOf[T any](_ T, err error) error {
	return err
}
