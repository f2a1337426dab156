package gcp

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
)

const (
	// rightLifetime is how long the driver remembers whether it may put labels on new disks.
	rightLifetime = 10 * time.Minute
	// probePatience bounds the wait for another launch to find out.
	probePatience = 10 * time.Second
)

// insert launches a VM. Any label on a new disk takes the right to label disks, which a role made for the upstream
// provider may lack. The disks then go without labels unless they need them, and the next pass reports that.
func (z zone) insert(ctx context.Context, vm *computepb.Instance, disksNeedLabels bool) error {
	send := func(onReply func(error)) error {
		return z.mutate(ctx, insertInstance, func(ctx context.Context, requestID string) (*computepb.Operation, error) {
			op, err := z.startInsert(ctx, vm, requestID)
			onReply(err)
			return op, err
		})
	}
	labelled := slices.ContainsFunc(vm.Disks, func(disk *computepb.AttachedDisk) bool { return len(disk.InitializeParams.Labels) > 0 })
	if disksNeedLabels || !labelled {
		return send(func(error) {})
	}
	if right := &z.diskLabels; !right.isDenied(ctx) {
		err := send(right.note)
		// The denial can also come in the operation.
		if right.note(err); !deniesDiskLabels(err) {
			return err
		}
	}
	for _, disk := range vm.Disks {
		disk.InitializeParams.Labels = nil
	}
	return send(func(error) {})
}

// disksNeedLabels reports a class that gives a disk an identity label of its own. No pass would add it later.
func (s *spec) disksNeedLabels() bool {
	for _, disk := range s.Disks {
		for key := range disk.Labels {
			if disk.Type != scratch && gcptags.Rules.ReservedKey(key) {
				return true
			}
		}
	}
	return false
}

func deniesDiskLabels(err error) bool {
	return judge(err) == denied && strings.Contains(err.Error(), setDiskLabels.Permission)
}

// diskLabelRight is what the launches with one credential know of its right to label disks.
type diskLabelRight struct {
	mu      sync.Mutex
	denied  bool
	expires time.Time
	// probe is closed, and then nil, at the first reply to an insert with disk labels.
	probe chan struct{}
}

// isDenied reports whether disk labels are known to be denied. While that is unknown, one launch tries them and the
// others wait for its reply, so that scaling up costs only one refused insert. If it returns false, the caller must
// call note.
func (r *diskLabelRight) isDenied(ctx context.Context) bool {
	r.mu.Lock()
	probe := r.probe
	if probe == nil && time.Now().After(r.expires) {
		r.denied, r.expires, r.probe = false, time.Now().Add(rightLifetime), make(chan struct{})
	}
	r.mu.Unlock()
	if probe != nil {
		select {
		case <-probe:
		case <-ctx.Done():
		case <-time.After(probePatience):
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.denied
}

// note takes the result of an insert with disk labels.
func (r *diskLabelRight) note(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.denied = r.denied || deniesDiskLabels(err)
	if r.probe != nil {
		close(r.probe)
		r.probe = nil
	}
}
