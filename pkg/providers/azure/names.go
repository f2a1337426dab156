package azure

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const (
	nicSuffix    = "-nic"
	osDiskSuffix = "-os-disk"
)

func (d dataDisk) suffix() string {
	if blank(d.Name) {
		return fmt.Sprintf("-%d-data-disk", d.Lun)
	}
	return fmt.Sprintf("-%s-%d-data-disk", d.Name, d.Lun)
}

// namedByClass reports whether a VM's data disk has a name that some class would give it.
func namedByClass(vm, disk string, lun int) bool {
	return hasPrefixFold(disk, vm+"-") && strings.HasSuffix(strings.ToLower(disk), fmt.Sprintf("-%d-data-disk", lun))
}

// providerID keeps the class's spelling of the location: MCM deletes a VM whose ID differs by one byte.
func (s *spec) providerID(vm string) string {
	return "azure:///" + s.Location + "/" + vm
}

var providerIDForm = regexp.MustCompile(`^azure:///([^/]+)/([^/]+)$`)

// vmName returns the name in a providerID. Without one of this form, the VM is named like its Machine.
func vmName(machine, providerID string) string {
	if match := providerIDForm.FindStringSubmatch(providerID); match != nil {
		return match[2]
	}
	return machine
}

// regionIn returns the region in a providerID, or nothing.
func regionIn(providerID string) string {
	if match := providerIDForm.FindStringSubmatch(providerID); match != nil {
		return region(match[1])
	}
	return ""
}

// region returns a location as Azure's replies spell it.
func region(location string) string {
	return strings.ToLower(strings.ReplaceAll(location, " ", ""))
}

// diskNames returns the disks that the class gives a VM.
func (s *spec) diskNames(vm string) []string {
	names := []string{vm + osDiskSuffix}
	for _, disk := range s.Properties.StorageProfile.DataDisks {
		names = append(names, vm+disk.suffix())
	}
	return names
}

var resourceTypes = map[driver.Kind]string{
	driver.Instance: "Microsoft.Compute/virtualMachines",
	driver.Disk:     "Microsoft.Compute/disks",
	driver.NIC:      "Microsoft.Network/networkInterfaces",
}
