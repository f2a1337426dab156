// Package audit reads the tags of each VM, disk, NIC and volume from the cloud, and compares them with the wanted
// ones. It writes nothing, and relies on no condition.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Auditor audits namespaces, several at a time. They share the Inspector's rate limits.
type Auditor struct {
	Inspector driver.Inspector
	Require   []require.Requirement
	// All also lists the tags of other writers.
	All bool
	// Target returns a namespace's target cluster. It is called only if the policy turns volumes on.
	Target func(namespace string) (cluster.Target, error)
	// Preview and Progress may be nil.
	Preview  *Preview
	Progress *terminal.Progress
}

// Namespace is the audit of one namespace.
type Namespace struct {
	Name string
	// subjects are sorted by pool and name, with the volumes last.
	subjects []*subject
	// failures say what could not be looked at, besides single subjects.
	failures []string
	// notes say what was left out on purpose.
	notes []string
	// idle says that the namespace has MachineClasses and no Machine, as when all its pools are scaled to zero.
	idle bool
}

// Run audits a fleet. What cannot be read is part of the result.
func (a Auditor) Run(ctx context.Context, f *cluster.Fleet) *Namespace {
	n := &Namespace{Name: f.Namespace, idle: len(f.Machines) == 0 && !f.Selected && len(f.VolumeAccounts()) > 0}
	// A preview that turns volumes off takes the tags of the policy in force off them.
	taggedVolumes := f.Policy().TagsVolumes()
	if a.Preview != nil {
		policy, err := a.Preview.policyFor(ctx, n)
		if err != nil {
			n.failures = append(n.failures, "--policy cannot be applied here: "+err.Error())
			return n
		}
		f.ReplacePolicy(policy)
	}
	if err := f.Policy().Err(); err != nil {
		n.failures = append(n.failures, fmt.Sprintf("the tags that the policy wants are unknown, because %s in the Secret %s cannot be read: %v", tags.PolicyKey, tags.PolicySecret, err))
	}
	a.auditMachines(ctx, f, n)
	slices.SortFunc(n.subjects, func(x, y *subject) int {
		return cmp.Or(strings.Compare(x.pool, y.pool), strings.Compare(x.name, y.name))
	})
	if taggedVolumes || f.Policy().TagsVolumes() {
		if err := a.auditVolumes(ctx, f, n); err != nil {
			n.failures = append(n.failures, "the policy turns volumes on, and they could not be read: "+err.Error())
		}
	}
	return n
}

func (a Auditor) auditMachines(ctx context.Context, f *cluster.Fleet, n *Namespace) {
	var members []fleet.Member
	var launching, leaving []string
	byName := map[string]*subject{}
	for i := range f.Machines {
		switch machine := &f.Machines[i]; {
		case machine.DeletionTimestamp != nil:
			leaving = append(leaving, machine.Name)
		case machine.Spec.ProviderID == "":
			launching = append(launching, machine.Name)
		default:
			input := f.Input(machine)
			s := &subject{pool: fleet.PoolName(machine), name: machine.Name, paused: input.Paused || f.Policy().Paused(), checked: time.Now()}
			n.subjects, byName[s.name] = append(n.subjects, s), s
			if input.Class.Object == nil {
				s.unread = "its MachineClass " + tags.Quote(input.Class.Name) + " does not exist"
				continue
			}
			s.unread = "the driver gave no answer for it"
			members = append(members, fleet.Member{Machine: machine, Input: input, Ledger: machine.Annotations[tags.LedgerAnnotation]})
		}
	}
	n.noteLeftOut("Machines that have no VM yet", launching)
	n.noteLeftOut("Machines that are being deleted", leaving)

	// The accounts are read at once, so that one which hangs leaves time for the others.
	var wg sync.WaitGroup
	var mu sync.Mutex
	done, required := 0, a.requirements(f.Policy())
	for _, req := range fleet.Requests(members) {
		wg.Go(func() {
			err := a.Inspector.InspectMachines(ctx, req, func(result driver.Result) {
				mu.Lock()
				defer mu.Unlock()
				byName[result.Subject].take(result, required, a.All)
				done++
				a.Progress.Setf("%d of %d machines are read", done, len(members))
			})
			if err != nil {
				mu.Lock()
				defer mu.Unlock()
				n.failures = append(n.failures, driver.AsError(err).Message)
			}
		})
	}
	a.Progress.Setf("Reading %d machines from the cloud", len(members))
	wg.Wait()
}

// requirements adds the policy's required tags to those of the command line, so that a resource without one has a row.
func (a Auditor) requirements(policy *tags.Policy) requirements {
	r := requirements{ofFlag: a.Require}
	if !policy.InForce() {
		return r
	}
	for _, key := range slices.Sorted(maps.Keys(policy.Spec.Required)) {
		// A key that --require cannot spell is still named in the machine's problem.
		if parsed, err := require.Parse([]string{strings.TrimSuffix(key+"=~"+policy.Spec.Required[key], "=~")}); err == nil && parsed[0].Key == key {
			r.ofPolicy = append(r.ofPolicy, parsed...)
		}
	}
	return r
}

func (a Auditor) auditVolumes(ctx context.Context, f *cluster.Fleet, n *Namespace) error {
	if f.Selected {
		n.notes = append(n.notes, "Volumes were left out, because a selector picks machines only.")
		return nil
	}
	target, err := a.Target(f.Namespace)
	if err != nil {
		return err
	}
	if target.Client == nil {
		n.notes = append(n.notes, "Volumes were left out, because --target-kubeconfig is none.")
		return nil
	}
	volumes, ofOtherDrivers, err := f.Volumes(ctx, target)
	if err != nil {
		return err
	}
	var found []*subject
	var others []string
	a.Progress.Setf("Reading %d volumes from the cloud", len(volumes))
	pass := fleet.VolumePass{Call: a.Inspector.InspectVolumes, Accounts: f.VolumeAccounts(), Policy: f.Policy()}
	pass.Run(ctx, volumes, func(result driver.Result, _ fleet.Account) {
		if result.Reason == driver.NotOurs {
			others = append(others, result.Subject)
			return
		}
		s := &subject{name: result.Subject, volume: true, paused: f.Policy().Paused()}
		s.take(result, requirements{}, a.All)
		found = append(found, s)
	})
	slices.SortFunc(found, func(x, y *subject) int { return strings.Compare(x.name, y.name) })
	n.subjects = append(n.subjects, found...)
	n.noteLeftOut("PersistentVolumes that are not this cluster's own block storage", others)
	n.noteLeftOut("PersistentVolumes whose status names the driver of another namespace", ofOtherDrivers)
	return nil
}

func (n *Namespace) noteLeftOut(what string, names []string) {
	if len(names) > 0 {
		slices.Sort(names)
		n.notes = append(n.notes, fmt.Sprintf("%s were left out: %s.", what, tags.SomeOf(names)))
	}
}

// Fail records why the namespace could not be audited, or not to the end.
func (n *Namespace) Fail(err error) {
	n.failures = append(n.failures, err.Error())
}

// Complete reports whether everything was looked at.
func (n *Namespace) Complete() bool {
	return len(n.failures) == 0 && !slices.ContainsFunc(n.subjects, func(s *subject) bool { return s.unread != "" })
}
