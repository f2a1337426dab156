package tagsync

import (
	"cmp"
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// input is a Machine with all that its tags, or its settings, depend on.
type input struct {
	fleet.Input
	machine *v1alpha1.Machine
	// reported is the same pointer for as long as the Machine is a subject.
	reported *reported
}

type subject = engine.Subject[input]

// job is the Controller as the engine for tags sees it.
type job struct{ *Controller }

func (j job) Names() []string {
	return j.Machines.Names()
}

func (j job) Look(name string, last engine.View[input]) engine.View[input] {
	return j.view(j.Machines.Get(name), last, machines.IsActive, j.resolver.Input)
}

func (j job) view(machine *v1alpha1.Machine, last engine.View[input], inScope func(*v1alpha1.Machine) bool, inputOf func(*v1alpha1.Machine) fleet.Input) engine.View[input] {
	switch {
	case machine == nil:
		return engine.View[input]{}
	case machine == last.Input.machine && j.resolver.Current(last.Input.Input):
		return last
	case !inScope(machine):
		return engine.View[input]{Object: machine}
	}
	in := input{Input: inputOf(machine), machine: machine, reported: cmp.Or(last.Input.reported, &reported{})}
	return engine.View[input]{Object: machine, InScope: true, Input: in, Digest: in.Digest, Pool: machines.PoolOf(machine), Account: in.Class.Account}
}

func (job) Compare(before, after input) engine.Change {
	switch {
	case before.Digest.Policy != after.Digest.Policy:
		return engine.EditedByPolicy
	case before.Digest != after.Digest:
		return engine.Edited
	case before.Input != after.Input:
		return engine.Adjusted
	}
	return engine.Unchanged
}

func (job) SyncedAt(s *subject) time.Time {
	if stored := storedCondition(s); stored.Status == corev1.ConditionTrue && condition.RequestOf(stored) == request(s) {
		return stored.LastHeartbeatTime.Time
	}
	return time.Time{}
}

func member(s *subject) fleet.Member {
	return fleet.Member{Machine: s.Input.machine, Input: s.Input.Input, Ledger: s.Ledger(), Cleared: s.Input.reported.cleared}
}

func (j job) Declare(s *subject) func(context.Context) (*driver.UpdateMachineResponse, error) {
	if s.Input.Class.Object == nil {
		return nil
	}
	req := member(s).Request()
	req.LedgerOnly = true
	return func(ctx context.Context) (*driver.UpdateMachineResponse, error) {
		return j.Driver.UpdateMachine(ctx, req)
	}
}

func (j job) Pass(subjects []*subject) engine.Pass {
	var members []fleet.Member
	var withoutClass []driver.Result
	invalidForNode := map[string][]string{}
	for _, s := range subjects {
		if class := s.Input.Class; class.Object == nil {
			withoutClass = append(withoutClass, driver.Result{Subject: s.Name, UpdateMachineResponse: &driver.UpdateMachineResponse{
				Reason: driver.CloudError, Message: "MachineClass " + tags.Quote(class.Name) + " does not exist",
			}})
		} else {
			members = append(members, member(s))
		}
		if j.BesideUpstream && !s.Input.Settings {
			invalidForNode[s.Name] = entriesInvalidForNode(s.Input.machine)
		}
	}
	requests := fleet.Requests(members)
	return func(ctx context.Context, report func(driver.Result, fleet.Account)) error {
		take := func(result driver.Result) {
			result.UpdateMachineResponse = withProblems(*result.UpdateMachineResponse, invalidForNode[result.Subject])
			report(result, fleet.Account{})
		}
		for _, result := range withoutClass {
			take(result)
		}
		var calls errgroup.Group
		for _, req := range requests {
			req.DryRun = j.DryRun
			calls.Go(func() error { return j.Driver.UpdateMachines(ctx, req, take) })
		}
		return calls.Wait()
	}
}

func (j job) LedgerPatch(s *subject, ledger string) *engine.Patch {
	machine, annotation := s.Input.machine, s.Input.LedgerAnnotation()
	return &engine.Patch{Ledger: &ledger, Send: func(ctx context.Context) (metav1.Object, error) {
		patched, err := machines.Annotate(ctx, j.LedgerClient, machine, map[string]string{annotation: ledger})
		if err != nil {
			return nil, err
		}
		j.Machines.Wrote(patched)
		return patched, nil
	}}
}
