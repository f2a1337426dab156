package gcp

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	vmFields = "name,labels,labelFingerprint,tags(items,fingerprint),scheduling(preemptible,provisioningModel)," +
		"disks(type,index,deviceName,source),status,statusMessage,creationTimestamp,lastStopTimestamp"
	diskFields = "name,labels,labelFingerprint"
)

// classAccount is the driver.Account of a class's zone. A machine that was launched before the class's zone or the Secret's
// project was edited is served where its providerID says.
type classAccount struct {
	singleWrites
	home *zoneAccount
	open func(zone) *zoneAccount
	// elsewhere holds the *zoneAccount of each observed resource that is not at home, by its kind and name.
	elsewhere sync.Map
}

// zoneAccount reads and writes tags in one zone of a project.
type zoneAccount struct {
	zone
	pacer *calls.Pacer
	// polls paces the waits for writes that were sent. Those cannot be postponed, so they may wait longer than other calls.
	polls *calls.Pacer
	// memberships holds the membership of each observed VM's class, by the VM's name.
	memberships sync.Map
}

// Account opens the zone of a class.
func (p *Provider) Account(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.Account, error) {
	home, err := p.classZone(class, secret)
	if err != nil {
		return nil, err
	}
	open := func(z zone) *zoneAccount { return p.openZone(z, patience) }
	return &classAccount{home: open(home), open: open}, nil
}

func (p *Provider) classZone(class *v1alpha1.MachineClass, secret *corev1.Secret) (zone, error) {
	where, err := providerspec.Decode[placement](class.ProviderSpec.Raw)
	if err != nil {
		return zone{}, err
	}
	if err := where.checkZone(); err != nil {
		return zone{}, err
	}
	return p.connect(where.Zone, secret)
}

func (p *Provider) openZone(z zone, patience time.Duration) *zoneAccount {
	region := z.name[:max(0, strings.LastIndex(z.name, "-"))]
	return &zoneAccount{zone: z, pacer: p.budgets.Pacer(z.project, region, patience), polls: p.budgets.Pacer(z.project, region, pollTimeout)}
}

// Place is the zone.
func (a *classAccount) Place() string {
	return a.home.name
}

// Observe reads each zone that the machines are in.
func (a *classAccount) Observe(ctx context.Context, subjects []driver.Subject) []driver.Observation {
	byZone, positions := map[zone][]driver.Subject{}, map[zone][]int{}
	for i, subject := range subjects {
		z, _ := a.home.zoneOf(subject.Name, subject.ProviderID)
		byZone[z], positions[z] = append(byZone[z], subject), append(positions[z], i)
	}
	results := make([]driver.Observation, len(subjects))
	for z, subjects := range byZone {
		in := a.home
		if z != a.home.zone {
			in = a.open(z)
		}
		for i, result := range in.observe(ctx, subjects) {
			results[positions[z][i]] = result
			for _, r := range result.Resources {
				if in != a.home {
					a.elsewhere.Store(r.String(), in)
				}
			}
		}
	}
	return results
}

// Write changes one resource, in the zone where it was observed.
func (a *classAccount) Write(ctx context.Context, change driver.Change) (*driver.TagSet, error) {
	r, err := onlyResource(change)
	if err != nil {
		return nil, err
	}
	// Only a volumeAccount checks whose a volume is.
	if r.Kind == driver.Volume {
		return nil, unknownKind(r)
	}
	in := a.home
	if other, ok := a.elsewhere.Load(r.String()); ok {
		in = other.(*zoneAccount)
	}
	return in.write(ctx, r, change, in.fetchTags)
}

func (a *zoneAccount) fetchVM(ctx context.Context, name string) (vm *computepb.Instance, err error) {
	err = paced(ctx, a.pacer, getInstance)(func(ctx context.Context) (err error) {
		vm, err = a.getInstance(ctx, name, vmFields)
		return err
	})
	if gone(err, "instances", name) {
		return nil, a.missing(driver.Instance, name)
	}
	return vm, explain(getInstance, err)
}

func (a *zoneAccount) fetchDisk(ctx context.Context, kind driver.Kind, name string, fields string) (disk *computepb.Disk, err error) {
	err = paced(ctx, a.pacer, getDisk)(func(ctx context.Context) (err error) {
		disk, err = a.getDisk(ctx, name, fields)
		return err
	})
	if gone(err, "disks", name) || judge(err) == unknownZone {
		return nil, a.missing(kind, name)
	}
	return disk, explain(getDisk, err)
}

// changedCluster reports whether a VM has become another cluster's since it was observed.
func (a *zoneAccount) changedCluster(vm *computepb.Instance) bool {
	m, observed := a.memberships.Load(vm.GetName())
	return !observed || m.(*membership).excludes(vm)
}

// missing is the error for a resource that a request by name did not find. If a VM lists a disk that does not
// exist, the disk is either too new to be visible or is being removed, so it is looked up again later.
func (a *zoneAccount) missing(kind driver.Kind, name string) error {
	switch kind {
	case driver.Disk:
		return driver.Postponed(shortWait, "disk "+name+" to become visible")
	case driver.Volume:
		return driver.Refusal(driver.VMNotFound, fmt.Sprintf("%s has no disk %s", a.zone, name))
	}
	return driver.Refusal(driver.VMNotFound, fmt.Sprintf("%s has no VM %s", a.zone, tags.Quote(name)))
}
