package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const (
	tier = "vm.tag.provider.gardener.cloud/tier"
	typo = "vm.tags.provider.gardener.cloud/tier"
	// policy lacks only an override for each project.
	policy = "enforced:\n  vm:\n    cost-center: ${costCenter}\nvariables:\n  costCenter: unassigned\noverrides:\n"
)

type story struct {
	out            io.Writer
	landscape      *landscape.Landscape
	cloud          string
	harbor, meadow shoot
}

// shoot is a Shoot and the state that the story expects it to reach.
type shoot struct {
	*landscape.Shoot
	reason driver.Reason
	tags   map[string]string
}

func (s *story) tell(ctx context.Context) error {
	for i, step := range []struct {
		title string
		do    func(context.Context) error
	}{
		{"The operator installs the extension, with a policy that gives each Project its cost center", s.install},
		{"The project docks has the Shoot harbor, and farms has meadow. Both run the upstream sidecar", s.createShoots},
		{"harbor adds the extension shoot-mcm-driver, with its own tag team=blue", s.harborOptsIn},
		{"meadow adds the extension too", s.meadowOptsIn},
		{"harbor's worker gets the label env=prod and the annotation " + tier + "=gold", s.retag},
		{"harbor's worker gets a larger volume, for which Gardener rolls the pool", s.roll},
		{"harbor's owner mistypes an annotation: " + typo, s.mistype},
		{"harbor removes the extension. Its tags stay", s.optOut},
	} {
		fmt.Fprintf(s.out, "\n%d. %s.\n\n", i+1, step.title)
		if err := step.do(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *story) install(ctx context.Context) error {
	if err := s.landscape.NewProject(ctx, "farms", "0815"); err != nil {
		return err
	}
	var projects gardencorev1beta1.ProjectList
	if err := s.landscape.Client.List(ctx, &projects); err != nil {
		return err
	}
	text := policy
	for _, project := range projects.Items {
		text += fmt.Sprintf("  - match: {project: %s}\n    variables: {costCenter: %q}\n", project.Name, project.Annotations[landscape.CostObject])
	}
	s.say(text)
	return s.landscape.Install(ctx, landscape.Values{"policy": text})
}

func (s *story) createShoots(ctx context.Context) error {
	harbor, meadow := landscape.Manifest("harbor", s.cloud), landscape.Manifest("meadow", s.cloud)
	meadow.Namespace = "garden-farms"
	harbor.Spec.Provider.Workers[0].Minimum, meadow.Spec.Provider.Workers[0].Minimum = 2, 1
	var err error
	if s.harbor.Shoot, err = s.landscape.NewShoot(ctx, harbor); err != nil {
		return err
	}
	if s.meadow.Shoot, err = s.landscape.NewShoot(ctx, meadow); err != nil {
		return err
	}
	return landscape.Steps(ctx, s.harbor.Reconcile, s.meadow.Reconcile, s.show)
}

func (s *story) harborOptsIn(ctx context.Context) error {
	s.harbor.reason, s.harbor.tags = driver.Synced, map[string]string{"cost-center": "4711", "team": "blue"}
	if err := s.harbor.Edit(ctx, func(shoot *gardencorev1beta1.Shoot) {
		landscape.OptIn(shoot, landscape.Config(`"tags": {"vm": {"team": "blue"}}`))
	}); err != nil {
		return err
	}
	// A reconciliation changes nothing for a Shoot that has not opted in.
	return landscape.Steps(ctx, s.meadow.Reconcile, s.show)
}

func (s *story) meadowOptsIn(ctx context.Context) error {
	s.meadow.reason, s.meadow.tags = driver.Synced, map[string]string{"cost-center": "0815"}
	if err := s.meadow.Edit(ctx, func(shoot *gardencorev1beta1.Shoot) { landscape.OptIn(shoot, "") }); err != nil {
		return err
	}
	return s.show(ctx)
}

func (s *story) retag(ctx context.Context) error {
	s.harbor.tags["env"], s.harbor.tags["tier"] = "prod", "gold"
	return s.editWorker(ctx, func(worker *gardencorev1beta1.Worker) {
		worker.Labels, worker.Annotations = map[string]string{"env": "prod"}, map[string]string{tier: "gold"}
	})
}

func (s *story) roll(ctx context.Context) error {
	return s.editWorker(ctx, func(worker *gardencorev1beta1.Worker) { worker.Volume.VolumeSize = "80Gi" })
}

// editWorker edits harbor's worker, and tells what that did to its VMs.
func (s *story) editWorker(ctx context.Context, edit func(*gardencorev1beta1.Worker)) error {
	before, err := s.harbor.VMs(ctx)
	if err != nil {
		return err
	}
	if err := s.harbor.Edit(ctx, func(shoot *gardencorev1beta1.Shoot) { edit(&shoot.Spec.Provider.Workers[0]) }); err != nil {
		return err
	}
	if err := s.show(ctx); err != nil {
		return err
	}
	after, err := s.harbor.VMs(ctx)
	if err != nil {
		return err
	}
	s.say(s.compare(before, after))
	return nil
}

func (s *story) mistype(ctx context.Context) error {
	err := s.harbor.Edit(ctx, func(shoot *gardencorev1beta1.Shoot) { shoot.Spec.Provider.Workers[0].Annotations[typo] = "silver" })
	if !apierrors.IsForbidden(err) {
		return errors.Join(errors.New("the garden did not refuse the typo"), err)
	}
	s.say(err.Error())
	return nil
}

func (s *story) optOut(ctx context.Context) error {
	s.harbor.reason = ""
	if err := s.harbor.Edit(ctx, func(shoot *gardencorev1beta1.Shoot) { shoot.Spec.Extensions = nil }); err != nil {
		return err
	}
	return s.show(ctx)
}

func (s *story) say(text string) {
	for line := range strings.Lines(text) {
		fmt.Fprintln(s.out, "  ", strings.TrimSuffix(line, "\n"))
	}
}
