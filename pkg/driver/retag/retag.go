// Package retag reconciles the tags of subjects, which are machines or persistent volumes, on any cloud. One run is called
// a pass. It reads each region, zone or resource group once, compares the tags with the plan, writes the differences as
// fast as the cloud's rate limits allow, and reports each subject as soon as it is done.
//
// All that it knows about a subject's tags comes from the ledger. Between passes it remembers only what the cloud refused.
//
// A pass over settings, in the files settings_*.go, takes the same course. It also remembers what it has sent recently.
package retag

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Job is the machines, or the persistent volumes, that share one Secret.
type Job struct {
	// Pools are for a pass over tags, and SettingsPools for one over settings.
	Pools         []*Pool
	SettingsPools []*SettingsPool
	// Secret identifies the account. Its credentials are redacted from the cloud's error messages.
	Secret map[string][]byte
	// DryRun, LedgerOnly and Contended have the same meaning as in driver.UpdateMachineRequest.
	DryRun, LedgerOnly bool
	Contended          []string
	// Inspect adds an Inspection to each result. It needs DryRun.
	Inspect bool
}

// Pool is the machines that share a plan, or the volumes that are looked for in one place.
type Pool struct {
	Class *v1alpha1.MachineClass
	// Plan returns the plan of a member. It is called several times for each, and concurrently.
	Plan    func(member string) *tags.Plan
	Account driver.Account
	Paused  bool
	// Warnings are passed on with each result.
	Warnings []string
	Members  []driver.Member
	// Volumes holds each member by its name, if they are persistent volumes.
	Volumes map[string]*driver.PersistentVolume
}

// Reconciler runs Jobs, several at a time.
type Reconciler struct {
	clock clock.PassiveClock

	mu sync.Mutex
	// busy holds the IDs of the subjects that a pass is working on.
	busy sets.Set[string]
	// accounts holds the *refusals of each set of credentials that was used recently.
	accounts *lru.Cache
	// histories is indexed by the machines' IDs.
	histories      map[string]remembered
	historiesSwept time.Time
}

// New returns a Reconciler. The clock decides when ledger entries and remembered refusals expire.
func New(clock clock.PassiveClock) *Reconciler {
	return &Reconciler{clock: clock, busy: sets.New[string](), accounts: lru.New(64), histories: map[string]remembered{}}
}

// pass is one run of a Job.
type pass struct {
	Job
	*Reconciler
	cancel context.CancelCauseFunc

	reporting sync.Mutex
	report    func(driver.Result)
}

// Run reports each subject's result once, and stores nothing itself. It fails only if it panics.
func (r *Reconciler) Run(parent context.Context, job Job, report func(driver.Result)) error {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	p := &pass{Job: job, Reconciler: r, cancel: cancel, report: report}
	var wg sync.WaitGroup
	start := func(run func(context.Context)) {
		wg.Go(func() {
			defer p.survivePanic()
			run(ctx)
		})
	}
	for _, place := range p.places() {
		start(place.run)
	}
	for _, place := range p.settingsPlaces() {
		start(place.run)
	}
	wg.Wait()
	if errors.Is(context.Cause(ctx), driver.ErrPanic) {
		return driver.ErrPanic
	}
	return nil
}

// places reports the subjects that need no cloud call, and groups the others by the place where they are read.
func (p *pass) places() map[string]*place {
	places := map[string]*place{}
	for _, pool := range p.Pools {
		provider := pool.Class.Provider
		name := provider + "/" + pool.Account.Place()
		for _, member := range pool.Members {
			s := &subject{
				reservation: reservation{pass: p, id: cmp.Or(member.ProviderID, pool.Class.Namespace+"/"+member.Name)}, pool: pool,
				Name: member.Name, ProviderID: member.ProviderID, stored: member.Ledger, paused: member.Paused,
			}
			if resp := s.declare(); resp != nil {
				s.send(resp)
				continue
			}
			if places[name] == nil {
				places[name] = &place{pass: p, provider: provider, account: pool.Account, refusals: p.refusalsOf(provider, p.Secret)}
			}
			places[name].subjects = append(places[name].subjects, s)
		}
	}
	return places
}

func (r *Reconciler) refusalsOf(provider string, secret map[string][]byte) *refusals {
	key := fmt.Sprint(provider, driver.Fingerprint(secret))
	r.mu.Lock()
	defer r.mu.Unlock()
	known, ok := r.accounts.Get(key)
	if !ok {
		known = &refusals{clock: r.clock, known: map[scope]refusal{}}
		r.accounts.Add(key, known)
	}
	return known.(*refusals)
}

// survivePanic is deferred in each of a pass's goroutines. A panic would otherwise end the process that also creates and
// deletes VMs, since the gRPC server's own recovery does not cover other goroutines.
func (p *pass) survivePanic() {
	if cause := recover(); cause != nil {
		klog.ErrorS(nil, "Tag pass panicked", "cause", cause, "stack", string(debug.Stack()))
		p.cancel(driver.ErrPanic)
	}
}

func (p *pass) emit(result driver.Result) {
	p.reporting.Lock()
	defer p.reporting.Unlock()
	p.report(result)
}

// These are the same for tags and settings.
const waitingForLaunch, waitingForRead = "waiting for the VM to be created", "waiting to be compared with the cloud"

var errNextPass = driver.Postponed(0, "the next pass")
