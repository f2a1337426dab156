package tags

import "cmp"

// Kind says which resources a tag is for, or what a resource is.
type Kind string

// The kinds. A tag of the kind VM is for the VM and its own disks and NICs.
const (
	VM       Kind = ""
	Instance Kind = "instance"
	Disk     Kind = "disk"
	NIC      Kind = "nic"
	Volume   Kind = "volume"
	// Network is a VM's set of network tags.
	Network Kind = "network"
)

// Kinds are the kinds that a tag with a value can have.
var Kinds = []Kind{VM, Instance, Disk, NIC, Volume}

// String returns the word that users write.
func (k Kind) String() string {
	return cmp.Or(string(k), "vm")
}

// DomainPrefix returns the prefix of the labels and annotations that ask for a tag of this kind.
func (k Kind) DomainPrefix() string {
	return k.String() + ".tag.provider.gardener.cloud/"
}

// PathPrefix returns another prefix with the same meaning. It is not legal in a Kubernetes key, so it works on
// MachineDeployments and Machines but not on Shoots.
func (k Kind) PathPrefix() string {
	return "provider.gardener.cloud/tag/" + k.String() + "/"
}

// MapAnnotation returns the annotation that holds tags of this kind as a JSON or YAML map. Network has none.
func (k Kind) MapAnnotation() string {
	return "provider.gardener.cloud/" + k.String() + "-tags"
}

// Reaches reports whether a tag of this kind is for a kind of resource.
func (k Kind) Reaches(resource Kind) bool {
	return k == VM || k == resource
}

// MachineKinds returns the kinds of a machine's resources that carry tags on this cloud.
func (r *Rules) MachineKinds() []Kind {
	if r.NoNICTags {
		return []Kind{Instance, Disk}
	}
	return []Kind{Instance, Disk, NIC}
}
