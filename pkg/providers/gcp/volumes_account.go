package gcp

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
)

var _ driver.VolumeProvider = (*Provider)(nil)

const volumeFields = "name,description,labels,labelFingerprint,users"

// IsBlockVolume reports whether a source is a persistent disk.
func (p *Provider) IsBlockVolume(source *corev1.PersistentVolumeSource) bool {
	return source.GCEPersistentDisk != nil || source.CSI != nil && source.CSI.Driver == csiDriver
}

// volumeAccount is the driver.Account of one cluster's volumes, in all zones and regions of the Secret's project.
type volumeAccount struct {
	singleWrites
	// home is the class's zone. Its pacers serve every location, so that a forged one gets no quota of its own.
	home *zoneAccount
	// global paces the lists of the whole project, which count against no region's quota.
	global  *calls.Pacer
	cluster string

	mu sync.Mutex
	// owned holds each volume that was seen to be ours, with its location, by the name of its Resource.
	owned map[string]volume
}

// VolumeAccount opens the volumes of a class's cluster.
func (p *Provider) VolumeAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.Account, error) {
	account, err := p.volumeAccount(class, secret, patience)
	if err != nil {
		return nil, err
	}
	return account, nil
}

func (p *Provider) volumeAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (*volumeAccount, error) {
	home, err := p.classZone(class, secret)
	if err != nil {
		return nil, err
	}
	classTags, err := gcptags.Rules.DecodeClass(class.ProviderSpec.Raw)
	if err != nil {
		return nil, providerspec.Explain(err)
	}
	return &volumeAccount{
		home: p.openZone(home, patience), global: p.budgets.Pacer(home.project, "global", patience),
		cluster: clusterOf(classTags), owned: map[string]volume{},
	}, nil
}

// Place is the project and the cluster.
func (a *volumeAccount) Place() string {
	return a.home.project + "/" + a.cluster
}

// at returns the account of a location, which is as in volume.
func (a *volumeAccount) at(location string) *zoneAccount {
	kind, name, _ := strings.Cut(location, "/")
	z := zone{client: a.home.client, project: a.home.project, name: name, regional: kind == "regions"}
	return &zoneAccount{zone: z, pacer: a.home.pacer, polls: a.home.polls}
}

// remember notes where a volume was found, and returns the name for its Resource. That is the disk's name, unless
// a disk in another location has the same.
func (a *volumeAccount) remember(v volume) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	name := v.disk
	if other, taken := a.owned[name]; taken && other != v {
		name = v.location + "/disks/" + v.disk
	}
	a.owned[name] = v
	return name
}

// Write changes the labels of one volume that Observe has found to be ours.
func (a *volumeAccount) Write(ctx context.Context, change driver.Change) (*driver.TagSet, error) {
	r, err := onlyResource(change)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	v, owned := a.owned[r.Name]
	a.mu.Unlock()
	if !owned || r.Kind != driver.Volume {
		return nil, fmt.Errorf("%s was not observed to be a volume of this cluster", r)
	}
	r.Name = v.disk
	in := a.at(v.location)
	return in.write(ctx, r, change, func(ctx context.Context, _ driver.Resource) (driver.TagSet, error) {
		disk, err := in.fetchDisk(ctx, driver.Volume, v.disk, volumeFields)
		if err != nil {
			return driver.TagSet{}, err
		}
		if v.checkMarks(disk, a.cluster) != nil {
			return driver.TagSet{}, driver.Postponed(shortWait, "another look at disk "+v.disk+", whose marks have changed")
		}
		return labelsOf(disk), nil
	})
}
