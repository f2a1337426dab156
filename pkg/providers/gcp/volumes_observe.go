package gcp

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"golang.org/x/sync/errgroup"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
)

// soughtVolume is a volume that is being observed.
type soughtVolume struct {
	volume
	result *driver.Observation
	// foundIn is the location of the disk in the result.
	foundIn string
}

func (v *soughtVolume) answered() bool {
	return v.result.Err != nil || v.result.Resources != nil
}

// volumeSearch is one Observe of volumes. It keeps only the labels of the disks that it is looking for.
type volumeSearch struct {
	*volumeAccount
	// byDisk has several volumes under one name if PersistentVolumes share a disk, or disks in several zones a name.
	byDisk map[string][]*soughtVolume
	sets   sharedSets
	// incomplete says that a list has left out a zone or region that Google could not reach.
	incomplete bool
}

// Observe reads many volumes with one list of the cluster's disks, and a few with one list by name. What the first
// lacks is listed by name, since it may be another cluster's. A list can lag, so the rest is fetched one by one.
func (a *volumeAccount) Observe(ctx context.Context, subjects []driver.Subject) []driver.Observation {
	results := make([]driver.Observation, len(subjects))
	s := &volumeSearch{volumeAccount: a, byDisk: make(map[string][]*soughtVolume, len(subjects)), sets: sharedSets{}}
	for i, subject := range subjects {
		v, err := parseVolume(subject.Name, subject.Volume, a.home.project)
		if err == nil && a.cluster == "" {
			err = notOurs("the MachineClass names no cluster, so no disk can be shown to be this cluster's; give it the network tag %s<name>",
				gcptags.ClusterTagPart)
		}
		if results[i].Err = err; err == nil {
			s.byDisk[v.disk] = append(s.byDisk[v.disk], &soughtVolume{volume: v, result: &results[i]})
		}
	}
	if len(s.byDisk) > maxFilterNames {
		s.list(ctx, clusterFilter(a.cluster), slices.Collect(maps.Keys(s.byDisk)))
	}
	// For a single volume whose location is known, a get costs no more than a list.
	if left := s.unanswered(); len(left) > 1 || len(left) == 1 && left[0].location == "" {
		names := make([]string, len(left))
		for i, v := range left {
			names[i] = v.disk
		}
		for chunk := range slices.Chunk(slices.Compact(names), maxFilterNames) {
			s.list(ctx, nameFilter(chunk...), chunk)
		}
	}
	s.fetchUnlisted(ctx, len(subjects))
	return results
}

// unanswered returns the volumes that have no result yet, sorted by the name of their disk.
func (s *volumeSearch) unanswered() (left []*soughtVolume) {
	for _, volumes := range s.byDisk {
		for _, v := range volumes {
			if !v.answered() {
				left = append(left, v)
			}
		}
	}
	slices.SortFunc(left, func(a, b *soughtVolume) int { return strings.Compare(a.disk, b.disk) })
	return left
}

// list runs one listing. If that fails, its error is the result for those of the named disks that it has not shown.
func (s *volumeSearch) list(ctx context.Context, filter string, names []string) {
	err := s.home.projectDiskPages(filter, &s.incomplete, func(location string, disk *computepb.Disk) {
		for _, v := range s.byDisk[disk.GetName()] {
			if v.location == "" || v.location == location {
				s.found(v, location, disk, s.sets)
			}
		}
	}).all(paced(ctx, s.global, listVolumes))
	if err == nil {
		return
	}
	err = explain(listVolumes, err)
	for _, name := range names {
		for _, v := range s.byDisk[name] {
			if !v.answered() {
				v.result.Err = err
			}
		}
	}
}

// found records a disk. A volume without a location can match several, of which exactly one must have its marks.
func (s *volumeSearch) found(v *soughtVolume, location string, disk *computepb.Disk, sets sharedSets) {
	switch err := v.checkMarks(disk, s.cluster); {
	case err != nil && !v.answered():
		v.result.Err = err
	case err != nil || v.foundIn == location:
	case v.foundIn != "":
		*v.result = driver.Observation{Err: notOurs("several zones or regions have a disk %s, and the PersistentVolume does not say which it uses", v.disk)}
	default:
		v.foundIn = location
		name := s.remember(volume{persistentVolume: v.persistentVolume, disk: v.disk, location: location})
		*v.result = driver.Observation{Resources: []driver.Resource{{Kind: driver.Volume, Name: name, Atomic: true, TagSet: sets.share(labelsOf(disk))}}}
	}
}

func (s *volumeSearch) fetchUnlisted(ctx context.Context, total int) {
	var gets errgroup.Group
	gets.SetLimit(concurrentGets)
	left, lookups := s.unanswered(), 0
	for _, v := range left {
		switch {
		case v.location == "" && s.incomplete:
			v.result.Err = fmt.Errorf("disk %s was not found, but Google could not search all zones and regions", v.disk)
		case v.location == "":
			v.result.Err = driver.Refusal(driver.VMNotFound, fmt.Sprintf("project %s has no disk %s", s.home.project, v.disk))
		case lookups >= maxLookups && len(left) < total:
			v.result.Err = driver.Postponed(time.Second, "its turn to be looked up, since the list of disks lacks it")
		default:
			lookups++
			gets.Go(func() error {
				if disk, err := s.at(v.location).fetchDisk(ctx, driver.Volume, v.disk, volumeFields); err != nil {
					v.result.Err = err
				} else {
					s.found(v, v.location, disk, sharedSets{})
				}
				return nil
			})
		}
	}
	_ = gets.Wait() // Each get has stored its own error.
}
