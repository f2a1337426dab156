package router_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"
	testclock "k8s.io/utils/clock/testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const clusterKey = "kubernetes.io/cluster/c"

// policed is a cloud whose policy refuses some keys and requires others.
type policed struct {
	provider
	refused, required []string
	// words, if set, formats a refusal with its key.
	words string
	// then is the answer to a launch that the policy lets through.
	then error
	// first answers that many tries, whatever their tags.
	first []error

	mu    sync.Mutex
	tries int
	born  []kv
}

func (p *policed) CreateMachine(_ context.Context, req *mcm.CreateMachineRequest, launch tags.Launch) (*mcm.CreateMachineResponse, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tries++
	sent := launch.Tags(tags.Instance, nil)
	if sent["Name"] != req.Machine.Name || sent[clusterKey] != "1" {
		return nil, driver.Errorf(codes.DataLoss, "an identity tag is missing from %v", sent)
	}
	if len(p.first) > 0 {
		err := p.first[0]
		p.first = p.first[1:]
		return nil, err
	}
	refuse := func(what, key string) error {
		if p.words != "" {
			what = fmt.Sprintf(p.words, what, key)
		}
		return &driver.Error{Code: codes.Internal, Message: req.Machine.Name + " was " + what, TagRefusal: true}
	}
	for _, key := range p.refused {
		if _, ok := sent[key]; ok {
			return nil, refuse("refused", key)
		}
	}
	for _, key := range p.required {
		if _, ok := sent[key]; !ok {
			return nil, refuse("incomplete", key)
		}
	}
	if p.then == nil {
		p.born = append(p.born, sent)
	}
	return &mcm.CreateMachineResponse{}, p.then
}

func newPoliced(p *policed) (*router.Router, *testclock.FakePassiveClock) {
	p.rules = awstags.Rules
	clock := testclock.NewFakePassiveClock(time.Now())
	return router.NewWithClock(clock, nil, p), clock
}

// launchRequest asks for the pool tags k00 and so on, beside the class's tier and zone.
func launchRequest(machine string, poolTags int) *request {
	pool := kv{}
	for i := range poolTags {
		pool[fmt.Sprintf("%sk%02d", tags.VMDomainPrefix, i)] = "v"
	}
	r := newRequest(pool)
	r.Machine.Name, r.Secret.Data[driver.UserDataKey] = machine, []byte("token of "+machine)
	r.MachineClass.ProviderSpec.Raw = []byte(`{"tags":{"` + clusterKey + `":"1","tier":"a","zone":"z"}}`)
	return r
}

func TestALaunchLeavesOutOnlyWhatTheCloudRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		*policed
		poolTags, most int
	}{
		"nothing":                     {&policed{}, 5, 1},
		"a named key":                 {&policed{refused: []string{"k17"}, words: "%s for '%s'"}, 30, 2},
		"a key named without quotes":  {&policed{refused: []string{"k17"}, words: "%s: aws:RequestTag/%s."}, 30, 2},
		"several named keys":          {&policed{refused: []string{"k01", "k17", "zone"}, required: []string{"k02"}, words: `%s for "%s"`}, 30, 4},
		"an unnamed key":              {&policed{refused: []string{"k11"}, required: []string{"k00"}}, 12, 13},
		"two unnamed keys":            {&policed{refused: []string{"k01", "k04"}, required: []string{"k00", "k02"}}, 5, 16},
		"an unnamed key of the class": {&policed{refused: []string{"zone"}, required: []string{"k00"}}, 3, 12},
		"a refusal that names a required key too": {
			&policed{refused: []string{"k01"}, required: []string{"k00"}, words: "%s: '%s' breaks the policy that also needs 'k00'"}, 20, 4},
	} {
		t.Run(name, func(t *testing.T) {
			r, clock := newPoliced(c.policed)
			if _, err := create(t.Context(), r, launchRequest("m0", c.poolTags)); err != nil || len(c.born) != 1 || c.tries > c.most {
				t.Fatalf("%d VMs after %d tries: %v", len(c.born), c.tries, err)
			}
			if want := c.poolTags + 4 - len(c.refused); len(c.born[0]) != want {
				t.Errorf("born with %v, want %d tags", c.born[0], want)
			}

			// Unless the cloud has quoted the keys, the second launch makes sure that the refusal lasts.
			wantTries := []int{1, 1}
			if !strings.ContainsAny(c.words, `'"`) && c.refused != nil {
				wantTries[0] = 2
			}
			for i, want := range wantTries {
				c.tries = 0
				if _, err := create(t.Context(), r, launchRequest(fmt.Sprint("m", i+1), c.poolTags)); err != nil || c.tries != want {
					t.Errorf("the pool's launch %d took %d tries, want %d: %v", i+2, c.tries, want, err)
				}
			}
			c.refused = nil
			clock.SetTime(clock.Now().Add(11 * time.Minute))
			if _, err := create(t.Context(), r, launchRequest("m3", c.poolTags)); err != nil || len(c.born[3]) != c.poolTags+4 {
				t.Errorf("once all is accepted, born with %v: %v", c.born, err)
			}
		})
	}
}

func TestASearchIsBoundedAndStillFindsARequiredTag(t *testing.T) {
	p := &policed{refused: []string{"k03", "k20", "k39"}, required: []string{"k11"}}
	r, _ := newPoliced(p)
	if _, err := create(t.Context(), r, launchRequest("m0", 40)); err != nil || p.tries > 60 || len(p.born) != 1 {
		t.Errorf("%d VMs after %d tries: %v", len(p.born), p.tries, err)
	}
}

func TestWhenNothingWorksBothRefusalsAreShownAndTheSearchIsNotRepeated(t *testing.T) {
	p := &policed{refused: []string{"k01"}, required: []string{"fund"}, words: "%s for '%s'"}
	r, _ := newPoliced(p)
	for i, most := range []int{60, 1} {
		p.tries = 0
		resp, err := create(t.Context(), r, launchRequest([]string{"fun", "complete"}[i], 40))
		if message := driver.AsError(err).Message; !strings.Contains(message, "refused for 'k01'") || strings.Contains(message, "fund") || p.tries > most {
			t.Errorf("after %d tries: %v", p.tries, err)
		}
		if !strings.Contains(resp.LastKnownState, "incomplete for 'fund'") {
			t.Errorf("the last known state is %q", resp.LastKnownState)
		}
	}
	p.required = nil
	p.words = "%s under the new policy, for '%s'"
	if _, err := create(t.Context(), r, launchRequest("m2", 40)); err != nil {
		t.Errorf("another refusal got no search: %v", err)
	}
}

func TestARefusalWithFewerTagsShowsNoCredential(t *testing.T) {
	r, _ := newPoliced(&policed{refused: []string{"k01"}, required: []string{"fund"}, words: "%s for '%s' and " + credential})
	resp, _ := create(t.Context(), r, launchRequest("m0", 2))
	if !strings.Contains(resp.LastKnownState, "fund") || strings.Contains(resp.LastKnownState, credential) {
		t.Errorf("the last known state is %q", resp.LastKnownState)
	}
}

var errDenied = &driver.Error{Code: codes.Internal, Message: "denied", TagRefusal: true}

func TestAnErrorThatPassesDuringASearchCostsLaterLaunchesNoTag(t *testing.T) {
	for name, first := range map[string][]error{
		"the search gets a VM":    {errDenied, errDenied, errDenied},
		"the search is throttled": {errDenied, errDenied, driver.Errorf(codes.Unavailable, "slow down")},
		"the zone is full":        {errDenied, driver.Errorf(codes.ResourceExhausted, "full")},
	} {
		t.Run(name, func(t *testing.T) {
			p := &policed{}
			r, _ := newPoliced(p)
			for round := range 2 {
				p.first = first
				_, _ = create(t.Context(), r, launchRequest("m0", 5))
				p.tries, p.born = 0, nil
				if _, err := create(t.Context(), r, launchRequest("m1", 5)); err != nil || p.tries != 1 || len(p.born[0]) != 9 {
					t.Fatalf("round %d: born with %v after %d tries: %v", round, p.born, p.tries, err)
				}
			}
		})
	}
}

// crowded holds back each launch's first answer until all launches have one.
type crowded struct {
	*policed
	answered sync.WaitGroup
	seen     sync.Map
}

func (c *crowded) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest, launch tags.Launch) (*mcm.CreateMachineResponse, error) {
	resp, err := c.policed.CreateMachine(ctx, req, launch)
	if _, again := c.seen.LoadOrStore(req.Machine.Name, true); !again {
		c.answered.Done()
		c.answered.Wait()
	}
	return resp, err
}

func TestLaunchesThatWereRefusedTogetherDoNotConfirmEachOther(t *testing.T) {
	const launches = 10
	c := &crowded{policed: &policed{first: slices.Repeat([]error{errDenied}, launches+2)}}
	c.rules = awstags.Rules
	c.answered.Add(launches)
	r := router.New(nil, c)
	var wg sync.WaitGroup
	for i := range launches {
		wg.Go(func() { _, _ = create(t.Context(), r, launchRequest(fmt.Sprint("m", i), 5)) })
	}
	wg.Wait()
	if whole := slices.DeleteFunc(c.born, func(born kv) bool { return len(born) < 9 }); len(whole) != launches-1 {
		t.Errorf("%d VMs have all tags, want all but the one that searched", len(whole))
	}
}

func TestOnlyADefiniteRefusalIsFollowedByAnotherTry(t *testing.T) {
	for _, code := range []codes.Code{codes.Unavailable, codes.ResourceExhausted} {
		for _, refused := range [][]string{nil, {"k00"}} {
			p := &policed{refused: refused, then: driver.Errorf(code, "no")}
			r, _ := newPoliced(p)
			if _, err := create(t.Context(), r, launchRequest("m0", 3)); driver.CodeOf(err) != code || p.tries != 1+len(refused) {
				t.Errorf("after %d tries: %v", p.tries, err)
			}
		}
	}
}

func TestAScaleUpSearchesOnce(t *testing.T) {
	p := &policed{refused: []string{"k09"}}
	r, _ := newPoliced(p)
	var wg sync.WaitGroup
	for i := range 50 {
		wg.Go(func() {
			if _, err := create(t.Context(), r, launchRequest(fmt.Sprint("m", i), 10)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if len(p.born) != 50 || p.tries > 2*50+11 {
		t.Errorf("%d VMs after %d tries", len(p.born), p.tries)
	}
}

// launchOnlyAccount takes all tags at launch and refuses k03 on running VMs, as IAM can with ec2:CreateAction.
type launchOnlyAccount struct{ *policed }

func (a launchOnlyAccount) Account(*v1alpha1.MachineClass, *corev1.Secret, time.Duration) (driver.Account, error) {
	return a, nil
}

func (a launchOnlyAccount) Write(_ context.Context, change driver.Change) (*driver.TagSet, error) {
	if change.Set["k03"] != "" {
		return nil, driver.Refusal(driver.PolicyDenied, "no")
	}
	return nil, nil
}

func TestALaunchTriesAKeyThatARunningVMWasRefused(t *testing.T) {
	p := &policed{}
	p.rules = awstags.Rules
	r, running := router.New(nil, launchOnlyAccount{p}), launchRequest("m0", 5)
	running.Machine.Spec.ProviderID = "id"
	for _, want := range []driver.Reason{driver.LedgerNeeded, driver.PolicyDenied} {
		resp, err := r.UpdateMachine(t.Context(), running)
		if err != nil || resp.Reason != want {
			t.Fatalf("got %+v and %v, want %s", resp, err, want)
		}
		running.Machine.Annotations = kv{tags.LedgerAnnotation: resp.Ledger}
	}
	if _, err := create(t.Context(), r, launchRequest("m1", 5)); err != nil || p.tries != 1 || p.born[0]["k03"] == "" {
		t.Errorf("born with %v after %d tries: %v", p.born, p.tries, err)
	}
}
