package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

const (
	volumesOffSection    = "With volumes off"
	volumeTagSection     = "The first tag on all volumes"
	volumeSweepSection   = "A restart, which sweeps all volumes"
	volumeOwnSection     = "A value that differs from volume to volume"
	volumeRefusedSection = "A key that the cloud refuses, with another value for each volume"
	volumeChangeSection  = "While a new value is being written to all volumes"

	// machinesBesideVolumes is few, so that the figures are the volumes'.
	machinesBesideVolumes = 3
)

var volumeTable = &table{"Persistent volumes", []string{volumesOffSection, volumeTagSection, volumeSweepSection, volumeOwnSection, volumeRefusedSection, volumeChangeSection}}

// volumeTrial is a Shoot with a small pool and many volumes.
type volumeTrial struct {
	*trial
	// out is the volumes' column. The trial's own only holds the size of the pool.
	out     *column
	volumes []*stack.Volume
	// readsOff and rssOff are the figures of a restart with volumes off, which the others are compared with.
	readsOff int
	rssOff   float64
}

func measureVolumes(ctx context.Context, binaries stack.Binaries, c *column) error {
	if !selected("volumes") {
		return nil
	}
	t := &volumeTrial{trial: &trial{column: newColumn(c.cloud, machinesBesideVolumes, underMCM)}, out: c}
	return withTrial(ctx, binaries, t.trial, func() error {
		t.pools = []*stack.Pool{t.shoot.Pool("web")}
		if err := t.create(ctx, launching, machinesBesideVolumes); err != nil {
			return err
		}
		for _, s := range []step{
			{"creating the volumes", t.createVolumes},
			{"volumes off", t.withVolumesOff},
			{"the first tag on the volumes", t.firstTag},
			{"a sweep of the volumes", t.sweepVolumes},
			{"a value for each volume", t.tagWithClaimNames},
			{"a refused key", t.tagWithRefusedKey},
			// This comes last, because it leaves its change unfinished.
			{"edits during a change of all volumes", t.editDuringChange},
		} {
			if err := c.do(ctx, s.name, s.run); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *volumeTrial) createVolumes(ctx context.Context) error {
	var creates errgroup.Group
	creates.SetLimit(16)
	t.volumes = make([]*stack.Volume, t.out.machines)
	for i := range t.volumes {
		creates.Go(func() (err error) {
			t.volumes[i], err = t.shoot.CreateVolume(ctx, t.shoot.Account.(sim.Cloud), fmt.Sprint("data-", i), nil)
			return err
		})
	}
	return creates.Wait()
}

func (t *volumeTrial) withVolumesOff(ctx context.Context) (err error) {
	if err := t.shoot.SetPolicy(ctx, "{}"); err != nil {
		return err
	}
	if err := t.use(ctx, t.timed()); err != nil {
		return err
	}
	t.readsOff = t.world.Counts().Of(sim.Read)
	tagged, _, err := t.edit(ctx, firstTag)
	if err != nil {
		return err
	}
	t.out.set(volumesOffSection, "A pool's edit reaches its machines", seconds(tagged))
	t.rssOff, err = statusMiB(t.sidecar, peakRSS)
	t.out.set(volumesOffSection, "Sidecar peak RSS", mib(t.rssOff))
	return err
}

func (t *volumeTrial) enforce(ctx context.Context, value string) error {
	return t.enforceAll(ctx, map[string]string{"cost": value})
}

func (t *volumeTrial) enforceAll(ctx context.Context, enforced map[string]string) error {
	return t.shoot.SetPolicy(ctx, tags.PolicySpec{Enforced: tags.KindTags{Volume: enforced}, ClaimKeys: []string{"app"}}.Marshal())
}

// awaitVolumes reads the cloud itself, so that no figure rests on the driver's word.
func (t *volumeTrial) awaitVolumes(ctx context.Context, want tag, volumes ...*stack.Volume) error {
	for _, v := range volumes {
		if err := stack.Wait(ctx, func() (err error) {
			t.world.Do(func(s *sim.State) {
				if s.Get(v.ID).Tags[want.key] != want.value {
					err = fmt.Errorf("%v has not reached %s", want, v.Name)
				}
			})
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// awaitAll waits until all volumes have a reason, and their statuses have been written.
func (t *volumeTrial) awaitAll(ctx context.Context, reason driver.Reason) error {
	return stack.Wait(ctx, func() error {
		if err := t.settle(ctx, lull); err != nil {
			return err
		}
		got, err := t.sidecar.Metric(fmt.Sprintf(`mcm_tag_sync_volumes{reason=%q}`, reason))
		if err == nil && int(got) != len(t.volumes) {
			return fmt.Errorf("only %g volumes are %s", got, reason)
		}
		return err
	})
}

func (t *volumeTrial) firstTag(ctx context.Context) error {
	if err := t.use(ctx, counting); err != nil {
		return err
	}
	defer t.profileHeap(ctx, "volumes")()
	t.resetCounts()
	start := time.Now()
	if err := t.enforce(ctx, "4711"); err != nil {
		return err
	}
	if err := t.awaitVolumes(ctx, tag{"cost", "4711"}, t.volumes...); err != nil {
		return err
	}
	t.out.set(volumeTagSection, "It reaches all volumes", seconds(time.Since(start)))
	if err := t.awaitAll(ctx, driver.Synced); err != nil {
		return err
	}
	t.out.setCalls(volumeTagSection, t.world.Counts())
	t.out.set(volumeTagSection, "Our Kubernetes writes per volume", strconv.FormatFloat(float64(t.ourWrites())/float64(len(t.volumes)), 'f', 2, 64))
	return t.setExtraRSS(volumeTagSection)
}

// tagWithClaimNames is the costliest change: no two volumes can share a plan or a write.
func (t *volumeTrial) tagWithClaimNames(ctx context.Context) error {
	if err := t.use(ctx, counting); err != nil {
		return err
	}
	t.resetCounts()
	if err := t.enforce(ctx, "${claim}"); err != nil {
		return err
	}
	for _, volume := range t.volumes {
		if err := t.awaitVolumes(ctx, tag{"cost", volume.Claim}, volume); err != nil {
			return err
		}
	}
	if err := t.awaitAll(ctx, driver.Synced); err != nil {
		return err
	}
	t.out.setCalls(volumeOwnSection, t.world.Counts())
	return t.setExtraRSS(volumeOwnSection)
}

// tagWithRefusedKey is the costliest refusal: no two volumes ask for the same value.
func (t *volumeTrial) tagWithRefusedKey(ctx context.Context) error {
	const refused = "owner"
	// A new process has a peak RSS of its own.
	if err := t.start(counting); err != nil {
		return err
	}
	if err := errors.Join(t.awaitStartUp(ctx), t.awaitAll(ctx, driver.Synced)); err != nil {
		return err
	}
	t.world.Refuse(refused, sim.Policy)
	t.resetCounts()
	if err := t.enforceAll(ctx, map[string]string{"cost": "${claim}", refused: "${claim}"}); err != nil {
		return err
	}
	if err := t.awaitAll(ctx, driver.PolicyDenied); err != nil {
		return err
	}
	t.out.setCalls(volumeRefusedSection, t.world.Counts())
	if err := t.setExtraRSS(volumeRefusedSection); err != nil {
		return err
	}

	// The next step starts from volumes that are Synced.
	t.world.Refuse(refused, sim.Accepted)
	if err := t.enforce(ctx, "${claim}"); err != nil {
		return err
	}
	if err := t.awaitAll(ctx, driver.Synced); err != nil {
		return err
	}
	return t.use(ctx, t.timed())
}

func (t *volumeTrial) setExtraRSS(section string) error {
	peak, err := statusMiB(t.sidecar, peakRSS)
	t.out.set(section, "Peak RSS above that with volumes off", mib(peak-t.rssOff))
	return err
}

func (t *volumeTrial) sweepVolumes(ctx context.Context) error {
	t.resetCounts()
	if err := t.start(t.timed()); err != nil {
		return err
	}
	if err := errors.Join(t.awaitStartUp(ctx), t.awaitAll(ctx, driver.Synced)); err != nil {
		return err
	}
	calls := t.world.Counts()
	t.out.set(volumeSweepSection, "Cloud reads above those with volumes off", count(calls.Of(sim.Read)-t.readsOff))
	t.out.set(volumeSweepSection, "Cloud writes, and Kubernetes writes of ours", count(calls.Of(sim.TagWrite)+t.ourWrites()))
	return t.setExtraRSS(volumeSweepSection)
}

// editDuringChange waits until the volumes have drawn on the quotas, and then times a pool's edit and a claim's.
func (t *volumeTrial) editDuringChange(ctx context.Context) error {
	t.world.ScaleQuotas(t.settings.quotaFactor)
	t.resetCounts()
	if err := t.enforce(ctx, "4712"); err != nil {
		return err
	}
	if err := stack.Wait(ctx, func() error {
		// EC2 takes a thousand volumes in one write.
		if writes := t.world.Counts().Of(sim.TagWrite); writes == 0 || t.cloud != "aws" && writes < min(len(t.volumes)/2, 500) {
			return errors.New("few volumes have been written")
		}
		return nil
	}); err != nil {
		return err
	}
	start := time.Now()
	c, err := t.ask(ctx, tag{firstTag.key, "green"})
	if err != nil {
		return err
	}
	if err := t.awaitTags(ctx, c, t.pools...); err != nil {
		return err
	}
	t.out.set(volumeChangeSection, "A pool's edit reaches its machines", seconds(time.Since(start)))

	start, last := time.Now(), t.volumes[len(t.volumes)-1]
	if err := last.EditClaim(ctx, func(annotations map[string]string) { annotations[tags.Volume.DomainPrefix()+"app"] = "shop" }); err != nil {
		return err
	}
	if err := t.awaitVolumes(ctx, tag{"app", "shop"}, last); err != nil {
		return err
	}
	t.out.set(volumeChangeSection, "A claim's edit reaches its volume", seconds(time.Since(start)))
	return nil
}
