package sim

import (
	"slices"
	"time"
)

// SettingWrite is the kind of the calls that change anything but tags on an existing resource.
const SettingWrite CallKind = "setting write"

// SettingsCloud is a simulator as the tests of settings see it on every cloud.
//
// An entry is a member of the set that the cloud's VMs share with other writers: a security group of the first
// interface, a user-assigned identity, or a metadata key. Tests give entries short names of lower-case letters and
// digits, which the simulator turns into its IDs and back.
type SettingsCloud interface {
	Cloud
	// SettingsSpec is Spec for a VM on which every setting of the cloud fits, and that has these entries beside any that
	// it needs. Azure takes one entry at most. None of the fields of TwoValues is as either value makes it.
	SettingsSpec(cluster string, entries ...string) []byte
	// TwoValues gives each setting that can be changed back and forth two values, which fit in any combination.
	TwoValues() map[string][2]string
	// Setting returns what a machine really has, in a setting's spelling, or "". A change counts once it is done.
	Setting(machine, name string) string
	// Entries returns the names of a machine's entries, sorted.
	Entries(machine string) []string
	// PutSetting and PutEntry are another writer. They take effect at once, and start no cool-down.
	PutSetting(machine, name, value string)
	PutEntry(machine, name string, present bool)
}

// SettingChange is one request that the cloud has accepted.
type SettingChange struct {
	Machine, Action, Resource string
	// Values lists what it asked for, in a stable order and without user data.
	Values string
	// Empty says that all of it was so already, or was about to be.
	Empty bool
	At    time.Time
}

// SettingTimes are how long things take. With the zero value a change is done at once, and can be followed by another.
type SettingTimes struct {
	// Lag is how long reads that can be stale go on showing the state before a change.
	Lag time.Duration
	// Busy is how long a disk's change is under way after it has begun to show.
	Busy time.Duration
	// CoolDowns turns on the cloud's documented limits on how often a disk may change.
	CoolDowns bool
}

type settingsState struct {
	now         func() time.Time
	times       SettingTimes
	refused     map[[2]string]bool
	changes     []SettingChange
	disruptions []string
}

// SetClock replaces the time by which changes of settings proceed.
func (w *World) SetClock(now func() time.Time) {
	w.Do(func(s *State) { s.settings.now = now })
}

// Now returns that time.
func (s *State) Now() time.Time {
	if s.settings.now == nil {
		return time.Now()
	}
	return s.settings.now()
}

// SetSettingTimes applies to the changes that follow.
func (w *World) SetSettingTimes(times SettingTimes) {
	w.Do(func(s *State) { s.settings.times = times })
}

// SettingTimes returns what SetSettingTimes was given.
func (s *State) SettingTimes() SettingTimes {
	return s.settings.times
}

// RefuseSetting makes the cloud refuse one value of a setting as invalid, at launch and in place, until stop is called.
func (w *World) RefuseSetting(name, value string) (stop func()) {
	set := func(refused bool) {
		w.Do(func(s *State) {
			if s.settings.refused == nil {
				s.settings.refused = map[[2]string]bool{}
			}
			s.settings.refused[[2]string{name, value}] = refused
		})
	}
	set(true)
	return func() { set(false) }
}

// RefusesSetting reports whether RefuseSetting is in force for a value.
func (s *State) RefusesSetting(name, value string) bool {
	return s.settings.refused[[2]string{name, value}]
}

// NoteSettingChange records an accepted request.
func (s *State) NoteSettingChange(change SettingChange) {
	change.At = s.Now()
	s.settings.changes = append(s.settings.changes, change)
}

// SettingChanges returns the accepted requests, oldest first.
func (w *World) SettingChanges() (changes []SettingChange) {
	w.Do(func(s *State) { changes = slices.Clone(s.settings.changes) })
	return changes
}

// Disrupt records that a request has stopped or rebooted a VM, or detached something from it.
func (s *State) Disrupt(machine, what string) {
	s.settings.disruptions = append(s.settings.disruptions, machine+": "+what)
}

// Disruptions returns what Disrupt has recorded. Every test of settings asserts that it is empty.
func (w *World) Disruptions() (disruptions []string) {
	w.Do(func(s *State) { disruptions = slices.Clone(s.settings.disruptions) })
	return disruptions
}
