package main

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/mcm-driver/mcm-driver/extension/pkg/sidecar"
	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// shown are the keys that the story is about. The others are Gardener's own.
var shown = []string{"cost-center", "team", "env", "tier"}

// show waits for both Shoots to reach the expected state, and prints what the cloud then has.
func (s *story) show(ctx context.Context) error {
	table := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	for _, shoot := range []shoot{s.harbor, s.meadow} {
		if err := stack.Wait(ctx, func() error { return shoot.Reports(ctx, shoot.reason, shoot.tags) }); err != nil {
			return fmt.Errorf("%w\n%s", err, shoot.Pods.Report())
		}
		deployment, err := shoot.Deployment(ctx)
		if err != nil {
			return err
		}
		vms, err := shoot.VMs(ctx)
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "   %s runs %s, and its pool's hash is %s\n", shoot.Object.Name, path.Base(sidecar.Container(deployment).Image), vms[0].PoolHash())
		for _, vm := range vms {
			var pairs []string
			for _, key := range shown {
				if value, ok := vm.Resources[0].Tags[key]; ok {
					pairs = append(pairs, key+"="+value)
				}
			}
			fmt.Fprintf(table, "     %s\t%s: %s\t%s\n", path.Base(vm.Resources[0].ID), condition.Type, cmp.Or(vm.Reason, "absent"), cmp.Or(strings.Join(pairs, " "), "no tags"))
		}
	}
	return table.Flush()
}

// compare describes what became of harbor's VMs.
func (s *story) compare(before, after []landscape.VM) string {
	var launched, deleted, tagChanges int
	for _, vm := range before {
		if len(s.landscape.Clouds[s.cloud].World().Resources(vm.Machine.Name)) == 0 {
			deleted++
		}
	}
	for _, vm := range after {
		if !slices.ContainsFunc(before, func(old landscape.VM) bool { return old.Resources[0].ID == vm.Resources[0].ID }) {
			launched++
			tagChanges += vm.Resources[0].Version
		}
	}
	hash := "kept its"
	if before[0].PoolHash() != after[0].PoolHash() {
		hash = "has a new"
	}
	text := fmt.Sprintf("harbor %s pool hash. VMs launched: %d. VMs deleted: %d.", hash, launched, deleted)
	if launched > 0 {
		text += fmt.Sprintf(" Tag changes on the new VMs since their launch: %d.", tagChanges)
	}
	return text
}
