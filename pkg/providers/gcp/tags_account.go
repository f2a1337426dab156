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

// classAccount is the driver.Account, or the driver.SettingsAccount, of a class's zone. A machine that was launched before the class's zone or the Secret's
// project was edited is served where its providerID says.
type classAccount struct {
	singleWrites
	home *zoneAccount
	open func(zone) *zoneAccount
	// zones holds the *zoneAccount of each other zone.
	zones sync.Map
	// elsewhere holds the *zoneAccount of each observed resource that is not at home, by its kind and name.
	elsewhere sync.Map
}

// zoneAccount reads and writes tags and settings in one zone of a project.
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
	account, err := p.classAccount(class, secret, patience)
	if err != nil {
		return nil, err
	}
	return account, nil
}

func (p *Provider) classAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (*classAccount, error) {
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

// accountOf returns the account of the zone that a machine is in.
func (a *classAccount) accountOf(subject driver.Subject) *zoneAccount {
	z, _ := a.home.zoneOf(subject.Name, subject.ProviderID)
	if z == a.home.zone {
		return a.home
	}
	in, _ := a.zones.LoadOrStore(z, a.open(z))
	return in.(*zoneAccount)
}

// byZone groups the positions of n machines.
func (a *classAccount) byZone(n int, subjectAt func(int) driver.Subject) map[*zoneAccount][]int {
	positions := map[*zoneAccount][]int{}
	for i := range n {
		in := a.accountOf(subjectAt(i))
		positions[in] = append(positions[in], i)
	}
	return positions
}

// Observe reads each zone that the machines are in.
func (a *classAccount) Observe(ctx context.Context, subjects []driver.Subject) []driver.Observation {
	results := make([]driver.Observation, len(subjects))
	for in, positions := range a.byZone(len(subjects), func(i int) driver.Subject { return subjects[i] }) {
		in.observe(ctx, subjects, positions, results)
		for _, i := range positions {
			for _, r := range results[i].Resources {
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

func (a *zoneAccount) fetchVM(ctx context.Context, name, fields string) (vm *computepb.Instance, err error) {
	err = paced(ctx, a.pacer, getInstance)(func(ctx context.Context) (err error) {
		vm, err = a.getInstance(ctx, name, fields)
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

// fetchOwnVM is fetchVM before a write. It fails if the VM has become another cluster's since it was observed.
func (a *zoneAccount) fetchOwnVM(ctx context.Context, name, fields string) (*computepb.Instance, error) {
	vm, err := a.fetchVM(ctx, name, fields)
	if err != nil {
		return nil, err
	}
	if m, observed := a.memberships.Load(name); !observed || m.(*membership).excludes(vm) {
		return nil, driver.Postponed(shortWait, "another look at VM "+name+", which has another cluster's tags")
	}
	return vm, nil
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
