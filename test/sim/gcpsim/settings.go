package gcpsim

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

var _ sim.SettingsCloud = (*Server)(nil)

// entryPrefix and an entry's name make a metadata key.
const entryPrefix = "entry-"

func entryValue(name string) string {
	return "value-of-" + name
}

// SettingsSpec is Spec with two Hyperdisk Balanced disks, and a metadata item for each entry.
func (s *Server) SettingsSpec(cluster string, entries ...string) []byte {
	spec := s.spec(cluster, nil)
	spec["machineType"] = "c3-standard-4"
	for _, d := range spec["disks"].([]object) {
		d["type"], d["provisionedIops"], d["provisionedThroughput"] = "hyperdisk-balanced", 3000, 150
	}
	for _, name := range entries {
		spec["metadata"] = append(spec["metadata"].([]object), object{"key": entryPrefix + name, "value": entryValue(name)})
	}
	return must(json.Marshal(spec))
}

// TwoValues has all four settings.
func (s *Server) TwoValues() map[string][2]string {
	return map[string][2]string{
		"root-disk-iops": {"4000", "6000"}, "root-disk-throughput": {"300", "400"},
		"data-disk-iops": {"5000", "7000"}, "data-disk-throughput": {"350", "450"},
	}
}

// diskOf returns the boot disk or the first data disk of a machine, by a setting's name, and which measure that names.
func (s *Server) diskOf(machine, setting string) (*disk, measure) {
	m := measure(slices.IndexFunc(measures[:], func(m measureNames) bool { return strings.HasSuffix(setting, "-disk-"+m.setting) }))
	if vm := s.instances.byName[machine]; vm != nil && m >= 0 {
		for _, a := range vm.attachments {
			if d := s.disks.byName[a.disk]; d != nil && d.Machine == machine && m.settingOf(d.boot) == setting {
				return d, m
			}
		}
	}
	return nil, m
}

// Setting returns what a disk is provisioned with. That is all that Compute Engine tells of it, so a change counts as
// soon as its operation is done, however long the disk stays busy.
func (s *Server) Setting(machine, name string) (value string) {
	s.world.Do(func(*sim.State) {
		if d, m := s.diskOf(machine, name); d != nil && d.performance.now[m] != 0 {
			value = strconv.FormatInt(d.performance.now[m], 10)
		}
	})
	return value
}

// PutSetting changes a disk as another writer would.
func (s *Server) PutSetting(machine, name, value string) {
	s.world.Do(func(*sim.State) {
		if d, m := s.diskOf(machine, name); d != nil {
			d.performance.now[m], d.performance.past = must(strconv.ParseInt(value, 10, 64)), nil
		}
	})
}

// Entries returns the names of the metadata items that SettingsSpec and PutEntry make.
func (s *Server) Entries(machine string) (names []string) {
	for key := range s.Metadata(machine) {
		if name, ok := strings.CutPrefix(key, entryPrefix); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// PutEntry adds or removes such an item as another writer would.
func (s *Server) PutEntry(machine, name string, present bool) {
	var value *string
	if present {
		value = new(entryValue(name))
	}
	s.PutMetadata(machine, entryPrefix+name, value)
}

// Metadata returns all items of a machine's VM.
func (s *Server) Metadata(machine string) (items map[string]string) {
	s.world.Do(func(*sim.State) {
		if vm := s.instances.byName[machine]; vm != nil {
			items = vm.metadata.now.byKey()
		}
	})
	return items
}

// PutMetadata sets any item as another writer would, or removes it if the value is nil.
func (s *Server) PutMetadata(machine, key string, value *string) {
	s.world.Do(func(*sim.State) {
		if vm := s.instances.byName[machine]; vm != nil {
			items := slices.DeleteFunc(slices.Clone(vm.metadata.now.Items), func(item metadataItem) bool { return item.Key == key })
			if value != nil {
				items = append(items, metadataItem{key, *value})
			}
			vm.metadata = lagging[metadata]{now: vm.metadata.now.next(items)}
		}
	})
}

// Scheduling returns the fields of a VM's scheduling, as a read shows them.
func (s *Server) Scheduling(machine string) (fields map[string]any) {
	s.world.Do(func(*sim.State) { fields = s.instances.byName[machine].scheduling.now.view() })
	return fields
}

// SetHostErrorTimeout sets a field of a VM's scheduling that no class has, as another writer would.
func (s *Server) SetHostErrorTimeout(machine string, seconds int) {
	s.world.Do(func(*sim.State) { s.instances.byName[machine].scheduling.now.HostErrorTimeoutSeconds = seconds })
}

// lagging is a value that lists go on showing as it was for the World's Lag. Gets are assumed never to be stale.
type lagging[T any] struct {
	now  T
	past []former[T]
}

type former[T any] struct {
	value      T
	shownUntil time.Time
}

func (l *lagging[T]) set(state *sim.State, value T) {
	l.past = slices.DeleteFunc(l.past, func(f former[T]) bool { return !f.shownUntil.After(state.Now()) })
	if lag := state.SettingTimes().Lag; lag > 0 {
		l.past = append(l.past, former[T]{l.now, state.Now().Add(lag)})
	}
	l.now = value
}

func (l *lagging[T]) shownTo(r *request) T {
	for _, f := range l.past {
		if isList := r.name == ""; isList && f.shownUntil.After(r.state.Now()) {
			return f.value
		}
	}
	return l.now
}
