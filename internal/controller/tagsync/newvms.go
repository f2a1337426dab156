package tagsync

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
)

// A VM can die just after its launch, and MCM would wait for its Node until the creation timeout without saying why.
const (
	// recheckPeriod is how often a VM is read until its Node joins.
	recheckPeriod = 30 * time.Second
	// recheckWithoutNode is for how long a new VM is rechecked when no Node is expected, as without a target cluster.
	recheckWithoutNode = 5 * time.Minute
)

// recheckNewVMs reads new VMs again at intervals. All machines use the same timer, so that they share their reads.
func (c *Controller) recheckNewVMs(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(recheckPeriod):
		}
		c.mu.Lock()
		now := time.Now()
		for s := range c.engine.Subjects() {
			if !s.Stage.InPass() && c.isNew(s.Input.machine, now) {
				c.engine.Recheck(s)
			}
		}
		c.mu.Unlock()
	}
}

// isNew reports whether a Machine's Node has yet to join. If it never does, MCM fails the Machine after its creation
// timeout.
func (c *Controller) isNew(machine *v1alpha1.Machine, now time.Time) bool {
	status := machine.Status.CurrentStatus
	switch status.Phase {
	case "", v1alpha1.MachineCrashLoopBackOff, v1alpha1.MachinePending:
		if c.nodes != nil {
			_, joined := c.nodeOf(machine)
			return !joined
		}
	case v1alpha1.MachineAvailable:
	default:
		return false
	}
	// The phase dates from the launch, which can come long after the Machine's creation.
	return min(now.Sub(machine.CreationTimestamp.Time), now.Sub(status.LastUpdateTime.Time)) < recheckWithoutNode
}
