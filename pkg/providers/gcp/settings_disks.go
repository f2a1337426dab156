package gcp

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/mcm-driver/mcm-driver/pkg/providers/fields"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// diskPrefix and its name make the Resource of a Call that changes a disk.
const diskPrefix = "disk "

// diskState is what was read of one of a machine's own disks.
type diskState struct {
	name       string
	autoDelete bool

	err                      error
	diskType, kmsKey         string
	sizeGB, iops, throughput int64
}

// noteDisks keeps a VM's own disks by their position in the class, and the interfaces of its local SSDs.
func (m *machineState) noteDisks(vm *computepb.Instance, class *tagClass, known []string) {
	own, _ := ownDisks(vm, class.disks, known)
	m.disks, m.ownDisks = map[int]*diskState{}, len(own)
	for _, attached := range vm.Disks {
		if attached.GetType() == scratch {
			m.ssds = append(m.ssds, attached.GetInterface())
		}
		for _, disk := range own {
			if strings.HasSuffix(attached.GetSource(), "/zones/"+m.zone+"/disks/"+disk.Name) {
				m.disks[classPosition(vm, attached, disk.Name)] = &diskState{name: disk.Name, autoDelete: attached.GetAutoDelete()}
			}
		}
	}
	delete(m.disks, -1)
}

func (d *diskState) note(disk *computepb.Disk, err error) {
	if d.err = err; err == nil {
		d.diskType, d.kmsKey = strings.Clone(path.Base(disk.GetType())), keyName(disk.GetDiskEncryptionKey().GetKmsKeyName())
		d.sizeGB, d.iops, d.throughput = disk.GetSizeGb(), disk.GetProvisionedIops(), disk.GetProvisionedThroughput()
	}
}

// persistentDisks returns the class's disks without its local SSDs. The first is the boot disk.
func (s *spec) persistentDisks() (disks []*diskSpec) {
	for i := range s.Disks {
		if s.Disks[i].Type != scratch {
			disks = append(disks, &s.Disks[i])
		}
	}
	return disks
}

// diskItem is the Item of the fields of the persistent disk at a position.
func diskItem(position int) string {
	if position == 0 {
		return "root"
	}
	return "data-" + strconv.Itoa(position)
}

func (s *spec) byDisk(valueOf func(diskSpec) string) map[string]string {
	values := map[string]string{}
	for position, disk := range s.persistentDisks() {
		if value := valueOf(*disk); value != "" {
			values[diskItem(position)] = value
		}
	}
	return values
}

// disk returns nil if the VM lacks the disk.
func (m *machineState) disk(item string) *diskState {
	for position, d := range m.disks {
		if diskItem(position) == item {
			return d
		}
	}
	return nil
}

// diskTypes lists the types of the persistent disks, and so shows their number and order too.
func (s *spec) diskTypes() string {
	return list(s.persistentDisks(), func(d *diskSpec) string { return d.Type }, "")
}

func (m *machineState) diskTypes(wanted string) (have settings.Have) {
	have.Value = list(slices.Sorted(maps.Keys(m.disks)), func(position int) string {
		have.Err = cmp.Or(have.Err, m.disks[position].err)
		return m.disks[position].diskType
	}, wanted)
	return have
}

func (d diskSpec) kmsKey() string {
	if d.Encryption == nil {
		return ""
	}
	return keyName(strings.TrimSpace(d.Encryption.KMSKeyName))
}

// keyName drops the host before a key's name, and the version that Google adds to it.
func keyName(link string) string {
	name, _, _ := strings.Cut(link[max(0, strings.Index(link, "projects/")):], "/cryptoKeyVersions/")
	return name
}

// row is the table's row for a measure. A value for a type that is known to lack the measure is not compared.
func (u *measure) row() row {
	return row{Path: u.path, Way: settings.InPlace, Note: "Hyperdisk only", Have: u.have, Want: func(s *spec) map[string]string {
		return s.byDisk(func(d diskSpec) string {
			if u.lackedBy(d.Type) {
				return ""
			}
			return fields.Number(*u.inSpec(&d))
		})
	}}
}

func (u *measure) have(m *machineState, want settings.Want) settings.Have {
	d := m.disk(want.Item)
	switch {
	case d == nil:
		return settings.Have{Cannot: "the VM has no such disk"}
	case d.err != nil:
		return settings.Have{Err: d.err}
	}
	have := settings.Have{Value: fields.Number(u.onDisk(d))}
	differs := have.Value != want.Value
	switch {
	case differs && !u.changesOn(d.diskType):
		have.Cannot = fmt.Sprintf("disk %s is %s, whose %s cannot be changed", d.name, d.diskType, u.word)
	// Data disks are known only by their position, which means nothing once the class's list of them has been edited.
	case differs && d != m.disks[0] && !m.hasDisksOfClass():
		have.Cannot = "the VM's data disks are not those that the class lists"
	default:
		have.Call = settings.Call{API: updateDiskAPI, Resource: diskPrefix + d.name}
	}
	return have
}

// hasDisksOfClass gives a disk that could not be read the benefit of the doubt, so that it holds up no other.
func (m *machineState) hasDisksOfClass() bool {
	listed := m.class.persistentDisks()
	for position, want := range listed {
		if d := m.disks[position]; d == nil || position > 0 && d.err == nil && d.diskType != cmp.Or(want.Type, d.diskType) {
			return false
		}
	}
	return m.ownDisks == len(listed)
}
