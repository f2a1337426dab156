// Package audit reads the tags of each of a cluster's VMs, disks, NICs and volumes from the cloud, and compares them with
// the wanted ones, or else the VMs' other fields with their classes and settings. It writes nothing, and relies on no condition.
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

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Options say what to look at and what to show.
type Options struct {
	Require []require.Requirement
	// Settings compares the Machines' fields in place of all tags.
	Settings bool
	// All also lists the tags of other writers.
	All bool
	// ByResource gives a row to each resource, and not to each tag.
	ByResource bool
	// Selected says that a selector picks the Machines, and NoTarget that no PersistentVolume is to be read.
	Selected, NoVolumes, NoTarget bool
	SkipOtherClouds               bool
}

// Auditor audits namespaces, several at a time. They share the Inspector's rate limits.
type Auditor struct {
	Options
	Inspector driver.Inspector
	// Clouds are those that the Inspector serves.
	Clouds plan.Clouds
	// Target returns a namespace's target cluster.
	Target func(namespace string) (cluster.Target, error)
	// ReadShoot returns nil for a namespace that is no Shoot's control plane.
	ReadShoot func(ctx context.Context, namespace string) (*cluster.Shoot, error)
	// Preview, if not nil, is a policy to judge by in place of each namespace's own.
	Preview *plan.PolicyFile
	// Progress may be nil.
	Progress *terminal.Progress
}

// Namespace is the audit of one namespace.
type Namespace struct {
	Name           string
	project, shoot string
	// subjects are sorted by their kind, pool and name.
	subjects []*subject
	// failures say what could not be looked at, besides single subjects.
	failures []string
	// mistakes are the findings that are about no subject.
	mistakes []string
	// notes say what a reader needs to know, and fail nothing. skipped names the classes on other clouds.
	notes, skipped []string
	// idle says that the namespace has MachineClasses and no Machine, as when all its pools are scaled to zero.
	idle bool
}

// namespaceAudit is the work on one Namespace.
type namespaceAudit struct {
	Auditor
	*Namespace
	fleet *cluster.Fleet
	// accounts are those on the Inspector's clouds.
	accounts []fleet.VolumeAccount
	// locations holds each class's, if the report shows them.
	locations map[string]driver.Location
	// tagsVolumes says that volumes are compared with the policy.
	tagsVolumes bool
	// machines holds the Machines that have a providerID. The names of the others are in launching or overdue.
	machines  map[string]*subject
	launching map[string]bool
	overdue   []string
}

// launchTime is MCM's default creation timeout. A Machine that has no providerID after it may still have a VM that runs.
const launchTime = 20 * time.Minute

// Run audits a fleet. What cannot be read is part of the result.
func (a Auditor) Run(ctx context.Context, f *cluster.Fleet) *Namespace {
	n := &namespaceAudit{Auditor: a, Namespace: &Namespace{Name: f.Namespace}, fleet: f, machines: map[string]*subject{}, launching: map[string]bool{}}
	n.readClasses()
	n.nameShoot(ctx)
	// On another cloud, neither the policy nor the volumes matter.
	if len(n.accounts) == 0 && len(n.skipped)+len(n.failures) > 0 || !n.choosePolicy(ctx) {
		return n.Namespace
	}
	n.idle = len(f.Machines) == 0 && !n.Selected && len(n.accounts) > 0
	n.locate(ctx)
	n.inspectMachines(ctx)
	if !n.Selected && !n.Settings && len(n.accounts) > 0 {
		n.takeInventory(ctx)
	}
	n.finish()
	return n.Namespace
}

// readClasses sets aside the classes of other clouds, and names those of the rest from which no VM can be created.
func (n *namespaceAudit) readClasses() {
	used := map[string]bool{}
	for i := range n.fleet.Machines {
		used[n.fleet.Machines[i].Spec.Class.Name] = true
	}
	for _, account := range n.fleet.VolumeAccounts() {
		provider := account.Classes[0].Provider
		var names []string
		for _, class := range account.Classes {
			if n.Selected && !used[class.Name] {
				continue
			}
			names = append(names, class.Name)
			if why := n.Inspector.ClassRefusal(class); why != "" {
				n.mistakes = append(n.mistakes, "no VM can be created from the MachineClass "+tags.Quote(class.Name)+": "+why)
			}
		}
		switch {
		case len(names) == 0:
		case !n.Clouds.IsOther(provider):
			n.accounts = append(n.accounts, account)
		case n.SkipOtherClouds:
			n.skipped = append(n.skipped, plan.OnOtherCloud(provider, names...))
		default:
			n.failures = append(n.failures, plan.OnOtherCloud(provider, names...)+plan.SkipOtherCloudsAdvice)
		}
	}
}

// choosePolicy reports whether there is a policy to judge by. A missing or unreadable one still leaves the pools' tags.
func (n *namespaceAudit) choosePolicy(ctx context.Context) bool {
	// A preview that turns volumes off takes the tags of the policy in force off them.
	n.tagsVolumes = n.fleet.Policy().TagsVolumes()
	if n.Preview != nil {
		policy, err := n.previewedPolicy(ctx)
		if err != nil {
			n.failures = append(n.failures, "--policy cannot be applied here: "+err.Error())
			return false
		}
		n.fleet.ReplacePolicy(policy)
		n.tagsVolumes = n.tagsVolumes || policy.TagsVolumes()
	}
	if err := n.fleet.Policy().Err(); err != nil {
		n.failures = append(n.failures, fmt.Sprintf("what the policy wants is unknown, because %s in the Secret %s cannot be read: %v", tags.PolicyKey, tags.PolicySecret, err))
	}
	return true
}

// addMachine returns the Machine as a member of a request, if it is to be compared with its pool.
func (n *namespaceAudit) addMachine(machine *v1alpha1.Machine) (_ fleet.Member, compare bool) {
	input := n.fleet.Input(machine)
	if n.Settings {
		input = n.fleet.SettingsInput(machine)
	}
	if class := input.Class.Object; class != nil && n.Clouds.IsOther(class.Provider) {
		return fleet.Member{}, false
	}
	if machine.Spec.ProviderID == "" {
		if time.Since(machine.CreationTimestamp.Time) < launchTime {
			n.launching[machine.Name] = true
		} else {
			n.overdue = append(n.overdue, machine.Name)
		}
		return fleet.Member{}, false
	}
	s := &subject{
		pool: fleet.PoolName(machine), name: machine.Name, location: n.locations[input.Class.Name], checked: time.Now(),
		paused: input.Paused || n.fleet.Policy().Paused(), leaving: machine.DeletionTimestamp != nil,
		followsClass: n.Settings && n.fleet.SettingsRequest(machine).FollowClass,
	}
	n.subjects, n.machines[s.name] = append(n.subjects, s), s
	switch {
	// Without its class, MCM cannot delete the VM, and the inventory may not look where that is.
	case input.Class.Object == nil:
		s.unread, s.leaving = "its MachineClass "+tags.Quote(input.Class.Name)+" does not exist", false
	// The sidecar no longer tags it. Its VM costs money until it is gone, so the inventory supplies that.
	case s.leaving:
	default:
		s.unread, compare = "the driver gave no answer for it", true
	}
	return fleet.Member{Machine: machine, Input: input, Ledger: machine.Annotations[input.LedgerAnnotation()]}, compare
}

func (n *namespaceAudit) inspectMachines(ctx context.Context) {
	var members []fleet.Member
	for i := range n.fleet.Machines {
		if member, compare := n.addMachine(&n.fleet.Machines[i]); compare {
			members = append(members, member)
		}
	}
	// The accounts are read at once, so that one which hangs leaves time for the others.
	var wg sync.WaitGroup
	var mu sync.Mutex
	done, ofPolicy := 0, requiredBy(n.fleet.Policy())
	for _, req := range fleet.Requests(members) {
		wg.Go(func() {
			err := n.Inspector.InspectMachines(ctx, req, func(result driver.Result) {
				mu.Lock()
				defer mu.Unlock()
				if n.Settings {
					n.machines[result.Subject].takeFields(result)
				} else {
					n.machines[result.Subject].take(result, n.Options, ofPolicy)
				}
				done++
				n.Progress.Setf("%d of %d machines are read", done, len(members))
			})
			if err != nil {
				mu.Lock()
				defer mu.Unlock()
				n.failures = append(n.failures, driver.AsError(err).Message)
			}
		})
	}
	n.Progress.Setf("Reading %d machines from the cloud", len(members))
	wg.Wait()
}

// requiredBy returns the policy's required tags in the form of --require, so that a resource without one has a row.
func requiredBy(policy *tags.Policy) (required []require.Requirement) {
	if !policy.InForce() {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(policy.Spec.Required)) {
		// A key that --require cannot spell is still named in the machine's problem.
		if parsed, err := require.Parse([]string{strings.TrimSuffix(key+"=~"+policy.Spec.Required[key], "=~")}); err == nil && parsed[0].Key == key {
			required = append(required, parsed...)
		}
	}
	return required
}

// finish puts the subjects in order, and notes what their rows do not show.
func (n *namespaceAudit) finish() {
	var leaving []string
	n.subjects = slices.DeleteFunc(n.subjects, func(s *subject) bool {
		if s.leaving && (n.Selected || n.Settings) {
			leaving = append(leaving, s.name)
		}
		return s.leaving && len(s.resources) == 0
	})
	slices.SortFunc(n.subjects, func(x, y *subject) int {
		return cmp.Or(cmp.Compare(x.kind, y.kind), strings.Compare(x.pool, y.pool), strings.Compare(x.name, y.name), strings.Compare(x.firstResource(), y.firstResource()))
	})
	n.note("Machines whose VM is being created were left out", slices.Collect(maps.Keys(n.launching)))
	n.note("Machines that have long had no providerID count as absent, and their VMs as having no Machine", n.overdue)
	n.note("Machines that are being deleted were left out, because of "+map[bool]string{false: "--selector", true: "--settings"}[n.Settings], leaving)
	n.notes = append(n.notes, n.nearMisses()...)
}

func (n *Namespace) note(text string, names []string) {
	if len(names) > 0 {
		slices.Sort(names)
		n.notes = append(n.notes, fmt.Sprintf("%s: %s.", text, tags.SomeOf(names)))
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
