package router_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/metrics"
	"github.com/google/go-cmp/cmp"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

func TestUpdateMachinePassesOnWhatTheRequestSays(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*request)
		reason  driver.Reason
	}{
		"plain":            {func(*request) {}, driver.Synced},
		"no record":        {func(r *request) { r.Machine.Annotations = nil }, driver.LedgerNeeded},
		"no VM":            {func(r *request) { r.Machine.Spec.ProviderID = "" }, driver.Pending},
		"dry run":          {func(r *request) { r.DryRun = true }, driver.Paused},
		"record only":      {func(r *request) { r.LedgerOnly = true }, driver.Pending},
		"contended":        {func(r *request) { r.Contended = []string{"tier"} }, driver.Contended},
		"a paused pool":    {func(r *request) { r.Machine.Spec.NodeTemplateSpec.Annotations = kv{tags.SyncAnnotation: "paused"} }, driver.Paused},
		"a paused Machine": {func(r *request) { r.Machine.Annotations[tags.SyncAnnotation] = "paused" }, driver.Paused},
	} {
		t.Run(name, func(t *testing.T) {
			p, req := &provider{rules: awstags.Rules}, newRequest(nil)
			c.arrange(req)
			resp, err := router.New(nil, p).UpdateMachine(t.Context(), req)
			if err != nil || resp.Reason != c.reason || (len(p.written) > 0) != (c.reason == driver.Synced) {
				t.Fatalf("got %+v, %v after the writes %v", resp, err, p.written)
			}
			if want := []string{`the unknown field "providerSpec.novel" is ignored`}; !slices.Equal(resp.Warnings, want) {
				t.Errorf("warnings: %q", resp.Warnings)
			}
		})
	}
}

func TestOnlyAllowedNetworkTagsAreClaimed(t *testing.T) {
	req := newRequest(kv{tags.NetworkDomainPrefix + "web": "", tags.NetworkDomainPrefix + "ssh": ""})
	req.MachineClass.Provider, req.MachineClass.ProviderSpec.Raw, req.Machine.Annotations = "GCP", []byte("{}"), nil
	resp, err := router.New([]string{"w*"}, &provider{rules: gcptags.Rules}).UpdateMachine(t.Context(), req)
	if err != nil {
		t.Fatal(err)
	}
	if claimed, _ := ledger.Parse(resp.Ledger); len(claimed.Network) != 1 || claimed.Network["web"] == nil {
		t.Errorf("the ledger is %s", resp.Ledger)
	}
}

// newPass has one pool for each name, with a class and a machine of that name.
func newPass(names ...string) *driver.UpdateMachinesRequest {
	req := &driver.UpdateMachinesRequest{Secret: newRequest(nil).Secret}
	for _, name := range names {
		class := newRequest(nil).MachineClass
		class.Name = name
		req.Pools = append(req.Pools, driver.Pool{MachineClass: class, Machines: []driver.Member{{Name: name, ProviderID: "id-" + name, Ledger: declared}}})
	}
	return req
}

// runPass returns the results by machine, without the notices of progress.
func runPass(t *testing.T, r *router.Router, req *driver.UpdateMachinesRequest) (map[string]*driver.UpdateMachineResponse, error) {
	results := map[string]*driver.UpdateMachineResponse{}
	err := r.UpdateMachines(t.Context(), req, func(result driver.Result) {
		if results[result.Subject] != nil {
			t.Errorf("%s is reported after its result", result.Subject)
		}
		if !result.InProgress {
			results[result.Subject] = result.UpdateMachineResponse
		}
	})
	return results, err
}

func TestThePoolsOfAPassShareOneReadAndOneWrite(t *testing.T) {
	p, req := &provider{rules: awstags.Rules}, newPass("a", "b", "paused pool", "paused machine")
	req.Pools[2].Annotations, req.Pools[3].Machines[0].Paused = kv{tags.SyncAnnotation: tags.PausedValue}, true
	metrics.DriverAPIRequestDuration.Reset()
	results, err := runPass(t, router.New(nil, p), req)
	if err != nil || p.reads != 1 || len(p.written) != 1 || len(p.written[0].Resources) != 2 {
		t.Fatalf("got %v after %d reads and the writes %v", err, p.reads, p.written)
	}
	for name, want := range map[string]driver.Reason{"a": driver.Synced, "b": driver.Synced, "paused pool": driver.Paused, "paused machine": driver.Paused} {
		if resp := results[name]; resp.Reason != want || len(resp.Warnings) != 1 {
			t.Errorf("%s got %+v", name, resp)
		}
	}
	if !metrics.DriverAPIRequestDuration.DeleteLabelValues("aws", "update_machine") {
		t.Error("the pass was not timed")
	}
}

func TestADryPassWritesNothing(t *testing.T) {
	p, req := &provider{rules: awstags.Rules}, newPass("a")
	req.DryRun = true
	results, err := runPass(t, router.New(nil, p), req)
	if err != nil || len(p.written) > 0 || len(results["a"].Changes) != 1 || results["a"].Ledger != "" {
		t.Errorf("got %+v, %v after the writes %v", results["a"], err, p.written)
	}
}

func TestAPassWaitsLongerForARateLimitThanASingleCall(t *testing.T) {
	single, pass := &provider{rules: awstags.Rules}, &provider{rules: awstags.Rules}
	err := errors.Join(errorOf(router.New(nil, single).UpdateMachine(t.Context(), newRequest(nil))), errorOf(runPass(t, router.New(nil, pass), newPass("a"))))
	if err != nil || single.patience <= 0 || pass.patience <= single.patience {
		t.Errorf("a pass waits %v and a single call %v: %v", pass.patience, single.patience, err)
	}
}

func TestAPoolThatCannotBeUsedFailsOnlyItself(t *testing.T) {
	for words, spoil := range map[string]func(*driver.Pool, *provider){
		"lacks its MachineClass": func(pool *driver.Pool, _ *provider) { pool.MachineClass = nil },
		`provider is "Other"`:    func(pool *driver.Pool, _ *provider) { pool.MachineClass.Provider = "Other" },
		"providerSpec":           func(pool *driver.Pool, _ *provider) { pool.MachineClass.ProviderSpec.Raw = []byte("{") },
		`MachineClass "bad" or its Secret cannot be used: no region`: func(_ *driver.Pool, p *provider) {
			p.errs = []error{driver.Errorf(codes.InvalidArgument, "no region")}
		},
	} {
		p, req := &provider{rules: awstags.Rules}, newPass("bad", "good")
		spoil(&req.Pools[0], p)
		results, err := runPass(t, router.New(nil, p), req)
		if bad := results["bad"]; err != nil || bad.Reason != driver.CloudError || bad.Transient || !strings.Contains(bad.Message, words) {
			t.Errorf("got %+v, %v, want %q", bad, err, words)
		}
		if good := results["good"]; good.Reason != driver.Synced {
			t.Errorf("%s: the other pool got %+v", words, good)
		}
	}
}

func TestAnIncompletePassReachesNoProvider(t *testing.T) {
	noSecret := newPass("a")
	noSecret.Secret = nil
	for words, req := range map[string]*driver.UpdateMachinesRequest{"Secret": noSecret, `name ""`: newPass("a", ""), `name "a"`: newPass("a", "b", "a")} {
		p := &provider{rules: awstags.Rules}
		results, err := runPass(t, router.New(nil, p), req)
		if driver.CodeOf(err) != codes.InvalidArgument || !strings.Contains(err.Error(), words) || p.calls+len(results) > 0 {
			t.Errorf("got %v after %d calls and %d results, want %q", err, p.calls, len(results), words)
		}
	}
}

func TestAPanicEndsItsPassAndIsNotBlamedOnTheClass(t *testing.T) {
	p := &provider{rules: awstags.Rules, panics: true}
	r := router.New(nil, p)
	results, err := runPass(t, r, newPass("a"))
	if !errors.Is(err, driver.ErrPanic) || len(results) > 0 {
		t.Errorf("got %v and the result %+v", err, results["a"])
	}
	if _, err := r.UpdateMachine(t.Context(), newRequest(nil)); err == nil || err.Error() != driver.ErrPanic.Error() {
		t.Errorf("a single call got %v", err)
	}
	p.panics = false
	if results, err = runPass(t, r, newPass("a")); err != nil || results["a"].Reason != driver.Synced {
		t.Errorf("the next pass got %+v, %v", results["a"], err)
	}
}

func TestNoResultHoldsAnyPartOfACredential(t *testing.T) {
	// Long words are cut, here in the middle of the credential.
	words := strings.Repeat("x", 490) + credential
	dropped := strings.Replace(declared, `"tags":{`, `"tags":{"old":{"values":[{"value":"1"}]},`, 1)
	for name, arrange := range map[string]func(*provider, *driver.Pool){
		"the account":     func(p *provider, _ *driver.Pool) { p.errs = []error{errors.New(words)} },
		"a read":          func(p *provider, _ *driver.Pool) { p.readErr = errors.New(words) },
		"a disk's read":   func(p *provider, _ *driver.Pool) { p.diskErr = errors.New(words) },
		"a write":         func(p *provider, _ *driver.Pool) { p.writeErr = errors.New(words) },
		"a refused write": func(p *provider, _ *driver.Pool) { p.writeErr = driver.Refusal(driver.PolicyDenied, words) },
		"a wait":          func(p *provider, _ *driver.Pool) { p.writeErr = driver.Postponed(0, words[12:]) },
		"a refused class": func(p *provider, pool *driver.Pool) {
			p.specErr, p.vmTags, pool.Machines[0].Ledger = errors.New(words), kv{"old": "1"}, dropped
		},
	} {
		p, req := &provider{rules: awstags.Rules}, newPass("a", "b")
		arrange(p, &req.Pools[0])
		var all string
		err := router.New(nil, p).UpdateMachines(t.Context(), req, func(r driver.Result) { all += fmt.Sprintf("%+v\n", r.UpdateMachineResponse) })
		if err != nil || !strings.Contains(all, "xxx<secret") || strings.Contains(all, "hush") {
			t.Errorf("%s: got %v and\n%s", name, err, all)
		}
		if !cmp.Equal(req.Secret, newRequest(nil).Secret) {
			t.Errorf("%s: the Secret was changed", name)
		}
	}
}
