package gcp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
)

// inventoryFields are what membership and ownDisks read of a VM.
const inventoryFields = "name,labels,labelFingerprint,tags/items,disks(type,index,deviceName,source),status"

var _ driver.Inventory = (*volumeAccount)(nil)

func (a *volumeAccount) AccountID(context.Context) (string, error) {
	return a.home.project, nil
}

func (a *volumeAccount) Region() string {
	return regionOfLocation("zones/" + a.home.name)
}

// regionOfLocation takes a location as in volume.
func regionOfLocation(location string) string {
	if name, zonal := strings.CutPrefix(location, "zones/"); zonal {
		return name[:max(0, strings.LastIndex(name, "-"))]
	}
	return strings.TrimPrefix(location, "regions/")
}

// placed is a name in a location, which is as in volume.
type placed struct {
	location, name string
}

// clusterListing is one call of List.
type clusterListing struct {
	*volumeAccount
	memberships []membership
	labels      sharedSets
	// madeWith holds the VM that each of the cluster's machine disks came with. A disk need not have any label.
	madeWith map[placed]string
	// leftOut holds the disks of the VMs that have the cluster's label and are not listed.
	leftOut sets.Set[placed]
	found   []foundResource
}

type foundResource struct {
	driver.ListedResource
	location string
}

// List reads the VMs of the classes' zones, and the disks of the whole project. Google cannot filter by network tags, and
// a label may have been taken off, so the lists have no filter.
func (a *volumeAccount) List(ctx context.Context, classes []*v1alpha1.MachineClass, volumes []driver.Subject, _ driver.InventoryScope, visit func(driver.ListedResource)) (err error) {
	if a.cluster == "" {
		return errors.New("the MachineClass has no network tag " + gcptags.ClusterTagPart + "<name> to find its cluster's resources by")
	}
	l := &clusterListing{volumeAccount: a, labels: sharedSets{}, madeWith: map[placed]string{}, leftOut: sets.New[placed]()}
	zones := sets.New[string]()
	for _, class := range classes {
		where, err := providerspec.Decode[placement](class.ProviderSpec.Raw)
		if err != nil {
			return err
		}
		zones.Insert("zones/" + where.Zone)
		l.memberships = append(l.memberships, membershipOf(where.Tags))
	}
	for _, location := range sets.List(zones) {
		err = cmp.Or(err, l.instances(ctx, location))
	}
	err = cmp.Or(err, l.disks(ctx, volumes))
	// A VM can outlast the last class of its zone, and its disks then lead to it.
	for _, r := range l.found {
		if r.Kind == driver.Disk && strings.HasPrefix(r.location, "zones/") && !zones.Has(r.location) {
			zones.Insert(r.location)
			err = cmp.Or(err, l.instances(ctx, r.location))
		}
	}
	l.report(visit)
	return err
}

// report adds the location to a name that several locations have, so that neither resource is taken for the other.
func (l *clusterListing) report(visit func(driver.ListedResource)) {
	type name struct {
		isVM bool
		text string
	}
	locations, ambiguous := make(map[name]string, len(l.found)), sets.New[name]()
	for _, r := range l.found {
		key := name{r.Kind == driver.Instance, r.Name}
		if other, ok := locations[key]; ok && other != r.location && r.Name != "" {
			ambiguous.Insert(key)
		}
		locations[key] = r.location
	}
	for _, r := range l.found {
		if ambiguous.Has(name{r.Kind == driver.Instance, r.Name}) {
			r.Name = r.location + "/" + r.Name
		}
		visit(r.ListedResource)
	}
}

// hasVM also accepts a VM that has the cluster's label and has lost a network tag, since MCM no longer finds that one.
func (l *clusterListing) hasVM(vm *computepb.Instance) bool {
	tag := identityOf(vm.GetTags().GetItems()).cluster
	return slices.ContainsFunc(l.memberships, func(m membership) bool {
		return m.includes(vm) || vm.Labels[gcptags.ClusterLabel] == l.cluster && (tag == "" || tag == m.cluster)
	})
}

func (l *clusterListing) instances(ctx context.Context, location string) error {
	in := l.at(location)
	err := in.instancePages("", inventoryFields, func(vm *computepb.Instance) {
		name := vm.GetName()
		listed := l.hasVM(vm) && vm.GetStatus() != "PROVISIONING" && vm.GetStatus() != "STAGING"
		if listed {
			labels := l.labels.share(driver.TagSet{Tags: vm.Labels, Version: vm.GetLabelFingerprint()}).Tags
			l.found = append(l.found, foundResource{driver.ListedResource{
				Kind: driver.Instance, Name: name, Region: regionOfLocation(location), Tags: labels, Machine: name,
			}, location})
		} else if vm.Labels[gcptags.ClusterLabel] != l.cluster {
			return
		}
		disks, _ := ownDisks(vm, nil, nil)
		for _, disk := range disks {
			if listed {
				l.madeWith[placed{location, disk.Name}] = name
			} else {
				l.leftOut.Insert(placed{location, disk.Name})
			}
		}
	}).all(paced(ctx, in.pacer, listInstances))
	if judge(err) == unknownZone {
		return nil
	}
	return explain(listInstances, err)
}

func (l *clusterListing) disks(ctx context.Context, volumes []driver.Subject) error {
	// A volume whose source names no location is under the empty one.
	pointers := make(map[placed][]driver.Subject, len(volumes))
	for _, subject := range volumes {
		if v, err := parseVolume(subject.Name, subject.Volume, l.home.project); err != nil {
			l.found = append(l.found, foundResource{ListedResource: driver.ListedResource{Kind: driver.Volume, PersistentVolume: subject.Name, Err: err}})
		} else {
			pointers[placed{v.location, v.disk}] = append(pointers[placed{v.location, v.disk}], subject)
		}
	}
	incomplete := false
	err := l.home.projectDiskPages("", &incomplete, func(location string, disk *computepb.Disk) {
		at := placed{location, disk.GetName()}
		if !l.leftOut.Has(at) {
			l.disk(at, disk, slices.Concat(pointers[at], pointers[placed{name: at.name}]))
		}
	}).all(paced(ctx, l.global, listVolumes))
	if err == nil && incomplete {
		return errors.New("the list of disks is incomplete, because Google could not search all zones and regions")
	}
	return explain(listVolumes, err)
}

func (l *clusterListing) disk(at placed, disk *computepb.Disk, volumes []driver.Subject) {
	marks := volumeMarks(disk, l.cluster)
	machine, ofOurVM := l.madeWith[at]
	// A worker's label can overwrite the cluster's on a machine's disk, so the VM decides.
	marks.Machine = marks.Machine || ofOurVM
	resource := driver.ListedResource{Name: at.name, Region: regionOfLocation(at.location), Machine: cmp.Or(machine, at.name)}
	marks.List(resource, ofOurVM || marks.NotOfCluster == "", volumes, func(r driver.ListedResource) {
		if r.Name != "" {
			r.Tags = l.labels.share(labelsOf(disk)).Tags
		}
		l.found = append(l.found, foundResource{r, at.location})
	})
}
