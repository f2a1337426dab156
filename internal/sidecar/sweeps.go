package sidecar

import (
	"context"
	"crypto/sha256"
	"sync"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"k8s.io/client-go/tools/cache"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// restPerMachine sets the time between two searches for orphans. A search takes longer the more machines there are, so
// a rest that grows with them keeps its share of the CPU and of the cloud's quota level.
const restPerMachine = 200 * time.Millisecond

// sweepingDriver makes MCM's search for orphans cheap. After each Machine's deletion, MCM makes a sweep: it calls
// ListMachines once for every class, although most classes list the same VMs.
//
// Only the first of those classes gets the list, and the others an empty one. No list is kept, so every VM that MCM
// takes for an orphan was seen in the cloud just now. A sweep that follows another closely is held up and not skipped:
// MCM then queues one more for all deletions in the meantime, and the last deletion still gets its search.
type sweepingDriver struct {
	mcm.Driver
	// scoper may be nil. Every class then gets a list.
	scoper   driver.ListScoper
	machines cache.Store
	// longestRest is MCM's period for sweeps.
	longestRest time.Duration
	stopping    <-chan struct{}

	mu      sync.Mutex
	current sweep
}

// sweep is one round of MCM over the classes.
type sweep struct {
	classes map[string]bool
	listed  map[listScope]bool
	// lastList is when the latest list ended.
	lastList time.Time
}

type listScope struct {
	provider, scope string
	credentials     [sha256.Size]byte
}

// ListMachines lists a class's VMs, unless this sweep has listed them for another class.
func (d *sweepingDriver) ListMachines(ctx context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// MCM does not say when a sweep starts, but no sweep names a class twice.
	if d.current.classes == nil || d.current.classes[req.MachineClass.Name] {
		if err := d.rest(); err != nil {
			return nil, err
		}
		d.current = sweep{classes: map[string]bool{}, listed: map[listScope]bool{}}
	}
	d.current.classes[req.MachineClass.Name] = true

	scope := listScope{provider: req.MachineClass.Provider, credentials: driver.Fingerprint(req.Secret.Data)}
	if d.scoper != nil {
		scope.scope = d.scoper.ListScope(ctx, req.MachineClass)
	}
	if scope.scope != "" && d.current.listed[scope] {
		return &mcm.ListMachinesResponse{}, nil
	}
	resp, err := d.Driver.ListMachines(ctx, req)
	d.current.listed[scope], d.current.lastList = true, time.Now()
	if err != nil {
		// MCM ends its sweep at the first error.
		d.current.classes = nil
	}
	return resp, err
}

// rest waits until the next sweep is due. It counts the Machines again each second, because a cluster that is being
// deleted needs its last sweep before MCM is taken away.
func (d *sweepingDriver) rest() error {
	for {
		left := min(d.longestRest, time.Duration(len(d.machines.ListKeys()))*restPerMachine) - time.Since(d.current.lastList)
		if left <= 0 {
			return nil
		}
		select {
		case <-d.stopping:
			return driver.Errorf(codes.Canceled, "the driver is stopping")
		case <-time.After(min(left, time.Second)):
		}
	}
}
