package azure

import (
	"cmp"
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const csiDriver = "disk.csi.azure.com"

var _ driver.VolumeProvider = (*Provider)(nil)

// IsBlockVolume reports whether a source is an Azure disk.
func (*Provider) IsBlockVolume(source *corev1.PersistentVolumeSource) bool {
	return source.AzureDisk != nil || source.CSI != nil && source.CSI.Driver == csiDriver
}

// volumeAccount is the driver.Account for a cluster's persistent volumes. They may be in any resource group of the
// subscription. A Resource is named "disk" in the class's own group, and "group/disk" in another.
type volumeAccount struct {
	*resourceGroup
	spec *spec
}

// VolumeAccount opens the subscription of a class for the volumes of its cluster.
func (p *Provider) VolumeAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.Account, error) {
	s, group, err := p.open(class, secret)
	if err != nil {
		return nil, err
	}
	return volumeAccount{p.resourceGroup(s, group, patience), s}, nil
}

// Place leaves out the region, because a disk is found by its ID alone.
func (a volumeAccount) Place() string {
	return strings.ToLower(a.spec.cloudName() + "/" + a.group + "/" + strings.Join(a.spec.clusterNames(), "/"))
}

// diskIDForm allows only the characters that Azure allows in names, so that nothing in a PersistentVolume can add to
// the path or query of a request.
var diskIDForm = regexp.MustCompile(`^/(?i:subscriptions)/([\w-]+)/(?i:resourceGroups)/([\pL\pN_.()-]{0,89}[\pL\pN_()-])` +
	`/(?i:providers/Microsoft\.Compute/disks)/(\w[\w.-]{0,79})$`)

// locate returns the resource group and name of the disk that a PersistentVolume points to.
func (a volumeAccount) locate(source *corev1.PersistentVolumeSource) (group, name string, _ error) {
	match := diskIDForm.FindStringSubmatch(cmp.Or(value(source.CSI).VolumeHandle, value(source.AzureDisk).DataDiskURI))
	switch {
	case match == nil:
		return "", "", notOurs("its volumeHandle or diskURI is not the resource ID of a managed disk")
	case !strings.EqualFold(match[1], a.subscription):
		return "", "", notOurs("its disk is in another subscription than the machines")
	case strings.EqualFold(match[2], a.group):
		return a.group, match[3], nil
	}
	return match[2], match[3], nil
}

// Observe reads the disks group by group, so a group that cannot be read affects only the volumes in it.
func (a volumeAccount) Observe(ctx context.Context, subjects []driver.Subject) []driver.Observation {
	type wanted struct {
		group, name string
		*lookup
	}
	disks, byGroup := make([]wanted, len(subjects)), map[string]lookups{}
	observations := make([]driver.Observation, len(subjects))
	for i, subject := range subjects {
		group, name, err := a.locate(subject.Volume)
		if err != nil {
			observations[i].Err = err
			continue
		}
		if byGroup[group] == nil {
			byGroup[group] = lookups{}
		}
		disks[i] = wanted{group, name, byGroup[group].add(name)}
	}
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		a.sibling(group).fetch(ctx, diskAPI, byGroup[group], len(byGroup[group]))
	}
	for i, disk := range disks {
		if disk.lookup != nil {
			observations[i] = a.observation(subjects[i], disk.group, disk.name, disk.lookup)
		}
	}
	return observations
}

func (a volumeAccount) observation(volume driver.Subject, group, name string, disk *lookup) driver.Observation {
	resource := driver.Resource{Kind: driver.Volume, Name: name}
	if disk.record == nil {
		return driver.Observation{Err: cmp.Or(disk.err, a.sibling(group).missing(resource))}
	}
	if err := a.spec.volumeMarks(name, disk.record.tags, group == a.group).Check("the disk", volume.Name, volume.VolumeUID); err != nil {
		return driver.Observation{Err: err}
	}
	if resource.Tags = disk.record.tags; group != a.group {
		resource.Name = group + "/" + name
	}
	return driver.Observation{Resources: []driver.Resource{resource}}
}

// Write writes a volume as it would a machine's disk.
func (a volumeAccount) Write(ctx context.Context, change driver.Change) (*driver.TagSet, error) {
	w, err := a.newWrite(change)
	if err != nil {
		return nil, err
	}
	group, name := path.Split(w.Name)
	if group == "" {
		return w.run(ctx)
	}
	w.resourceGroup, w.Name = a.sibling(path.Clean(group)), name
	tags, err := w.run(ctx)
	if err != nil && driver.AsError(err).WholeKind {
		// Roles are often assigned per resource group, so this refusal says nothing about the other volumes.
		return nil, driver.Refusal(driver.PermissionDenied, "in resource group "+w.group+": "+driver.AsError(err).Message)
	}
	return tags, err
}
