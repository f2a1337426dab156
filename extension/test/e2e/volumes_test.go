package e2e

import (
	"fmt"
	"testing"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// This test is not parallel, because all Shoots here share their PersistentVolumes, and any opting out cleans them.
func TestAVolumeGetsTheOwnersTagsAndKeepsThemAfterOptingOut(t *testing.T) {
	e, cloud := newEnv(t), "aws"
	s := e.runningShoot(cloud, machines(1), optIn(landscape.Config(`"tags": {"volume": {"team": "blue"}}, "claimKeys": ["app"]`)))
	volume, err := s.CreateVolume(e.ctx, world.Clouds[cloud], "data", map[string]string{tags.Volume.DomainPrefix() + "app": "shop"})
	e.must(err)
	check := func(annotated bool) error {
		pv, err := volume.Get(e.ctx)
		e.must(err)
		if (pv.Annotations[tags.StatusAnnotation] != "") != annotated || (pv.Annotations[tags.LedgerAnnotation] != "") != annotated {
			return fmt.Errorf("the PersistentVolume has the annotations %v", pv.Annotations)
		}
		world.Clouds[cloud].World().Do(func(state *sim.State) {
			if got := state.Get(volume.ID).Tags; got["team"] != "blue" || got["app"] != "shop" {
				err = fmt.Errorf("the volume has the tags %v", got)
			}
		})
		return err
	}
	e.eventually(func() error { return check(true) })
	s.edit(optOut)
	e.must(check(false))
}
