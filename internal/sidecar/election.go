package sidecar

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/lease"
)

// releaseTimeout bounds the wait for the lease to be released. If the API server is unreachable, the process must still
// end within the five seconds that Gardener gives the pod.
const releaseTimeout = 3 * time.Second

// whileLeading calls run once this process holds the lease. Losing the lease is an error, because ending the process is
// the only way to stop MCM's calls to the cloud.
func (s *sidecar) whileLeading(parent context.Context, run func(context.Context) error) error {
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("name this process for the election: %w", err)
	}
	name, settings := lease.Sidecar, s.MCM.LeaderElection
	if s.TagsOnly {
		name = lease.TagsOnly
	}
	client := s.clients.control("leader-election")
	// The identity stays the same across restarts, so a restarted container does not wait for its own lease to expire.
	lock, err := resourcelock.New(settings.ResourceLock, s.MCM.Namespace, name, client.CoreV1(), client.CoordinationV1(),
		resourcelock.ResourceLockConfig{Identity: fmt.Sprintf("%s%s_%d", lease.HolderPrefix, host, s.MCM.Port)})
	if err != nil {
		return fmt.Errorf("create the lease lock: %w", err)
	}

	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	errLost := errors.New("lost the lease " + name)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:            lock,
		LeaseDuration:   settings.LeaseDuration.Duration,
		RenewDeadline:   settings.RenewDeadline.Duration,
		RetryPeriod:     settings.RetryPeriod.Duration,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) {
				err := run(leading)
				if err == nil {
					err = errLost
				}
				stop(err)
			},
			OnStoppedLeading: func() { stop(errLost) },
		},
	})
	if err != nil {
		return fmt.Errorf("set up leader election: %w", err)
	}
	released := make(chan struct{})
	go func() {
		defer close(released)
		elector.Run(ctx)
	}()

	<-ctx.Done()
	select {
	case <-released:
	case <-time.After(releaseTimeout):
		klog.InfoS("The lease was not released in time, so the next leader waits for it to expire", "lease", name)
	}
	if parent.Err() == nil {
		return context.Cause(ctx)
	}
	return nil
}
