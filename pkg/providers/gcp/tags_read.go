package gcp

import (
	"context"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"golang.org/x/sync/errgroup"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const (
	// maxLookups limits the gets for VMs or volumes that a list lacks, so that those in the list are not kept waiting.
	// It fits into a burst of reads.
	maxLookups = 50
	// concurrentGets bounds the gets in flight.
	concurrentGets = 8
)

// visitor is told what became of reading a resource. It is never called concurrently, and its last call for a name counts.
type visitor[Resource any] func(name string, resource *Resource, err error)

// readVMs lists the VMs with these sorted names. A list can lag, so what it misses is fetched by name.
func (a *zoneAccount) readVMs(ctx context.Context, names []string, fields string, visit visitor[computepb.Instance]) {
	unlisted, err := listByName(names, visit, func(filter string, saw func(*computepb.Instance)) error {
		return explain(listInstances, a.instancePages(filter, fields, saw).all(paced(ctx, a.pacer, listInstances)))
	})
	if err != nil {
		visit.failAll(names, err)
		return
	}
	if len(unlisted) > maxLookups && len(unlisted) < len(names) {
		visit.failAll(unlisted[maxLookups:], driver.Postponed(time.Second, "its turn to be looked up, since the list of VMs lacks it"))
		unlisted = unlisted[:maxLookups]
	}
	a.getVMs(ctx, unlisted, fields, visit)
}

func (a *zoneAccount) getVMs(ctx context.Context, names []string, fields string, visit visitor[computepb.Instance]) {
	visit.getAll(names, func(name string) (*computepb.Instance, error) { return a.fetchVM(ctx, name, fields) })
}

// readDisks is readVMs for disks. Those that a list has shown before it failed count as read.
func (a *zoneAccount) readDisks(ctx context.Context, names []string, fields string, visit visitor[computepb.Disk]) {
	unlisted, err := listByName(names, visit, func(filter string, saw func(*computepb.Disk)) error {
		return explain(listDisks, a.diskPages(filter, fields, saw).all(paced(ctx, a.pacer, listDisks)))
	})
	if err != nil {
		visit.failAll(unlisted, err)
		return
	}
	visit.getAll(unlisted, func(name string) (*computepb.Disk, error) { return a.fetchDisk(ctx, driver.Disk, name, fields) })
}

// listByName visits the listed resources that have one of these sorted names, and returns the other names.
func listByName[Resource any, Named interface {
	*Resource
	GetName() string
}](names []string, visit visitor[Resource], list func(filter string, saw func(Named)) error) (unlisted []string, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	listed := make([]bool, len(names))
	err = list(nameFilter(names...), func(resource Named) {
		if i, wanted := slices.BinarySearch(names, resource.GetName()); wanted {
			listed[i] = true
			visit(names[i], resource, nil)
		}
	})
	for i, name := range names {
		if !listed[i] {
			unlisted = append(unlisted, name)
		}
	}
	return unlisted, err
}

func (visit visitor[Resource]) failAll(names []string, err error) {
	for _, name := range names {
		visit(name, nil, err)
	}
}

func (visit visitor[Resource]) getAll(names []string, get func(name string) (*Resource, error)) {
	var mu sync.Mutex
	var gets errgroup.Group
	gets.SetLimit(concurrentGets)
	for _, name := range names {
		gets.Go(func() error {
			resource, err := get(name)
			mu.Lock()
			defer mu.Unlock()
			visit(name, resource, err)
			return nil
		})
	}
	_ = gets.Wait() // Each error has gone to the visitor.
}
