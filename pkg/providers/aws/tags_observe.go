package aws

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
)

// launchWindow is how far apart the parts that one launch makes are attached. Nobody else can attach anything
// that early, since the instance has to be running first.
const launchWindow = 5 * time.Second

var primaryNIC = slot{driver.NIC, nicSlot(nil, nil)}

// slot is a place where a volume or network interface is attached.
type slot struct {
	kind driver.Kind
	at   string
}

// layout is what a class says about its machines' resources.
type layout struct {
	clusterKeys []string
	identity    map[string]string
	// declared holds the slots of the class's data volumes and network interfaces.
	declared []slot
}

func readLayout(class *v1alpha1.MachineClass) (*layout, error) {
	s, err := providerspec.Decode[spec](class.ProviderSpec.Raw)
	if err != nil {
		return nil, err
	}
	l := &layout{clusterKeys: s.keysWith(awstags.ClusterKeyPart), identity: s.identityTags()}
	for _, d := range s.BlockDevices {
		if s.isEBS(d) && !s.isRoot(d) {
			l.declared = append(l.declared, slot{driver.Disk, d.DeviceName})
		}
	}
	for i := range s.NetworkInterfaces {
		l.declared = append(l.declared, slot{driver.NIC, s.nicSlot(i)})
	}
	return l, nil
}

// target is a subject whose providerID and class are readable.
type target struct {
	*driver.Subject
	*layout
	instanceID string
	result     *driver.Observation
}

// Observe reads instances, volumes and network interfaces at the same time. It then reads by ID the parts that
// may be a machine's own but were missed, because the first reads select by tags.
func (a *account) Observe(ctx context.Context, subjects []driver.Subject) []driver.Observation {
	observations := make([]driver.Observation, len(subjects))
	targets := a.targetsOf(subjects, observations)
	seen := newInventory(targets)
	instances, volumes, nics := a.machineReaders(seen, clusterKeys(targets))
	wanted := make([]subject, len(targets))
	for i, t := range targets {
		wanted[i] = subject{t.instanceID, t.Name}
	}

	var reads sync.WaitGroup
	for _, r := range []*reader{instances, volumes, nics} {
		reads.Go(func() { r.readSubjects(ctx, wanted) })
	}
	reads.Wait()

	missed := map[driver.Kind][]string{}
	for _, t := range targets {
		if vm := seen.machines[t.instanceID]; vm.exists {
			for _, at := range t.missed(vm) {
				missed[at.kind] = append(missed[at.kind], at.id)
			}
		}
	}
	parts := map[driver.Kind]*reader{driver.Disk: volumes, driver.NIC: nics}
	for kind, r := range parts {
		reads.Go(func() { r.readIDs(ctx, missed[kind]) })
	}
	reads.Wait()

	for _, t := range targets {
		vm := seen.machines[t.instanceID]
		if !vm.exists {
			t.result.Err = t.absence(vm, instances)
			continue
		}
		*t.result = t.observation(vm)
		t.result.Unread = t.unread(vm, parts)
		t.result.ChangedIdentity = t.changedIdentity(vm)
	}
	return observations
}

// absence says why a read has not shown a live instance.
func (t target) absence(vm *machineState, instances *reader) error {
	switch {
	case vm.died != "":
		dead := driver.Refusal(driver.VMNotFound, "instance "+t.instanceID+" is terminated: "+vm.died)
		dead.Culprits = []string{t.instanceID}
		return dead
	case instances.unread[t.instanceID]:
		return instances.err
	}
	return driver.Refusal(driver.VMNotFound, "instance "+t.instanceID+" is terminated or unknown to EC2")
}

// targetsOf leaves out the subjects that cannot be looked up, and gives each of those its error.
func (a *account) targetsOf(subjects []driver.Subject, observations []driver.Observation) []target {
	targets := make([]target, 0, len(subjects))
	layouts := map[*v1alpha1.MachineClass]*layout{}
	for i := range subjects {
		s := &subjects[i]
		id, err := instanceID(s.ProviderID)
		if region := regionOf(s.ProviderID, a.region); err == nil && region != a.region {
			err = driver.Refusal(driver.CloudError, "instance "+id+" is in "+region+", and its class now has the region "+a.region+
				"; restore the class's region or replace the machine")
		}
		if err == nil && layouts[s.Class] == nil {
			layouts[s.Class], err = readLayout(s.Class)
		}
		if observations[i].Err = err; err == nil {
			targets = append(targets, target{s, layouts[s.Class], id, &observations[i]})
		}
	}
	return targets
}

// inherent reports whether a slot is that of the root volume or the primary interface, which are always the machine's own.
func (vm *machineState) inherent(at slot) bool {
	return at == vm.root || at == primaryNIC
}

// cameWithLaunch reports whether a part was attached together with the root volume or the primary interface. The
// instance's launch time would not do, because a restart resets it.
func (vm *machineState) cameWithLaunch(at attachment) bool {
	return !at.since.IsZero() && slices.ContainsFunc(vm.attached, func(first attachment) bool {
		return first.kind == at.kind && vm.inherent(first.slot) && at.since.Sub(first.since).Abs() <= launchWindow
	})
}

func (t target) owns(vm *machineState, p part) bool {
	return vm.inherent(p.slot) || !p.claimed && (p.tags[nameKey] == t.Name || slices.Contains(t.Known, p.id) ||
		slices.Contains(t.declared, p.slot) && vm.cameWithLaunch(p.attachment))
}

// expects reports that an attachment is probably the machine's own, before its tags are known.
func (t target) expects(vm *machineState, at attachment) bool {
	return vm.inherent(at.slot) ||
		!at.claimed && (slices.Contains(t.Known, at.id) || slices.Contains(t.declared, at.slot) || vm.cameWithLaunch(at))
}

// missed returns the attachments that may be the machine's own and whose tags are unread. Persistent volumes and
// pods' interfaces are not among them, and so cost no request.
func (t target) missed(vm *machineState) (missed []attachment) {
	for _, at := range vm.attached {
		// Any other part is the machine's only if it has the machine's Name. The first read has found all such volumes,
		// but may have missed an interface, since interfaces can be listed by the cluster's key instead.
		if (t.expects(vm, at) || at.kind == driver.NIC && !at.claimed) && !vm.hasPart(at.id) {
			missed = append(missed, at)
		}
	}
	return missed
}

func (t target) observation(vm *machineState) driver.Observation {
	o := driver.Observation{NodeLabels: vm.nodeLabels}
	o.Resources = append(make([]driver.Resource, 0, 1+len(vm.parts)),
		driver.Resource{Kind: driver.Instance, Name: t.instanceID, TagSet: driver.TagSet{Tags: vm.tags}})
	for _, p := range vm.parts {
		if t.owns(vm, p) {
			o.Resources = append(o.Resources, driver.Resource{Kind: p.kind, Name: p.id, TagSet: driver.TagSet{Tags: p.tags}})
		}
	}
	// In descending order "disk" precedes "NIC".
	slices.SortFunc(o.Resources[1:], func(a, b driver.Resource) int {
		return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Name, b.Name))
	})
	missed := t.missed(vm)
	for _, at := range vm.attached {
		own := slices.ContainsFunc(o.Resources, func(r driver.Resource) bool { return r.Name == at.id })
		if at.kind == driver.Disk && !own && !slices.Contains(missed, at) {
			o.ForeignVolumes++
		}
	}
	return o
}

// unread says why the machine may have more resources than were read. A failed read is reported in preference to
// a part that is not visible yet.
func (t target) unread(vm *machineState, parts map[driver.Kind]*reader) error {
	missed := t.missed(vm)
	for _, kind := range []driver.Kind{driver.Disk, driver.NIC} {
		r := parts[kind]
		if r.unread[t.instanceID] || r.err != nil && slices.ContainsFunc(missed, func(at attachment) bool { return at.kind == kind }) {
			return r.err
		}
	}
	for _, at := range missed {
		// An interface that another account or an AWS service has attached may never be shown.
		if t.expects(vm, at) {
			return at.notVisible()
		}
	}
	// An instance that is starting does not list all its parts yet.
	if vm.pending {
		for _, at := range append([]slot{vm.root, primaryNIC}, t.declared...) {
			if !slices.ContainsFunc(vm.parts, func(p part) bool { return p.slot == at }) {
				return at.notVisible()
			}
		}
	}
	return nil
}

func (s slot) notVisible() error {
	return driver.Postponed(visibilityDelay, "the "+string(s.kind)+" at "+s.at+" to become visible")
}

func clusterKeys(targets []target) []string {
	keys := map[string]bool{}
	for _, t := range targets {
		for _, key := range t.clusterKeys {
			keys[key] = true
		}
	}
	return slices.Sorted(maps.Keys(keys))
}
