package retag

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// machinesInFlight is how many machines are changed at once. A change may wait seconds for its operation, and the rate
// limit is to be used up meanwhile.
const machinesInFlight = 128

// settingsPlace is the part of a pass over settings whose machines share their reads. Each write is for one resource, and
// the trial on one machine finds most refusals, so it needs none of the writer's batches and searches.
type settingsPlace struct {
	*pass
	account  driver.SettingsAccount
	machines []*machine

	mu sync.Mutex
	// answers holds what the cloud has said to each distinct request.
	answers map[string]*evidence
	// unconfirmed holds the machines whose changes only a later read can confirm.
	unconfirmed []*machine
}

// settingsPlaces is places for settings.
func (p *pass) settingsPlaces() map[string]*settingsPlace {
	p.forgetHistories()
	places := map[string]*settingsPlace{}
	for _, pool := range p.SettingsPools {
		name := pool.Class.Provider + "/" + pool.Account.Place()
		for _, member := range pool.Members {
			m := newMachine(p, pool, member)
			if resp := m.declare(); resp != nil {
				m.send(resp)
				continue
			}
			if places[name] == nil {
				places[name] = &settingsPlace{pass: p, account: pool.Account, answers: map[string]*evidence{}}
			}
			places[name].machines = append(places[name].machines, m)
		}
	}
	return places
}

func (p *settingsPlace) run(ctx context.Context) {
	defer releaseAll(p.machines)
	differing := compareAll(p.machines, func(machines []*machine) []driver.SettingsReading {
		toRead := make([]driver.SettingsSubject, len(machines))
		for i, m := range machines {
			toRead[i] = driver.SettingsSubject{Subject: m.subject(), Wants: m.wants, Unsettled: m.history.Unsettled(m.wants)}
		}
		return p.account.ReadSettings(ctx, toRead)
	})
	ctx, cancel := context.WithTimeout(ctx, observationLifetime)
	defer cancel()
	// As for tags, small pools go first, and before that those who were refused longest ago.
	slices.SortStableFunc(differing, func(a, b *machine) int {
		return cmp.Or(a.history.RefusedAt.Compare(b.history.RefusedAt), len(a.pool.Members)-len(b.pool.Members))
	})
	var writes errgroup.Group
	writes.SetLimit(machinesInFlight)
	for _, m := range differing {
		writes.Go(func() error {
			defer p.survivePanic()
			p.change(ctx, m)
			return nil
		})
	}
	_ = writes.Wait()
	// Reported together, they come back together, and share the read that confirms them.
	for _, m := range p.unconfirmed {
		m.finish()
	}
}

// change sends a machine's requests one after another.
func (p *settingsPlace) change(ctx context.Context, m *machine) {
	unconfirmed := false
	for i := 0; i < len(m.changes); i++ {
		change := m.changes[i]
		done, err := p.send(ctx, m, change)
		if err != nil {
			// A field that the cloud refuses by name holds up no other.
			var rest []settings.Change
			change, rest = change.Split(driver.AsError(err).Culprits)
			m.changes = append(m.changes, rest...)
		}
		m.takeReply(change, done, err)
		unconfirmed = unconfirmed || err == nil && !done
	}
	if !unconfirmed {
		m.finish()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unconfirmed = append(p.unconfirmed, m)
}

// send leaves out a request that the cloud has refused for several of the pool's machines and taken for none, as when a
// permission is revoked after the trial.
func (p *settingsPlace) send(ctx context.Context, m *machine, change settings.Change) (done bool, err error) {
	if ctx.Err() != nil {
		return false, errNextPass
	}
	signature := fmt.Sprintf("%p %s", m.pool, change.API)
	for _, w := range change.Writes {
		signature += fmt.Sprint(w.Field, w.Differs)
	}
	p.mu.Lock()
	said := cmp.Or(p.answers[signature], &evidence{})
	p.answers[signature] = said
	presumed, denial := said.deniesKind(), said.denial
	p.mu.Unlock()
	if presumed {
		return false, denial
	}

	done, err = p.account.ChangeSettings(ctx, driver.SettingsChange{Subject: m.subject(), Call: change.Call, Writes: change.Writes})
	p.mu.Lock()
	defer p.mu.Unlock()
	if said.accepted = said.accepted || err == nil; err == nil {
		return done, nil
	}
	// The other refusals are about one VM.
	if refusal := driver.AsError(err); slices.Contains([]driver.Reason{driver.PermissionDenied, driver.PolicyDenied, driver.InvalidSetting, driver.CloudError}, refusal.Reason) {
		said.denials, said.denial, m.history.RefusedAt = said.denials+1, m.withoutNames(refusal, change), p.clock.Now()
		return false, said.denial
	}
	return false, err
}

// remembered is a machine's History, with the time of its last use.
type remembered struct {
	*settings.History
	usedAt time.Time
}

// historyOf returns the History of a machine. Only a pass that has acquired the machine may use it.
func (r *Reconciler) historyOf(id, ledger string) *settings.History {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, now := r.histories[id].History, r.clock.Now()
	if known == nil {
		known = settings.NewHistory(ledger, now)
	}
	r.histories[id] = remembered{known, now}
	return known
}

// forgetHistories keeps deleted machines from piling up. It looks at them once an hour.
func (r *Reconciler) forgetHistories() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clock.Since(r.historiesSwept) > time.Hour {
		r.historiesSwept = r.clock.Now()
		maps.DeleteFunc(r.histories, func(_ string, known remembered) bool { return r.clock.Since(known.usedAt) > refusalLifetime })
	}
}
