package engine_test

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

type (
	kv       = map[string]string
	response = driver.UpdateMachineResponse
)

// storedLedger is as much of the stored format as these tests need.
type storedLedger struct {
	Version  int            `json:"version"`
	Revision int            `json:"revision"`
	Tags     map[string]key `json:"tags"`
}

type key struct {
	Values []value `json:"values"`
	New    bool    `json:"new,omitempty"`
}

type value struct {
	Value string `json:"value"`
}

func parseLedger(text string) storedLedger {
	l := storedLedger{Version: 2, Tags: map[string]key{}}
	// A ledger that is missing lists nothing.
	_ = json.Unmarshal([]byte(text), &l)
	return l
}

func (l storedLedger) String() string {
	text, _ := json.Marshal(l)
	return string(text)
}

// asked is what a request says about one subject.
type asked struct {
	name, ledger   string
	own, enforced  kv
	volume, dryRun bool
}

func (a asked) wanted() kv {
	wanted := maps.Clone(a.own)
	maps.Copy(wanted, a.enforced)
	return wanted
}

// needs returns the ledger that must be stored first, if any, and whether the cloud must be read before that. So it
// must for a volume's first ledger, and for a key that the policy brings.
func (a asked) needs() (needed string, afterRead bool) {
	l, changed := parseLedger(a.ledger), false
	for name, text := range a.wanted() {
		known := l.Tags[name].Values
		if len(known) == 0 || known[len(known)-1].Value != text {
			afterRead = afterRead || len(known) == 0 && (a.enforced[name] != "" || a.volume && a.ledger == "")
			l.Tags[name], changed = key{Values: append(known, value{text}), New: true}, true
		}
	}
	if !changed || a.dryRun {
		return "", false
	}
	l.Revision++
	return l.String(), afterRead
}

// cloud is a driver for machines and volumes, whose resources are found by their subjects' names. It fails the test if
// it is made to write a value that the stored ledger lacks.
type cloud struct {
	driver.Driver
	f *fixture

	mu   sync.Mutex
	tags map[string]kv
	// listings holds when each pass that read the cloud began.
	listings []time.Time
	behavior
}

type behavior struct {
	// A pass takes listing to read, and then waits rateLimit before it writes.
	listing, rateLimit time.Duration
	// answer, if it returns one, is the result for a subject whose ledger is in order.
	answer func(asked) *response
	// wording is the message of Synced.
	wording func(context.Context) string
}

func (c *cloud) behave(b behavior) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.behavior = b
}

func (c *cloud) answerAll(answer response) {
	c.behave(behavior{answer: func(asked) *response { return new(answer) }})
}

func (c *cloud) tagsOf(name string) kv {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tags[name]
}

func (c *cloud) setTags(name string, have kv) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tags[name] = have
}

func (c *cloud) takeListings() []time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	listings := c.listings
	c.listings = nil
	return listings
}

func (c *cloud) UpdateMachine(_ context.Context, req *driver.UpdateMachineRequest) (*response, error) {
	m := req.Machine
	a := asked{ledger: m.Annotations[tags.LedgerAnnotation], own: kv{"team": m.Spec.NodeTemplateSpec.Annotations[poolsTeam]}, enforced: req.Policy.Spec.Enforced.VM}
	if needed, afterRead := a.needs(); needed != "" && !afterRead {
		return &response{Reason: driver.LedgerNeeded, Ledger: needed}, nil
	}
	return &response{Reason: driver.Pending}, nil
}

func (c *cloud) UpdateMachines(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) error {
	var subjects []asked
	for _, pool := range req.Pools {
		for _, m := range pool.Machines {
			subjects = append(subjects, asked{
				name: m.Name, ledger: m.Ledger, own: kv{"team": pool.Annotations[poolsTeam]}, enforced: req.Policy.Spec.Enforced.VM, dryRun: req.DryRun,
			})
		}
	}
	return c.pass(ctx, subjects, report)
}

func (c *cloud) UpdateVolumes(ctx context.Context, req *driver.UpdateVolumesRequest, report func(driver.Result)) error {
	var subjects []asked
	for _, v := range req.Volumes {
		subjects = append(subjects, asked{
			name: v.Name, ledger: v.Ledger, own: kv{"team": v.Claim.Annotations[claimsTeam]}, enforced: req.Policy.Spec.Enforced.Volume, volume: true, dryRun: req.DryRun,
		})
	}
	return c.pass(ctx, subjects, report)
}

func (c *cloud) pass(ctx context.Context, subjects []asked, report func(driver.Result)) error {
	// settle reports the subjects for which there is an answer, and keeps the others.
	settle := func(answerFor func(asked) *response) {
		subjects = slices.DeleteFunc(subjects, func(a asked) bool {
			answer := answerFor(a)
			if answer != nil {
				report(driver.Result{Subject: a.name, UpdateMachineResponse: answer})
			}
			return answer != nil
		})
	}
	settle(func(a asked) *response {
		if needed, afterRead := a.needs(); needed != "" && !afterRead {
			return &response{Reason: driver.LedgerNeeded, Ledger: needed}
		}
		return nil
	})
	if len(subjects) == 0 {
		return nil
	}
	c.mu.Lock()
	b := c.behavior
	c.listings = append(c.listings, time.Now())
	c.mu.Unlock()
	synced := &response{Reason: driver.Synced, Message: "in place"}
	if b.wording != nil {
		synced.Message = b.wording(ctx)
	}
	if err := wait(ctx, b.listing); err != nil {
		return err
	}
	settle(func(a asked) *response {
		if needed, _ := a.needs(); needed != "" {
			return &response{Reason: driver.LedgerNeeded, Ledger: needed, Differs: true}
		}
		if b.answer != nil {
			if answer := b.answer(a); answer != nil {
				return answer
			}
		}
		switch {
		case maps.Equal(c.tagsOf(a.name), a.wanted()):
			return synced
		case a.dryRun:
			return &response{Reason: driver.Paused, Differs: true}
		}
		report(driver.Result{Subject: a.name, InProgress: true, UpdateMachineResponse: &response{Reason: driver.Pending, Differs: true}})
		return nil
	})
	if err := wait(ctx, b.rateLimit); err != nil {
		return err
	}
	settle(func(a asked) *response {
		c.f.checkLedgerLists(a.name, a.wanted())
		c.setTags(a.name, a.wanted())
		return synced
	})
	return nil
}

func wait(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
