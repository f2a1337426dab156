package settings

import "strings"

// Spec is a class with settings laid over it: the effective spec. A launch uses it, and running VMs are compared with it.
type Spec struct {
	// Raw is the providerSpec to launch with.
	Raw []byte
	// Wants lists the fields that are set and can be compared, in a stable order.
	Wants []Want
	// Unfit says for each setting that this class cannot take why not, as in "the root disk is gp2, which has no
	// IOPS of its own; set root-disk-type to gp3". Such a setting is left out.
	Unfit map[string]string
}

// Way says how a difference in a field is mended.
type Way int

// The ways.
const (
	NeverCompared Way = iota
	InPlace
	ByReplacement
)

// Field is one value in a providerSpec. Its name is the same for all machines of a class, and is stored in their ledgers.
type Field struct {
	// Path names a row of the cloud's table, as in blockDevices[].ebs.iops.
	Path string
	// Item tells the fields of one row apart: a device name, a metadata key, or an interface's index and a group's ID.
	Item string
}

// String returns the field as messages show it.
func (f Field) String() string {
	if f.Item == "" {
		return f.Path
	}
	return strings.ReplaceAll(f.Path, "[]", "") + "[" + f.Item + "]"
}

// Want is what one field should be.
type Want struct {
	Field
	Value string
	// Setting names the setting that gave the value. It is empty for a value of the class.
	Setting string
	Way     Way
	// Shared marks an entry of a set that others write to as well, such as one security group. It is ours only through
	// the ledger, and is removed once nothing asks for it.
	Shared bool
	// Hidden keeps the value out of messages, logs and the ledger.
	Hidden bool
	// Remove says that a shared entry of ours should be gone. Value is then empty.
	Remove bool
}

// Present is the value of a shared entry that has none of its own.
const Present = "present"

// Have is what a read has shown of one field.
type Have struct {
	// Value equals the wanted one if it means the same or will do, as does a disk that is larger than asked for. It is
	// empty if the field is unset, and Absent says that a shared entry is not there at all.
	Value  string
	Absent bool
	// Call is the request that would change the field. It is set if Cannot is not, and the field changes in place.
	Call Call
	// SetsAll says that a change of this field also sets the other fields of its Call.
	SetsAll bool
	// Changing says that the cloud has accepted a change of the field and not finished it, whatever Value shows.
	Changing bool
	// Cannot says why this VM cannot take the wanted value while it runs, although others can.
	Cannot string
	// Err says why the field could not be read.
	Err error
}

// Call is one request to the cloud. All fields that have the same Call are changed together.
type Call struct {
	// API is the provider's name for the kind of request.
	API string
	// Resource is as users know it, as in "disk vol-0a1b".
	Resource string
}

// Write is one field in a request.
type Write struct {
	Want
	// Old is the value that the read showed. A shared entry that holds another by now must not be removed.
	Old string
	// Differs is false for a field that is in the request only because the request carries all that are managed.
	Differs bool
}
