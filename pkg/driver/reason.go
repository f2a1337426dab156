package driver

// Reason is the reason of the conditions VMTagsSynced and VMSettingsSynced.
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

	// These are for settings alone. Waiting is never shown: it is a Pending that the caller need not retry before its next
	// drift check, because it waits for a trial or a cool-down. Halted is the sidecar's own.
	Waiting          Reason = "Waiting"
	InvalidSetting   Reason = "InvalidSetting"
	NeedsReplacement Reason = "NeedsReplacement"
	Halted           Reason = "Halted"

	// NotOurs and VolumeNotFound are for persistent volumes alone.
	NotOurs        Reason = "NotOurs"
	VolumeNotFound Reason = "VolumeNotFound"
)

// Troubles lists a machine's reasons other than Synced. When several apply, the first becomes the condition's reason.
var Troubles = []Reason{
	VMNotFound, IdentityChanged, PolicyInvalid, PermissionDenied, PolicyDenied, InvalidTag, TagRequired, TagLimitExceeded, CloudError, Contended, Paused, Pending,
}

// SettingsTroubles lists the reasons of VMSettingsSynced other than Synced. What is still under way comes before what only
// a replacement mends.
var SettingsTroubles = []Reason{
	VMNotFound, PolicyInvalid, Halted, PermissionDenied, PolicyDenied, InvalidSetting, CloudError, Paused, Pending, Waiting, NeedsReplacement,
}

// VolumeTroubles lists a persistent volume's reasons other than Synced.
var VolumeTroubles = []Reason{
	NotOurs, VolumeNotFound, PolicyInvalid, PermissionDenied, PolicyDenied, InvalidTag, TagLimitExceeded, CloudError, Contended, Paused, Pending,
}
