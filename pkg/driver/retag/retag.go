// Package retag is the one algorithm that brings a machine's resources to their planned tags, on any cloud.
package retag

import (
	"context"
	"maps"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Job is one machine to reconcile.
type Job struct {
	Plan       *tags.Plan
	Resources  driver.Resources
	ProviderID string
	// Record is the stored ownership annotation.
	Record         string
	Paused, DryRun bool
	Contended      []string
	// Secret is the data whose credentials are taken out of the cloud's words.
	Secret map[string][]byte
}

// Reconciler runs Jobs. Those for one machine must not overlap.
type Reconciler struct {
	recent *recentWrites
}

// New returns a Reconciler.
func New() *Reconciler {
	return &Reconciler{recent: &recentWrites{}}
}

// pass is one run of a Job.
type pass struct {
	Job
	report
	recent  *recentWrites
	dropped tags.Record
	targets []*target
}

// target is one resource and what it needs.
type target struct {
	driver.Resource
	tags.Delta
	rules *tags.Rules
}

// Reconcile stores nothing itself. A key is in the record before it is written, and leaves only after its
// removal was acknowledged everywhere, so a crash at any point strands no tag.
func (r *Reconciler) Reconcile(ctx context.Context, job Job) *driver.UpdateMachineResponse {
	p := &pass{Job: job, report: report{secret: job.Secret}, recent: r.recent}
	for _, entry := range job.Plan.With(tags.Refused) {
		p.problem(driver.InvalidTag, entry.Name(), entry.Why)
	}
	writes := job.ProviderID == "" || !job.Paused

	record, err := tags.ParseRecord(job.Record)
	if err != nil {
		// Overwriting it would lose what it says, so tags are added unrecorded until it is mended.
		p.problem(driver.InvalidTag, "Machine annotation "+tags.Quote(tags.RecordAnnotation),
			"it cannot be read: "+tags.Quote(err.Error())+"; correct or delete it")
	} else if claimed := job.Plan.Claim(record); writes && !job.DryRun && !claimed.Equal(record) {
		return &driver.UpdateMachineResponse{Reason: driver.RecordNeeded, Record: claimed.String()}
	}
	if job.ProviderID == "" {
		return &driver.UpdateMachineResponse{Reason: driver.Pending, Message: "waiting for the VM to be created"}
	}
	p.dropped = job.Plan.Dropped(record)

	inventory, err := job.Resources.Read(ctx)
	if err != nil {
		p.failure("", err)
		return p.response(job.Plan, nil)
	}
	p.compare(inventory)
	if job.Paused || job.DryRun {
		p.preview()
		return p.response(job.Plan, inventory)
	}
	released := p.apply(ctx)
	resp := p.response(job.Plan, inventory)
	// A resource that we could not see may still carry a dropped key.
	if kept := record.Without(released); inventory.Missing == "" && !kept.Equal(record) {
		resp.Record = kept.String()
	}
	return resp
}

func (p *pass) compare(inventory *driver.Inventory) {
	if inventory.Missing != "" {
		p.waitFor(inventory.Missing+" to become visible", 0)
	}
	doubts := p.recent.get(p.ProviderID)
	for _, resource := range inventory.Resources {
		t := &target{Resource: resource, rules: p.Plan.Rules}
		want, dropped := p.Plan.Tags(resource.Own), p.dropped.VM
		if resource.Kind == driver.NetworkTags {
			t.rules, want, dropped = p.Plan.Rules.Network, p.Plan.NetworkTags(), p.dropped.Network
		}
		t.Delta = t.rules.Diff(resource.Tags, want, dropped)
		for _, key := range t.Overflow {
			p.problem(driver.TagLimitExceeded, "key "+tags.Quote(key)+" on "+t.String(), "no slot is free, other writers' tags included; remove a tag")
		}
		if !p.Paused && !p.DryRun {
			doubts.insist(t, want)
		}
		p.holdContended(t)
		p.targets = append(p.targets, t)
	}
}

// holdContended leaves alone the keys that another writer keeps reverting.
func (p *pass) holdContended(t *target) {
	for _, key := range slices.Sorted(maps.Keys(t.Set)) {
		if t.lists(p.Contended, key) {
			delete(t.Set, key)
			p.problem(driver.Contended, "key "+tags.Quote(key)+" on "+t.String(),
				"another writer keeps reverting it; stop that writer, or stop asking for the key")
		}
	}
	// No room is made for keys that will not be written.
	if len(t.Set) == 0 {
		t.Remove, t.MakeRoom = append(t.Remove, t.MakeRoom...), nil
	}
}

// preview reports the changes that a write would make.
func (p *pass) preview() {
	why := "tag-sync is paused; remove the annotation " + tags.SyncAnnotation + " to apply the change"
	if !p.Paused {
		why = "this is a dry run"
	}
	for _, t := range p.targets {
		before := len(p.changes)
		p.changed(t.rules, driver.Change{Resource: t.Resource, Set: t.Set, Remove: slices.Concat(t.MakeRoom, t.Remove)})
		for _, change := range p.changes[before:] {
			p.problem(driver.Paused, "key "+tags.Quote(change.Key)+" differs", why)
		}
	}
}
