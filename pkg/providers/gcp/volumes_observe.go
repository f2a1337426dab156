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

func (v *soughtVolume) unread() error {
	return fmt.Errorf("disk %s was not found, but Google could not search all zones and regions", v.disk)
}

// volumeSearch is one Observe of volumes. It keeps only the labels of the disks that it is looking for.
type volumeSearch struct {
	*volumeAccount
	// byDisk has several volumes under one name if PersistentVolumes share a disk, or disks in several zones a name.
	byDisk map[string][]*soughtVolume
	sets   sharedSets
	// incomplete says that the list has left out a zone or region that Google could not read.
	incomplete bool
}

// Observe reads the volumes with one list of the project's disks. A list can lag, so what it lacks is fetched by name.
func (a *volumeAccount) Observe(ctx context.Context, subjects []driver.Subject) []driver.Observation {
	results := make([]driver.Observation, len(subjects))
	s := &volumeSearch{volumeAccount: a, byDisk: make(map[string][]*soughtVolume, len(subjects)), sets: sharedSets{}}
	for i, subject := range subjects {
		v, err := parseVolume(subject.Name, subject.Volume, a.home.project)
		v.uid = subject.VolumeUID
		if results[i].Err = err; err == nil {
			s.byDisk[v.disk] = append(s.byDisk[v.disk], &soughtVolume{volume: v, result: &results[i]})
		}
	}
	// For a single volume whose location is known, a get costs no more than a list.
	if sought := s.unanswered(); len(sought) > 1 || len(sought) == 1 && sought[0].location == "" {
		s.list(ctx, sought)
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

// list runs the listing. If that fails, its error is the result for the volumes that it has not shown.
func (s *volumeSearch) list(ctx context.Context, sought []*soughtVolume) {
	filter := nameFilter(slices.Sorted(maps.Keys(s.byDisk))...)
	err := explain(listVolumes, s.home.projectDiskPages(filter, &s.incomplete, func(location string, disk *computepb.Disk) {
		for _, v := range s.byDisk[disk.GetName()] {
			if v.location == "" || v.location == location {
				s.found(v, location, disk, s.sets)
			}
		}
	}).all(paced(ctx, s.global, listVolumes)))
	for _, v := range sought {
		// Its disk may be in the part that was not read, even if that name was seen on a disk that is not ours.
		anywhere := v.location == "" && v.foundIn == ""
		switch {
		case err != nil && (anywhere || !v.answered()):
			v.result.Err = err
		case s.incomplete && anywhere:
			v.result.Err = v.unread()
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
		name := s.remember(volume{persistentVolume: v.persistentVolume, uid: v.uid, disk: v.disk, location: location})
		*v.result = driver.Observation{Resources: []driver.Resource{{Kind: driver.Volume, Name: name, Atomic: true, TagSet: sets.share(labelsOf(disk))}}}
	}
}

func (s *volumeSearch) fetchUnlisted(ctx context.Context, total int) {
	var gets errgroup.Group
	gets.SetLimit(concurrentGets)
	left, lookups := s.unanswered(), 0
	for _, v := range left {
		switch {
		case v.location == "":
			v.result.Err = driver.Refusal(driver.VMNotFound, fmt.Sprintf("project %s has no disk %s", s.home.project, v.disk))
		case lookups >= maxLookups && s.incomplete:
			v.result.Err = v.unread()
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
