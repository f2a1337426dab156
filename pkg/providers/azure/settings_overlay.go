package azure

import (
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// EffectiveSpec lays settings over a providerSpec.
func (*Provider) EffectiveSpec(providerSpec []byte, values map[string]string) (*settings.Spec, error) {
	return settingsTable.EffectiveSpec(providerSpec, values)
}

func overlay(s *spec, values map[string]string) (setBy map[settings.Field]string, unfit map[string]string) {
	setBy, unfit = map[settings.Field]string{}, map[string]string{}
	p := &s.Properties
	if text, ok := values[settings.BootDiagnostics]; ok {
		p.DiagnosticsProfile = &diagnosticsProfile{Enabled: text == "true", StorageURI: value(p.DiagnosticsProfile).StorageURI}
		setBy[settings.Field{Path: diagnosticsPath}] = settings.BootDiagnostics
	}
	if group, ok := values[settings.CapacityReservationGroup]; ok {
		if set, _ := p.sets(); blank(set) {
			p.CapacityReservation.GroupID = group
			setBy[settings.Field{Path: reservationPath}] = settings.CapacityReservationGroup
		} else {
			unfit[settings.CapacityReservationGroup] = "Azure reserves no capacity for VMs in an availability set; use a pool with zones"
		}
	}
	return setBy, unfit
}

// diagnosticsStorage returns the account that takes boot diagnostics. It is empty if they are off, or in managed storage.
func (s *spec) diagnosticsStorage() string {
	if d := value(s.Properties.DiagnosticsProfile); d.Enabled {
		return strings.TrimSpace(d.StorageURI)
	}
	return ""
}

// Azure documents no codes for these refusals, so they are known by the words in their codes and messages.
var (
	diagnosticsWords = regexp.MustCompile(`(?i)boot ?diagnostics|diagnosticsProfile|\bStorageAccount(Not|Location|Subscription|Type[A-Z]\w*:)`)
	reservationWords = regexp.MustCompile(`(?i)capacity ?reservation`)
	identityWords    = regexp.MustCompile(`(?i)identit(y|ies)`)
)

// names reports whether a failure's text, or a field that a refusing policy looked at, has one of these words.
func (f *failure) names(words ...*regexp.Regexp) bool {
	text := f.Error() + " " + strings.Join(f.policyFields, " ")
	return slices.ContainsFunc(words, func(w *regexp.Regexp) bool { return w.MatchString(text) })
}

// blamesSetting reports whether a field that a setting can give may have kept a VM from being created, and whether Azure
// has named it.
func (s *spec) blamesSetting(f *failure) (maybe, named bool) {
	var sent []*regexp.Regexp
	if s.Properties.DiagnosticsProfile != nil {
		sent = append(sent, diagnosticsWords)
	}
	if !blank(s.Properties.CapacityReservation.GroupID) {
		sent = append(sent, reservationWords)
	}
	switch {
	case len(sent) == 0, f.login, f.badTag():
		return false, false
	case f.names(sent...):
		return true, true
	}
	// After an accepted request each further try creates a VM, so only a named field is worth one.
	otherCause := f.unauthorized() || f.exhausted(vmAPI.kind) || !blank(strings.Join(f.policyFields, ""))
	return f.refused() && !otherCause, false
}
