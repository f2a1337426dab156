package azure

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
)

var (
	onDemandLabels = map[string]string{driver.CapacityTypeLabel: driver.OnDemand}
	spotLabels     = map[string]string{driver.CapacityTypeLabel: driver.Spot}
)

// observed is one machine while it is being read.
type observed struct {
	driver.Subject
	spec  *spec
	vm    *lookup
	parts []part
	// volumes counts the attached disks that are not among the parts.
	volumes int
}

// part is a disk or NIC of a machine.
type part struct {
	kind driver.Kind
	*lookup
	// byLedger says that the part counts as the machine's own only because the ledger names it.
	byLedger bool
}

// findVMs looks up the VM of each subject.
func (g *resourceGroup) findVMs(ctx context.Context, subjects []driver.Subject) []observed {
	machines, specs := make([]observed, len(subjects)), map[*v1alpha1.MachineClass]*spec{}
	vms := lookups{}
	for i, subject := range subjects {
		subject.Name = vmName(subject.Name, subject.ProviderID)
		s, err := specOf(subject, specs)
		if err != nil {
			machines[i].vm = &lookup{err: driver.Refusal(driver.CloudError, driver.AsError(err).Message)}
			continue
		}
		machines[i] = observed{Subject: subject, spec: s, vm: vms.add(subject.Name)}
	}
	g.fetch(ctx, vmAPI, vms, len(machines))
	g.examineFailed(ctx, vms)
	g.searchMissing(ctx, machines)
	return machines
}

// Observe reads the VMs, and then the disks and NICs that they name.
func (g *resourceGroup) Observe(ctx context.Context, subjects []driver.Subject) []driver.Observation {
	machines, disks, nics := g.findVMs(ctx, subjects), lookups{}, lookups{}
	found := 0
	for i := range machines {
		if m := &machines[i]; m.vm.record != nil {
			m.findDisks(disks)
			m.findNICs(nics)
			found++
		}
	}
	g.fetch(ctx, diskAPI, disks, found)
	g.fetch(ctx, nicAPI, nics, found)

	observations := make([]driver.Observation, len(machines))
	for i := range machines {
		observations[i] = g.observation(&machines[i])
	}
	return observations
}

// specOf checks that a subject can be looked up, and decodes its class unless specs has it.
func specOf(subject driver.Subject, specs map[*v1alpha1.MachineClass]*spec) (*spec, error) {
	if specs[subject.Class] == nil {
		s, err := readSpec(subject.Class.ProviderSpec.Raw)
		if err != nil {
			return nil, err
		}
		specs[subject.Class] = s
	}
	return specs[subject.Class], validateName(subject.Name)
}

// searchMissing gives an error to each VM that the group lacks and that may be elsewhere.
func (g *resourceGroup) searchMissing(ctx context.Context, machines []observed) {
	var missing []*observed
	var names []string
	for i := range machines {
		if m := &machines[i]; m.vm.record == nil && m.vm.err == nil {
			missing, names = append(missing, m), append(names, m.Name)
		}
	}
	rows, err := namesakes(ctx, g.askGraphPaced, names)
	for _, m := range missing {
		m.vm.err = err
		if where := g.elsewhere(rows, m.spec, m.Name, m.ProviderID); where != "" {
			m.vm.err = driver.Refusal(driver.IdentityChanged, where)
		}
	}
}

func (g *resourceGroup) askGraphPaced(ctx context.Context, r request, page *graphPage) error {
	err := g.paced(ctx, r.op, func(ctx context.Context) error {
		_, _, err := g.exchange(ctx, r, page)
		return err
	})
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return explain(r.op.Permission, err)
}

// findDisks picks the attached disks that are the machine's own. Every other disk is a persistent volume.
func (m *observed) findDisks(disks lookups) {
	classDisks := m.spec.diskNames(m.Name)
	for _, disk := range m.vm.record.disks {
		named, known := spelling(classDisks, disk.name), spelling(m.Known, disk.name)
		byLedger := named == "" && !disk.createdWithVM
		if disk.name == "" || byLedger && known == "" {
			m.volumes++
			continue
		}
		m.parts = append(m.parts, part{driver.Disk, disks.add(cmp.Or(known, named, disk.name)), byLedger})
	}
	slices.SortFunc(m.parts, func(a, b part) int { return cmp.Compare(a.name, b.name) })
}

// findNICs picks the attached NICs that are the machine's own.
func (m *observed) findNICs(nics lookups) {
	for _, nic := range m.vm.record.nics {
		if name := cmp.Or(spelling(m.Known, nic), spelling([]string{m.Name + nicSuffix}, nic)); name != "" {
			m.parts = append(m.parts, part{kind: driver.NIC, lookup: nics.add(name)})
		}
	}
}

// spelling returns the entry of names that equals name when case is ignored, or nothing. Azure varies the case of
// names between replies, and the ledger needs one spelling.
func spelling(names []string, name string) string {
	if i := slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(name, other) }); i >= 0 {
		return names[i]
	}
	return ""
}

func (g *resourceGroup) observation(m *observed) driver.Observation {
	if err := g.unusable(m); err != nil {
		return driver.Observation{Err: err}
	}
	vm := driver.Resource{Kind: driver.Instance, Name: m.Name}
	vm.Tags = m.vm.record.tags
	o := driver.Observation{Resources: []driver.Resource{vm}, ForeignVolumes: m.volumes, NodeLabels: onDemandLabels,
		ChangedIdentity: m.spec.changedIdentity(vm.Tags)}
	if m.vm.record.spot {
		o.NodeLabels = spotLabels
	}
	for _, p := range m.parts {
		resource := driver.Resource{Kind: p.kind, Name: p.name}
		switch {
		case p.record == nil:
			// Report a real error in preference to a postponed read.
			if o.Unread == nil || postponed(o.Unread) {
				o.Unread = cmp.Or(p.err, g.missing(resource))
			}
		case p.byLedger && isVolume(p.record.tags):
			o.ForeignVolumes++
		default:
			resource.Tags = p.record.tags
			o.Resources = append(o.Resources, resource)
		}
	}
	return o
}

// unusable returns why a machine's VM must not be written to, if it is unread, gone, dead or another cluster's.
func (g *resourceGroup) unusable(m *observed) error {
	if m.vm.record == nil {
		return cmp.Or(m.vm.err, g.missing(driver.Resource{Kind: driver.Instance, Name: m.Name}))
	}
	if m.spec.ofOtherCluster(m.vm.record.tags) {
		var nic lookup
		if i := slices.IndexFunc(m.parts, func(p part) bool { return p.kind == driver.NIC }); i >= 0 {
			nic = *m.parts[i].lookup
		}
		if nic.err != nil {
			return nic.err
		}
		if m.spec.nameTaken(m.vm.record.tags, value(nic.record).tags) {
			return driver.Refusal(driver.IdentityChanged, m.spec.takenText(m.Name, m.vm.record.tags))
		}
	}
	if cause := m.vm.record.death; cause != nil {
		dead := driver.Refusal(driver.VMNotFound, "VM "+m.Name+" has failed and is not running: "+cause.stable())
		dead.Culprits = []string{m.Name}
		return dead
	}
	return nil
}

// isVolume reports whether a disk has the tags that the CSI driver gives its volumes.
func isVolume(tags map[string]string) bool {
	return slices.ContainsFunc([]string{volumeNameKey, "k8s-azure-created-by"}, func(key string) bool {
		_, _, ok := azuretags.Rules.Lookup(tags, key)
		return ok
	})
}

func postponed(err error) bool {
	return driver.AsError(err).Reason == driver.Pending
}
