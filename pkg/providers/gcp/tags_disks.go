package gcp

import (
	"slices"
	"strconv"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// defaultDevice, with a number, is the device name of a disk that was made with its VM or attached without one.
const defaultDevice = "persistent-disk-"

// ownDisks returns a VM's own persistent disks without their tags, and counts the other ones. classDisks holds the
// labels of each class disk that is no local SSD, and known is as in driver.Subject.
//
// Neither autoDelete nor a label tells a VM's disk from a volume: a class may clear one, and CSI sets the other.
func ownDisks(vm *computepb.Instance, classDisks []map[string]string, known []string) (own []driver.Resource, foreign int) {
	for _, attached := range vm.Disks {
		if attached.GetType() == scratch {
			continue
		}
		scope, name, _ := strings.Cut(attached.GetSource(), "/disks/")
		position := classPosition(vm, attached, name)
		inClass := 0 <= position && position < len(classDisks)

		_, hasDefaultDevice := numberAfter(defaultDevice, attached.GetDeviceName())
		_, numbered := numberAfter(vm.GetName()+"-", name)
		// Google does not document how it names data disks, so any suffix will do where the class lists a disk.
		madeWithVM := hasDefaultDevice && (name == vm.GetName() || numbered || inClass && strings.HasPrefix(name, vm.GetName()+"-"))
		// The CSI driver attaches a volume under the disk's name.
		stillOurs := slices.Contains(known, name) && attached.GetDeviceName() != name
		if !madeWithVM && !stillOurs || strings.Contains(scope, "/regions/") || !resourceName.MatchString(name) {
			foreign++
			continue
		}
		disk := driver.Resource{Kind: driver.Disk, Name: strings.Clone(name), Atomic: true}
		if inClass {
			disk.Own = classDisks[position]
		}
		own = append(own, disk)
	}
	return own, foreign
}

// classPosition says which of its class's persistent disks a disk was made from, or is negative. It goes by numbers
// that were given at launch, which stay when other disks are attached or detached.
func classPosition(vm *computepb.Instance, attached *computepb.AttachedDisk, name string) int {
	if name == vm.GetName() {
		return 0
	}
	// Google attaches local SSDs ahead of data disks, wherever the class has them, and they use up numbers.
	ssds := 0
	for _, other := range vm.Disks {
		if other.GetType() == scratch && other.GetIndex() < attached.GetIndex() {
			ssds++
		}
	}
	// The name outlasts a new attachment, but whether its number counts local SSDs is unknown.
	if n, ok := numberAfter(vm.GetName()+"-", name); ok && ssds == 0 {
		return n
	}
	if n, ok := numberAfter(defaultDevice, attached.GetDeviceName()); ok && n > ssds {
		return n - ssds
	}
	return -1
}

func numberAfter(prefix, text string) (int, bool) {
	digits, found := strings.CutPrefix(text, prefix)
	// A VM has at most 128 disks, so a larger number, such as a date, is someone's choice of name.
	n, err := strconv.ParseUint(digits, 10, 7)
	return int(n), found && err == nil
}
