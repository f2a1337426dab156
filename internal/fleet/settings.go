package fleet

import (
	"fmt"
	"unique"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// SettingsRequest returns the settings that a Machine's pool and the policy ask for.
func (r *Resolver) SettingsRequest(machine *v1alpha1.Machine) settings.Request {
	template := machine.Spec.NodeTemplateSpec
	return settings.Read(r.Class(machine.Spec.Class.Name).Account.provider, template.Labels, template.Annotations, r.Policy())
}

// SettingsInput is Input for a Machine's settings.
func (r *Resolver) SettingsInput(machine *v1alpha1.Machine) Input {
	class, policy := r.Class(machine.Spec.Class.Name), r.Policy()
	labels, annotations := settingsEntries(machine)
	return Input{
		Settings:   true,
		Class:      class,
		Policy:     policy,
		template:   unique.Make(fmt.Sprintf("%q%q", labels, annotations)),
		Digest:     settings.Digest(class.Account.provider, labels, annotations, class.settingsDigest, policy),
		ProviderID: machine.Spec.ProviderID,
		Paused:     annotations[tags.SyncAnnotation] != "" || machine.Annotations[tags.SyncAnnotation] != "",
	}
}

// settingsEntries is tagEntries for settings.
func settingsEntries(machine *v1alpha1.Machine) (labels, annotations map[string]string) {
	return entries(machine, func(key string) bool { return key == tags.SyncAnnotation || tags.IsAboutSettings(key) })
}

// LedgerAnnotation returns where the ledger for this Input is stored.
func (in Input) LedgerAnnotation() string {
	if in.Settings {
		return tags.SettingsLedgerAnnotation
	}
	return tags.LedgerAnnotation
}
