package driver

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// SettingsProvider is a Provider that can change more than tags on a running VM.
//
// Its CreateMachine is given the effective spec. If the cloud refuses that for what may be a setting, the error has
// SettingRefusal, and the call is repeated with fewer settings. That must not leave two VMs either.
type SettingsProvider interface {
	// EffectiveSpec lays settings over a providerSpec, without calling the cloud. The values are valid by package
	// settings. The error is that of a spec which does not decode.
	EffectiveSpec(providerSpec []byte, values map[string]string) (*settings.Spec, error)
	// SettingsAccount is like Account, and shares its rate limits.
	SettingsAccount(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (SettingsAccount, error)
}

// SettingsAccount reads and changes fields of VMs in one place of a cloud account, during one pass. Like an Account it
// makes no decisions, is called concurrently, and has the same kinds of error. It never stops, restarts or replaces a
// VM, and never detaches anything from one.
type SettingsAccount interface {
	// Place is as in Account.
	Place() string
	// ReadSettings returns one reading per subject. It makes at most two listings, and none that no wanted field needs.
	// Only Unsettled subjects, and those that differ, may cost more.
	ReadSettings(context.Context, []SettingsSubject) []SettingsReading
	// ChangeSettings makes one request, and never repeats one whose outcome is unknown. It leaves every other field as it
	// is, and every other entry of a shared set. done says that the cloud has finished the change. Otherwise later
	// reads show when it has.
	//
	// A Refusal has InvalidSetting for a value that the cloud does not take, and NeedsReplacement for one that it takes
	// only for a stopped or new VM. CoolDown says that the resource has been changed too recently.
	ChangeSettings(context.Context, SettingsChange) (done bool, err error)
}

// SettingsSubject is a machine whose fields are to be read. Its Class has the effective spec.
type SettingsSubject struct {
	Subject
	// Wants holds some of the effective spec's fields, and the shared entries that should be gone. It is only read.
	Wants []settings.Want
	// Unsettled says that a change may be under way, so it is worth a further listing to find out.
	Unsettled bool
}

// SettingsReading is what the cloud showed of one machine.
type SettingsReading struct {
	// Err says that the VM could not be read, as in an Observation.
	Err error
	// Haves has one entry for each of the subject's Wants, in their order.
	Haves []settings.Have
}

// SettingsChange is one request, for a machine that the same SettingsAccount has read.
type SettingsChange struct {
	Subject
	settings.Call
	// Writes holds the managed fields that have this Call. At least one of them differs.
	Writes []settings.Write
}

// CoolDown returns the error for a change that the cloud does not allow yet, because of an earlier one to the same resource.
// Nothing was written. The request is not sent again for retryAfter, which may be a guess.
func CoolDown(retryAfter time.Duration, why string) *Error {
	return &Error{Code: codes.Unavailable, Reason: Waiting, Message: why, RetryAfter: retryAfter}
}

// FieldInspection is how a machine differs from its effective spec.
type FieldInspection struct {
	Differences []FieldDifference
	// Complete says that every field was read. Otherwise the result's message says why not.
	Complete bool
}

// FieldDifference is one field that is not as wanted.
type FieldDifference struct {
	// Setting names the setting that asks for the field. It is empty if the class does.
	Field, Setting string
	// Resource is empty unless the field changes InPlace.
	Resource string
	// Wanted and Actual are nil for none, and do not show a value that may be secret.
	Wanted, Actual *string
	// InPlace says that a running VM can take the value. Otherwise Why may say why not.
	InPlace, UnderWay bool
	Why               string
}

type withheldKey struct{}

// Withhold attaches to a CreateMachine the settings that have not passed their trial, each with the value to launch with
// instead, or "" for the class's.
func Withhold(ctx context.Context, instead map[string]string) context.Context {
	return context.WithValue(ctx, withheldKey{}, instead)
}

// WithheldIn returns what Withhold has attached, or nil.
func WithheldIn(ctx context.Context) map[string]string {
	instead, _ := ctx.Value(withheldKey{}).(map[string]string)
	return instead
}
