package retag_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	testclock "k8s.io/utils/clock/testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/retag"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

type kv = map[string]string

var (
	errBroken    = errors.New("connection reset")
	errThrottled = driver.Postponed(7*time.Second, "the rate limit on CreateTags")
	errDenied    = driver.Refusal(driver.PermissionDenied, "tags/write was denied")
	errPolicy    = driver.Refusal(driver.PolicyDenied, "the policy refuses it")
	// errUnauthorized may be about a key or a resource, as on EC2.
	errUnauthorized = &driver.Error{Reason: driver.PermissionDenied, Message: "not authorized", TagRefusal: true}
)

// fleet is a pool in a scripted account. Machine mN has the resources vmN and diskN.
type fleet struct {
	t          testing.TB
	rules      *tags.Rules
	clock      *testclock.FakePassiveClock
	reconciler *retag.Reconciler
	job        retag.Job
	class      tags.Class
	policy     *tags.Policy
	paused     bool
	members    []driver.Member
	// stored is each machine's ledger as a restart would find it.
	stored kv

	batch          int
	atomic, echoes bool
	// refuse, if set, chooses the answer to a change of one resource, which then does not happen.
	refuse func(resource string, change driver.Change) error
	// check is refuse for Check, observed edits an Observation, and written runs after each applied change.
	check    func(resource string, change driver.Change) error
	observed func(*driver.Observation)
	written  func(resource string) error

	mu     sync.Mutex
	tags   map[string]kv
	writes []string
}

func newFleet(t testing.TB, size int) *fleet {
	f := &fleet{t: t, rules: awstags.Rules, clock: testclock.NewFakePassiveClock(time.Now()), batch: 1, tags: map[string]kv{}, stored: kv{}}
	f.reconciler = retag.New(f.clock)
	for i := range size {
		f.members = append(f.members, driver.Member{Name: fmt.Sprint("m", i), ProviderID: fmt.Sprint("id", i)})
	}
	return f
}

func (f *fleet) Place() string  { return "here" }
func (f *fleet) BatchSize() int { return f.batch }

func (f *fleet) Observe(_ context.Context, subjects []driver.Subject) []driver.Observation {
	observations := make([]driver.Observation, len(subjects))
	for i, subject := range subjects {
		f.mu.Lock()
		for _, kind := range []driver.Kind{driver.Instance, driver.Disk} {
			name := strings.ToLower(string(kind)) + subject.Name[1:]
			observations[i].Resources = append(observations[i].Resources,
				driver.Resource{Kind: kind, Name: name, TagSet: driver.TagSet{Tags: f.tags[name]}, Atomic: f.atomic})
		}
		f.mu.Unlock()
		if f.observed != nil {
			f.observed(&observations[i])
		}
	}
	return observations
}

func (f *fleet) Check(_ context.Context, change driver.Change) error {
	return f.ask("?", f.check, change)
}

func (f *fleet) ask(mark string, refuse func(string, driver.Change) error, change driver.Change) error {
	var names, words []string
	for _, r := range change.Resources {
		names = append(names, r.Name)
	}
	for sign, part := range map[string]kv{"+": change.Set, "-": change.Remove} {
		for key := range part {
			words = append(words, sign+key)
		}
	}
	slices.Sort(words)
	f.mu.Lock()
	f.writes = append(f.writes, strings.Join(names, ",")+" "+mark+strings.Join(words, ""))
	f.mu.Unlock()
	for _, name := range names {
		if refuse != nil {
			if err := refuse(name, change); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *fleet) Write(_ context.Context, change driver.Change) (after *driver.TagSet, err error) {
	if len(change.Set) > 0 && len(change.Remove) > 0 && !f.atomic || len(change.Resources) > f.batch {
		f.t.Errorf("the account cannot take %+v", change)
	}
	if err := f.ask("", f.refuse, change); err != nil {
		if errors.Is(err, driver.ErrStale) {
			return &driver.TagSet{Tags: f.of(change.Resources[0].Name)}, err
		}
		return nil, err
	}
	for _, r := range change.Resources {
		next := f.rules.Apply(f.of(r.Name), change.Set, change.Remove)
		if len(next) > f.rules.MaxTags {
			return nil, driver.Refusal(driver.TagLimitExceeded, "too many")
		}
		f.put(r.Name, next)
		if f.written != nil {
			err = f.written(r.Name)
		}
		if f.echoes && err == nil {
			after = &driver.TagSet{Tags: f.of(r.Name)}
		}
	}
	return after, err
}

func (f *fleet) of(resource string) kv {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.tags[resource]
}

func (f *fleet) put(resource string, all kv) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tags[resource] = all
}

// add sets tags as another writer would.
func (f *fleet) add(resource string, more kv) {
	f.put(resource, f.rules.Apply(f.of(resource), more, nil))
}

// fill takes all of a resource's free slots.
func (f *fleet) fill(resource string) {
	for i := 0; len(f.of(resource)) < f.rules.MaxTags; i++ {
		f.add(resource, kv{fmt.Sprint("filler", i): ""})
	}
}

// visible returns a resource's tags without those of fill.
func (f *fleet) visible(resource string) kv {
	shown := maps.Clone(f.of(resource))
	maps.DeleteFunc(shown, func(key, _ string) bool { return strings.HasPrefix(key, "filler") })
	return shown
}

// once runs one pass, and keeps the ledgers as the controller does.
func (f *fleet) once(ctx context.Context, wanted kv) []*driver.UpdateMachineResponse {
	annotations := kv{}
	for key, value := range wanted {
		annotations[tags.VMDomainPrefix+key] = value
	}
	class := &v1alpha1.MachineClass{Provider: f.rules.Provider}
	class.Name = "class"
	job := f.job
	// Under a policy, each machine has a ${pool} of its own.
	planOf := func(member string) *tags.Plan {
		return tags.NewPlan(f.rules, tags.Read(kv{tags.PoolLabel: member}, annotations), f.class, tags.Operator{Policy: f.policy})
	}
	if f.policy == nil {
		shared := planOf("")
		planOf = func(string) *tags.Plan { return shared }
	}
	job.Pools = []*retag.Pool{{
		Class: class, Plan: planOf, Account: f, Paused: f.paused, Members: slices.Clone(f.members),
	}}
	results := map[string]*driver.UpdateMachineResponse{}
	err := f.reconciler.Run(ctx, job, func(result driver.Result) {
		if results[result.Subject] != nil {
			f.t.Errorf("%s is reported after its result", result.Subject)
		}
		if !result.InProgress {
			results[result.Subject] = result.UpdateMachineResponse
		}
	})
	if err != nil || len(results) != len(f.members) {
		f.t.Fatalf("%d results: %v", len(results), err)
	}
	responses := make([]*driver.UpdateMachineResponse, len(f.members))
	for i, member := range f.members {
		if responses[i] = results[member.Name]; responses[i].Ledger == "" {
			continue
		}
		if f.members[i].Ledger = responses[i].Ledger; !responses[i].LedgerCanWait {
			f.stored[member.Name] = responses[i].Ledger
		}
	}
	return responses
}

// pass repeats once for as long as ledgers must be stored first. It returns the writes, sorted by resource.
func (f *fleet) pass(wanted kv) (responses []*driver.UpdateMachineResponse, writes []string) {
	f.writes = nil
	for range 4 {
		responses = f.once(f.t.Context(), wanted)
		if !slices.ContainsFunc(responses, func(r *driver.UpdateMachineResponse) bool { return r.Reason == driver.LedgerNeeded }) {
			break
		}
	}
	slices.SortStableFunc(f.writes, func(a, b string) int { return strings.Compare(strings.Fields(a)[0], strings.Fields(b)[0]) })
	return responses, f.writes
}

// sync makes a pass over a fleet of one, and checks its reason and writes.
func (f *fleet) sync(wanted kv, reason driver.Reason, writes string) *driver.UpdateMachineResponse {
	f.t.Helper()
	responses, made := f.pass(wanted)
	if resp := responses[0]; resp.Reason != reason || strings.Join(made, ", ") != writes {
		f.t.Fatalf("got %s (%s) after %q, want %s after %q", resp.Reason, resp.Message, strings.Join(made, ", "), reason, writes)
	}
	return responses[0]
}

// settle brings the fleet to these tags, long ago.
func (f *fleet) settle(wanted kv) *fleet {
	f.t.Helper()
	for range 2 {
		responses, _ := f.pass(wanted)
		equal(f.t, "reasons", reasons(responses), map[driver.Reason]int{driver.Synced: len(responses)})
		f.wait(time.Hour)
	}
	return f
}

func (f *fleet) wait(d time.Duration) {
	f.clock.SetTime(f.clock.Now().Add(d))
}

// restart loses all that was not stored.
func (f *fleet) restart() {
	f.reconciler = retag.New(f.clock)
	for i, member := range f.members {
		f.members[i].Ledger = f.stored[member.Name]
	}
}

// setting refuses each change that sets one of these keys.
func setting(err error, keys ...string) func(string, driver.Change) error {
	return func(_ string, change driver.Change) error {
		if slices.ContainsFunc(keys, func(key string) bool { _, ok := change.Set[key]; return ok }) {
			return err
		}
		return nil
	}
}

// on refuses each change of the resources whose names start so.
func on(prefix string, err error) func(string, driver.Change) error {
	return func(resource string, _ driver.Change) error {
		if strings.HasPrefix(resource, prefix) {
			return err
		}
		return nil
	}
}

func reasons(responses []*driver.UpdateMachineResponse) map[driver.Reason]int {
	counts := map[driver.Reason]int{}
	for _, resp := range responses {
		counts[resp.Reason]++
	}
	return counts
}

// worded returns changes as in "VM vm0 a: old>new (edit)".
func worded(changes []driver.TagChange) (words []string) {
	text := func(value *string) string {
		if value == nil {
			return ""
		}
		return *value
	}
	for _, c := range changes {
		words = append(words, fmt.Sprintf("%s %s: %s>%s (%s)", c.Resource, c.Key, text(c.Old), text(c.New), c.Cause))
	}
	return words
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// checks makes several sweeps, and returns the first machine's last response.
func (f *fleet) checks(wanted kv, n int) (last *driver.UpdateMachineResponse) {
	for range n {
		responses, _ := f.pass(wanted)
		last = responses[0]
		f.wait(10 * time.Minute)
	}
	return last
}

// under sweeps under a policy, or without one if that is empty, until the ledger is at rest.
func (f *fleet) under(policy string) *driver.UpdateMachineResponse {
	if f.policy = nil; policy != "" {
		f.policy = policyfile.Read(policy)
	}
	return f.checks(nil, 4)
}
