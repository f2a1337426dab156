package driver

// Reason is the reason of the VMTagsSynced condition.
type Reason string

// The reasons. All after Pending mean that the tags are not as requested.
const (
	// LedgerNeeded is never shown: it asks the caller to store the Ledger and call again.
	LedgerNeeded     Reason = "RecordNeeded"
	Synced           Reason = "Synced"
	Pending          Reason = "Pending"
	InvalidTag       Reason = "InvalidTag"
	TagLimitExceeded Reason = "TagLimitExceeded"
	PermissionDenied Reason = "PermissionDenied"
	PolicyDenied     Reason = "PolicyDenied"
	PolicyInvalid    Reason = "PolicyInvalid"
	TagRequired      Reason = "TagRequired"
	VMNotFound       Reason = "VMNotFound"
	IdentityChanged  Reason = "IdentityChanged"
	Contended        Reason = "Contended"
	Paused           Reason = "Paused"
	CloudError       Reason = "CloudError"

	// NotOurs and VolumeNotFound are for persistent volumes alone.
	NotOurs        Reason = "NotOurs"
	VolumeNotFound Reason = "VolumeNotFound"
)

// Troubles lists a machine's reasons other than Synced. When several apply, the first becomes the condition's reason.
var Troubles = []Reason{
	VMNotFound, IdentityChanged, PolicyInvalid, PermissionDenied, PolicyDenied, InvalidTag, TagRequired, TagLimitExceeded, CloudError, Contended, Paused, Pending,
}

// VolumeTroubles lists a persistent volume's reasons other than Synced.
var VolumeTroubles = []Reason{
	NotOurs, VolumeNotFound, PolicyInvalid, PermissionDenied, PolicyDenied, InvalidTag, TagLimitExceeded, CloudError, Contended, Paused, Pending,
}
