package gcp

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

const (
	// identityFields tell whether a VM is the cluster's.
	identityFields = "name,labels,tags/items"
	// attachmentFields are all that the settings of disks need of a VM. classFields are for the class's other fields.
	attachmentFields = identityFields + ",status,statusMessage,creationTimestamp,lastStopTimestamp,disks(type,index,deviceName,source,autoDelete,interface)"
	classFields      = attachmentFields + ",metadata/fingerprint,scheduling(automaticRestart,onHostMaintenance,preemptible),machineType,minCpuPlatform," +
		"guestAccelerators,canIpForward,shieldedInstanceConfig,advancedMachineFeatures/enableNestedVirtualization,serviceAccounts/scopes," +
		"networkInterfaces(network,subnetwork,accessConfigs/type)"
	diskSettingsFields = "name,type,sizeGb,provisionedIops,provisionedThroughput,diskEncryptionKey/kmsKeyName"
	metadataFields     = "name,metadata"
)

var _ driver.SettingsProvider = (*Provider)(nil)

// SettingsAccount opens the zone of a class.
func (p *Provider) SettingsAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.SettingsAccount, error) {
	account, err := p.classAccount(class, secret, patience)
	if err != nil {
		return nil, err
	}
	return account, nil
}

// machineState is what was read of one machine.
type machineState struct {
	*driver.SettingsSubject
	class *spec
	zone  string
	// err says that the VM could not be read.
	err error
	vm  *computepb.Instance

	// disks is by position in the class. ownDisks also counts those that have none.
	disks    map[int]*diskState
	ownDisks int
	ssds     []string

	metadata    seenMetadata
	metadataErr error
}

func (m *machineState) call(api string) settings.Call {
	return settings.Call{API: api, Resource: "VM " + m.Name}
}

func isOfDisks(want settings.Want) bool {
	return strings.HasPrefix(want.Path, "disks[]")
}

// metadataKeys never includes a protected key, so none of those is remembered.
func (m *machineState) metadataKeys() (keys []string) {
	for _, want := range m.Wants {
		if want.Path == metadataPath && !protectedKey.MatchString(want.Item) {
			keys = append(keys, want.Item)
		}
	}
	return keys
}

// ReadSettings reads each zone that the machines are in. Google shows no sign of a change that is under way, so an
// Unsettled subject is read like any other.
func (a *classAccount) ReadSettings(ctx context.Context, subjects []driver.SettingsSubject) []driver.SettingsReading {
	readings := make([]driver.SettingsReading, len(subjects))
	for in, positions := range a.byZone(len(subjects), func(i int) driver.Subject { return subjects[i].Subject }) {
		machines, classes := map[string]*machineState{}, map[*v1alpha1.MachineClass]*spec{}
		for _, i := range positions {
			subject := &subjects[i]
			if classes[subject.Class] == nil {
				classes[subject.Class], readings[i].Err = providerspec.Decode[spec](subject.Class.ProviderSpec.Raw)
			}
			if readings[i].Err == nil && len(subject.Wants) > 0 {
				machines[subject.Name] = &machineState{SettingsSubject: subject, class: classes[subject.Class], zone: in.name}
			}
		}
		in.readSettings(ctx, machines)
		for _, i := range positions {
			if m := machines[subjects[i].Name]; m != nil {
				if readings[i].Err = m.err; m.err == nil {
					readings[i].Haves = settingsTable.Read(m, m.Wants)
				}
			}
		}
	}
	return readings
}

func (a *zoneAccount) readSettings(ctx context.Context, machines map[string]*machineState) {
	fields, classes, targets := attachmentFields, tagClasses{}, map[string]target{}
	for name, m := range machines {
		if slices.ContainsFunc(m.Wants, func(want settings.Want) bool { return !isOfDisks(want) }) {
			fields = classFields
		}
		var t target
		if t, m.err = a.targetOf(m.Subject, classes); m.err == nil {
			targets[name] = t
		}
	}
	a.readVMs(ctx, slices.Sorted(maps.Keys(targets)), fields, func(name string, vm *computepb.Instance, err error) {
		m, t := machines[name], targets[name]
		if m.err = err; err != nil {
			return
		}
		m.err = t.untaggable(vm)
		m.noteDisks(vm, t.tagClass, m.Known)
		// These are most of a VM's size, and have served their purpose.
		m.vm, vm.Labels, vm.Tags, vm.Disks = vm, nil, nil, nil
	})
	disks := map[string]*diskState{}
	for _, m := range machines {
		if m.err == nil && slices.ContainsFunc(m.Wants, isOfDisks) {
			for _, d := range m.disks {
				disks[d.name] = d
			}
		}
	}
	a.readDisks(ctx, slices.Sorted(maps.Keys(disks)), diskSettingsFields, func(name string, disk *computepb.Disk, err error) { disks[name].note(disk, err) })
	a.readMetadata(ctx, machines)
}

// readMetadata reads only the VMs whose fingerprint is not the remembered one. The operation of a write does not show
// the new fingerprint, so those include each VM that was written to.
func (a *zoneAccount) readMetadata(ctx context.Context, machines map[string]*machineState) {
	var unseen []string
	for name, m := range machines {
		if keys := m.metadataKeys(); m.err == nil && len(keys) > 0 {
			remembered, _ := a.metadata.Get(a.providerID(name))
			if m.metadata, _ = remembered.(seenMetadata); !m.metadata.tells(m.vm.GetMetadata().GetFingerprint(), keys) {
				unseen = append(unseen, name)
			}
		}
	}
	note := func(name string, vm *computepb.Instance, err error) {
		m := machines[name]
		if m.metadataErr = err; err == nil {
			m.metadata = see(vm.Metadata, m.metadataKeys())
			a.metadata.Add(a.providerID(name), m.metadata)
		}
	}
	if len(unseen) <= maxLookups {
		a.getVMs(ctx, unseen, metadataFields, note)
		return
	}
	// After a restart or an edit, a get for each VM would take minutes. Short lists keep little user data in memory.
	slices.Sort(unseen)
	for names := range slices.Chunk(unseen, maxFilterNames) {
		a.readVMs(ctx, names, metadataFields, note)
	}
}
