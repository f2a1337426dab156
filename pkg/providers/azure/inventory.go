package azure

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
)

var _ driver.Inventory = volumeAccount{}

func (a volumeAccount) AccountID(context.Context) (string, error) {
	return a.subscription, nil
}

func (a volumeAccount) Region() string {
	return region(a.spec.Location)
}

// candidate is a resource that may be the cluster's, and that has yet to be read.
type candidate struct {
	*lookup
	region, machine string
	volumes         []driver.Subject
	// ofOurVM says that a disk was made with one of the cluster's VMs, whatever tags it has now.
	ofOurVM bool
}

// shelf is the candidates of one kind in one resource group, by their lower-case names.
type shelf struct {
	api        *api
	group      string
	wanted     lookups
	candidates map[string]*candidate
}

// clusterListing is one call of List.
type clusterListing struct {
	volumeAccount
	driver.InventoryScope
	// shelves starts with the VMs, disks and NICs of the class's group. The disks of other groups follow.
	shelves []*shelf
	visit   func(driver.ListedResource)
	// fleeting holds the lower-case names of the VMs that are being created or deleted.
	fleeting sets.Set[string]
}

// List finds candidates with Resource Graph, which searches all groups at a thousand resources a request. Its answers
// lag, so the resources that the caller does not know yet are then read as a pass reads them.
func (a volumeAccount) List(ctx context.Context, _ []*v1alpha1.MachineClass, volumes []driver.Subject, scope driver.InventoryScope, visit func(driver.ListedResource)) error {
	if len(a.spec.clusterNames()) == 0 {
		return errors.New("the MachineClass has no tag " + azuretags.ClusterKeyPrefix + "<name> to find its cluster's resources by")
	}
	l := &clusterListing{volumeAccount: a, InventoryScope: scope, visit: visit, fleeting: sets.New[string]()}
	for _, api := range []*api{vmAPI, diskAPI, nicAPI} {
		l.shelf(api, a.group)
	}
	for _, volume := range volumes {
		if group, name, err := a.locate(volume.Volume); err != nil {
			visit(driver.ListedResource{Kind: driver.Volume, PersistentVolume: volume.Name, Err: err})
		} else {
			c := l.shelf(diskAPI, group).add(name)
			c.volumes = append(c.volumes, volume)
		}
	}
	err := l.search(ctx)
	for _, s := range l.shelves {
		a.sibling(s.group).fetch(ctx, s.api, s.wanted, len(s.wanted))
		for _, name := range slices.Sorted(maps.Keys(s.candidates)) {
			err = cmp.Or(err, l.report(s, s.candidates[name]))
		}
	}
	return err
}

func (l *clusterListing) shelf(api *api, group string) *shelf {
	i := slices.IndexFunc(l.shelves, func(s *shelf) bool { return s.api == api && strings.EqualFold(s.group, group) })
	if i < 0 {
		i, l.shelves = len(l.shelves), append(l.shelves, &shelf{api, group, lookups{}, map[string]*candidate{}})
	}
	return l.shelves[i]
}

func (s *shelf) add(name string) *candidate {
	key := strings.ToLower(name)
	if s.candidates[key] == nil {
		s.candidates[key] = &candidate{lookup: s.wanted.add(name)}
	}
	return s.candidates[key]
}

// searchQuery finds whatever volumeMarks or the class's cluster key could show to be the cluster's.
func (l *clusterListing) searchQuery(withVolumes bool) graphQuery {
	cluster := l.spec.clusterNames()[0]
	conditions := []string{"isnotnull(tags[" + kql(azuretags.ClusterKeyPrefix+cluster) + "])"}
	if madeFor := "tags[" + kql(volumeNameKey) + "]"; withVolumes {
		conditions = append(conditions,
			"name startswith "+kql("pv-"+cluster+"-"),
			"name startswith "+kql(cluster+"-dynamic-"),
			"tostring("+madeFor+") startswith "+kql("pv-"+cluster+"-"),
			"(resourceGroup =~ "+kql(l.group)+" and isnotnull("+madeFor+"))")
	}
	return graphQuery{subscriptions: []string{l.subscription}, clauses: []string{
		"where type in~ (" + kql(resourceTypes[driver.Instance]) + ", " + kql(resourceTypes[driver.Disk]) + ", " + kql(resourceTypes[driver.NIC]) + ")",
		"where " + strings.Join(conditions, " or "),
		"project id, type, name, location, managedBy",
	}}
}

// search adds the candidates that Resource Graph shows.
func (l *clusterListing) search(ctx context.Context) error {
	rows, err := l.searchQuery(!l.NoVolumes).run(ctx, l.askGraphPaced)
	for _, api := range []*api{vmAPI, diskAPI, nicAPI} {
		shown := false
		for _, row := range rows {
			if strings.EqualFold(row.Type, resourceTypes[api.kind]) {
				shown = l.addRow(api, row) || shown
			}
		}
		// Resource Graph silently leaves out what the credentials may not read. A list says so.
		if !shown && err == nil {
			_, _, err = l.readPage(ctx, api, newPage(l.listLink(api)), nil)
		}
	}
	return err
}

// addRow reports whether the resource is in the class's group.
func (l *clusterListing) addRow(api *api, row graphRow) (inOwnGroup bool) {
	inOwnGroup, group := l.nameInGroup(row.ID) != "", l.group
	if inOwnGroup && l.Known(api.kind, row.Name) {
		return true
	}
	if !inOwnGroup {
		id, err := arm.ParseResourceID(row.ID)
		// A worker's labels can add clusters to a class, and only the group then tells which is its own.
		if err != nil || api != diskAPI || len(l.spec.clusterNames()) > 1 {
			return false
		}
		group = id.ResourceGroupName
	}
	c := l.shelf(api, group).add(row.Name)
	if c.region, c.machine = region(row.Location), l.spec.owner(row); api == diskAPI && row.ManagedBy != "" {
		c.machine = path.Base(row.ManagedBy)
	}
	return inOwnGroup
}

// report returns the error of a read that no PersistentVolume has asked for.
func (l *clusterListing) report(s *shelf, c *candidate) error {
	if c.record == nil {
		if c.err == nil || len(c.volumes) == 0 {
			return c.err
		}
		for _, volume := range c.volumes {
			l.visit(driver.ListedResource{Kind: driver.Volume, PersistentVolume: volume.Name, Err: c.err})
		}
		return nil
	}
	if s.api == vmAPI && c.record.fleeting {
		l.fleeting.Insert(strings.ToLower(c.name))
	}
	resource := driver.ListedResource{Kind: s.api.kind, Name: c.name, Region: cmp.Or(c.region, l.Region()), Tags: c.record.tags, Machine: c.machine}
	inOwnGroup := s.group == l.group
	own, other := l.spec.clusterKeys(resource.Tags)
	// A cluster of the same name can have its machines in another group.
	ofCluster := inOwnGroup && own == len(l.spec.clusterNames()) && other == 0 && !l.fleeting.Has(strings.ToLower(c.machine))
	if !inOwnGroup {
		resource.Name = s.group + "/" + c.name
	}
	if s.api == diskAPI {
		marks := l.spec.volumeMarks(c.name, resource.Tags, inOwnGroup)
		marks.Machine = marks.Machine || c.ofOurVM
		marks.List(resource, ofCluster || c.ofOurVM, c.volumes, l.visit)
	} else if ofCluster {
		l.visit(resource)
		l.addDisksOf(c)
	}
	return nil
}

// addDisksOf relies on the VMs being read before the disks.
func (l *clusterListing) addDisksOf(vm *candidate) {
	for _, disk := range vm.record.disks {
		if disk.createdWithVM && disk.name != "" {
			c := l.shelf(diskAPI, l.group).add(disk.name)
			c.region, c.machine, c.ofOurVM = vm.region, vm.name, true
		}
	}
}
