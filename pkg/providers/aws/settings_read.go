package aws

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// maxModifications is the largest page of DescribeVolumesModifications.
const maxModifications int32 = 500

// settingsAccount implements driver.SettingsAccount for one region.
type settingsAccount struct {
	*account
	clock clock.PassiveClock
	// busy has the resource name of each disk whose latest modification a read has shown as not completed.
	busy sync.Map
}

// SettingsAccount opens the class's region.
func (p *Provider) SettingsAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.SettingsAccount, error) {
	s, c, err := p.connect(class, secret, (*spec).checkRegion)
	if err != nil {
		return nil, err
	}
	return &settingsAccount{account: p.newAccount(c, s.Region, patience), clock: p.clock}, nil
}

// settingsRead is one ReadSettings. Only the reader of instances adds to instances, and only that of volumes to disks.
type settingsRead struct {
	seen                                        *inventory
	instanceReader, volumeReader, changesReader *reader
	instances                                   map[string]*shownInstance
	disks                                       map[string]*shownDisk
	now                                         time.Time
}

// ReadSettings reads instances, which show their interfaces, and volumes if a disk's field is wanted. A volume can show
// values that are not in effect yet, so the modifications of those that differ or are unsettled are read too.
func (a *settingsAccount) ReadSettings(ctx context.Context, subjects []driver.SettingsSubject) []driver.SettingsReading {
	plain, refused := make([]driver.Subject, len(subjects)), make([]driver.Observation, len(subjects))
	for i, s := range subjects {
		plain[i] = s.Subject
	}
	targets := a.targetsOf(plain, refused)
	r := a.newRead(targets)
	readings := make([]driver.SettingsReading, len(subjects))
	vms := make([]*shownVM, 0, len(targets))
	for i, s := range subjects {
		if readings[i].Err = refused[i].Err; readings[i].Err == nil {
			vms = append(vms, &shownVM{read: r, target: targets[len(vms)], wants: s.Wants, unsettled: s.Unsettled, reading: &readings[i]})
		}
	}
	r.readResources(ctx, vms)
	vms = slices.DeleteFunc(vms, func(vm *shownVM) bool { return vm.reading.Err != nil })

	var inDoubt []subject
	for _, vm := range vms {
		for _, id := range vm.disksInDoubt() {
			inDoubt = append(inDoubt, subject{id: id})
		}
	}
	r.changesReader.readSubjects(ctx, inDoubt)
	for _, doubted := range inDoubt {
		if d := r.disks[doubted.id]; d.change.underWay() {
			a.busy.Store(d.call.Resource, true)
		} else {
			a.busy.Delete(d.call.Resource)
		}
	}
	for _, vm := range vms {
		vm.reading.Haves = fieldTable.Read(vm, vm.wants)
	}
	return readings
}

func (a *settingsAccount) newRead(targets []target) *settingsRead {
	r := &settingsRead{seen: newInventory(targets), instances: map[string]*shownInstance{}, disks: map[string]*shownDisk{}, now: a.clock.Now()}
	var last map[string]string
	r.seen.onInstance = func(in *types.Instance) {
		shown := newShownInstance(in, last)
		r.instances[sdk.ToString(in.InstanceId)], last = shown, shown.fixed
	}
	r.seen.onVolume = func(v *types.Volume) { r.disks[sdk.ToString(v.VolumeId)] = newShownDisk(v) }
	r.instanceReader, r.volumeReader, _ = a.machineReaders(r.seen, clusterKeys(targets))
	r.instanceReader.op.Metric, r.volumeReader.op.Metric = settingsReadMetric, settingsReadMetric
	r.changesReader = &reader{account: a.account, op: describeModifications, idFilter: "volume-id"}
	r.changesReader.describe = func(ctx context.Context, filters []types.Filter, token *string) ([]string, *string, error) {
		page, err := a.client.api.DescribeVolumesModifications(ctx,
			&ec2.DescribeVolumesModificationsInput{Filters: filters, NextToken: token, MaxResults: new(maxModifications)})
		if err != nil {
			return nil, nil, err
		}
		for i := range page.VolumesModifications {
			if d := r.disks[sdk.ToString(page.VolumesModifications[i].VolumeId)]; d != nil {
				d.noteModification(&page.VolumesModifications[i])
			}
		}
		return nil, page.NextToken, nil
	}
	return r
}

// readResources reads as Observe does, and gives each VM its instance or its error.
func (r *settingsRead) readResources(ctx context.Context, vms []*shownVM) {
	var all, withDisks []subject
	for _, vm := range vms {
		if all = append(all, subject{vm.instanceID, vm.Name}); slices.ContainsFunc(vm.wants, isOfDisk) {
			withDisks = append(withDisks, all[len(all)-1])
		}
	}
	var reads sync.WaitGroup
	reads.Go(func() { r.instanceReader.readSubjects(ctx, all) })
	reads.Go(func() { r.volumeReader.readSubjects(ctx, withDisks) })
	reads.Wait()

	var missed []string
	for _, vm := range vms {
		vm.state, vm.shownInstance = r.seen.machines[vm.instanceID], r.instances[vm.instanceID]
		if !vm.state.exists {
			vm.reading.Err = vm.absence(vm.state, r.instanceReader)
			continue
		}
		for _, at := range vm.missed(vm.state) {
			if slices.ContainsFunc(vm.wants, func(w settings.Want) bool { return isOfDisk(w) && vm.diskSlot(w.Item) == at.slot }) {
				missed = append(missed, at.id)
			}
		}
	}
	r.volumeReader.readIDs(ctx, missed)
}

func isOfDisk(w settings.Want) bool {
	return strings.HasPrefix(w.Path, "blockDevices[]")
}

// disksInDoubt returns the IDs of the volumes that may have a modification under way.
func (vm *shownVM) disksInDoubt() (ids []string) {
	for _, w := range vm.wants {
		if apiOf[w.Path] != volumeAPI {
			continue
		}
		if d, _ := vm.disk(w.Item); d != nil && !slices.Contains(ids, d.id) && (vm.unsettled || d.value(w.Path) != w.Value) {
			ids = append(ids, d.id)
		}
	}
	return ids
}
