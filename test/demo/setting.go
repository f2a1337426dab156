package main

import (
	"context"
	"fmt"
	"time"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// trialPeriod is two minutes by default, which nobody would wait for here.
const trialPeriod = 3 * time.Second

// changeSetting is the story's last step. It shows the changes in the order in which the cloud received them.
func (s *story) changeSetting(ctx context.Context, step int) error {
	name, value := "root-disk-iops", "6000"
	if _, ok := s.cloud.TwoValues()[name]; !ok {
		name, value = "boot-diagnostics", "true"
	}
	fmt.Printf("\n%d. Add %s=%s. One machine tries it for %s, and then the others follow\n\n", step, tags.SettingPrefix+name, value, trialPeriod)
	before := map[string]string{}
	for _, machine := range s.pool.Members() {
		before[machine.Name] = s.cloud.Setting(machine.Name, name)
	}
	if err := s.pool.SetSetting(ctx, name, value); err != nil {
		return err
	}
	if err := s.pool.WaitForSettings(ctx, driver.Synced); err != nil {
		return err
	}
	states := map[string]string{}
	for _, machine := range s.pool.Members() {
		c := condition.OfType(condition.SettingsType, machine.Status.Conditions)
		states[machine.Name] = fmt.Sprintf("%s  %s=%s", machine.Status.CurrentStatus.Phase, c.Type, c.Status)
	}
	changes := s.world.SettingChanges()
	for _, c := range changes {
		fmt.Printf("   +%ds  %s  %s %s -> %s  %s\n",
			c.At.Sub(changes[0].At)/time.Second, c.Machine, name, before[c.Machine], s.cloud.Setting(c.Machine, name), states[c.Machine])
	}
	return nil
}
