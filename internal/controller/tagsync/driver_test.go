package tagsync_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

type response = driver.UpdateMachineResponse

// call is one machine's part of a pass.
type call struct {
	context.Context
	name, account, record string
	// differs gives notice that a difference is about to be written.
	differs func()
}

// wait lets time pass, unless the pass is stopped.
func (c call) wait(d time.Duration) {
	select {
	case <-c.Done():
	case <-time.After(d):
	}
}

type startedPass struct {
	at   time.Time
	size int
}

// scriptedDriver keeps one tag, team, in a cloud and in the ledger. It fails the test if it is made to write a value
// that the stored ledger lacks.
type scriptedDriver struct {
	driver.Driver
	t       *testing.T
	cluster *fakecluster.Cluster
	// format1 makes it keep a ledger of format 1.
	format1 bool

	mu     sync.Mutex
	cloud  map[string]string
	passes []startedPass
	script func(call) *response
	// failure is the error of each call.
	failure error
}

// play sets what answers for a machine whose ledger is in order. If it returns nil, the tag is written.
func (d *scriptedDriver) play(script func(call) *response) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.script = script
}

func (d *scriptedDriver) answer(resp response) {
	d.play(func(call) *response { return new(resp) })
}

func (d *scriptedDriver) fail(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failure = err
}

func (d *scriptedDriver) team(machine string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.cloud[machine]
}

func (d *scriptedDriver) takePasses() []startedPass {
	d.mu.Lock()
	defer d.mu.Unlock()
	passes := d.passes
	d.passes = nil
	return passes
}

func (d *scriptedDriver) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*response, error) {
	d.mu.Lock()
	err := d.failure
	d.mu.Unlock()
	if err != nil {
		return nil, err
	}
	resp := d.update(ctx, req, func() {})
	return resp, ctx.Err()
}

func (d *scriptedDriver) UpdateMachines(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) error {
	var requests []*driver.UpdateMachineRequest
	for _, pool := range req.Pools {
		for _, member := range pool.Machines {
			requests = append(requests, &driver.UpdateMachineRequest{Machine: pool.Machine(member), Secret: req.Secret, Policy: req.Policy, DryRun: req.DryRun})
		}
	}
	d.mu.Lock()
	d.passes = append(d.passes, startedPass{time.Now(), len(requests)})
	err := d.failure
	d.mu.Unlock()
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	var reporting sync.Mutex
	for _, one := range requests {
		send := func(inProgress bool, resp *response) {
			reporting.Lock()
			defer reporting.Unlock()
			report(driver.Result{Subject: one.Machine.Name, InProgress: inProgress, UpdateMachineResponse: resp})
		}
		wg.Go(func() {
			send(false, d.update(ctx, one, func() { send(true, &response{Reason: driver.Pending, Differs: true}) }))
		})
	}
	wg.Wait()
	return nil
}

func (d *scriptedDriver) update(ctx context.Context, req *driver.UpdateMachineRequest, differs func()) *response {
	m := req.Machine
	team, record := m.Spec.NodeTemplateSpec.Annotations[teamKey], m.Annotations[tags.LedgerAnnotation]
	previews := req.DryRun || req.Policy.Paused() || m.Annotations[tags.SyncAnnotation] != ""
	if needed := d.declare(record, team, req.Policy); needed != record && !previews {
		return &response{Reason: driver.LedgerNeeded, Ledger: needed}
	}
	if req.LedgerOnly {
		return &response{Reason: driver.Pending}
	}
	d.mu.Lock()
	script := d.script
	d.mu.Unlock()
	if script != nil {
		if resp := script(call{ctx, m.Name, string(req.Secret.Data["account"]), record, differs}); resp != nil {
			return resp
		}
	}
	switch {
	case ctx.Err() != nil:
		return &response{Reason: driver.CloudError, Message: ctx.Err().Error()}
	case d.team(m.Name) == team:
	case previews:
		return &response{Reason: driver.Paused, Message: "unpause it", Differs: true, Changes: []driver.TagChange{
			{Resource: "VM", Key: "team", Old: new(d.team(m.Name)), New: &team, Cause: ledger.Drift, Held: true},
		}}
	default:
		stored := fakecluster.Get[*v1alpha1.Machine](d.cluster, m.Name).Annotations[tags.LedgerAnnotation]
		if !strings.Contains(stored, `"team"`) || !d.format1 && !strings.Contains(stored, `"`+team+`"`) {
			d.t.Errorf("%s: team=%s is written under the stored ledger %q", m.Name, team, stored)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.cloud[m.Name] = team
	}
	return &response{Reason: driver.Synced, Message: "1 tag", SyncedTags: teamAsJSON(team)}
}

// declare returns the ledger that must be stored before team and the enforced tags are written.
func (d *scriptedDriver) declare(record, team string, policy *tags.Policy) string {
	if d.format1 {
		return `{"vm":["team"],"network":[]}`
	}
	owned, err := ledger.Parse(record)
	if err != nil {
		d.t.Error(err)
	}
	wanted := map[string]string{"team": team}
	if policy != nil {
		maps.Copy(wanted, policy.Spec.Enforced.VM)
	}
	for key, value := range wanted {
		var values []ledger.Value
		if claim := owned.Tags[key]; claim != nil {
			values = claim.Values
		}
		if len(values) == 0 || values[len(values)-1].Text != value {
			owned.Revision++
			owned.Tags[key] = &ledger.Entry{New: true, Values: append(slices.Clone(values), ledger.Value{Text: value})}
			record = owned.String()
		}
	}
	return record
}

// rewritten returns a ledger as a pass might leave it.
func rewritten(record string, change func(*ledger.Ledger)) string {
	owned, _ := ledger.Parse(record)
	change(owned)
	return owned.String()
}
