package tags

import (
	"regexp"
	"slices"
	"strings"
)

// These are the keys of package settings. This package only has to know that they ask for no tag.
const (
	// SettingPrefix starts the annotations that lay one value over a class.
	SettingPrefix = "setting.provider.gardener.cloud/"
	// FollowClassAnnotation makes running VMs follow the fields of their class.
	FollowClassAnnotation = "provider.gardener.cloud/follow-class"
	// SettingsLedgerAnnotation holds the ledger of a Machine's settings.
	SettingsLedgerAnnotation = "provider.gardener.cloud/owned-settings"
)

var settingsName = regexp.MustCompile(`^((root|data)-disk-|http-(tokens|hop)|boot-diagnostics$|capacity-reservation)`)

// IsAboutSettings reports whether a label or annotation asks for a setting, or looks as if it was meant to. A mistake in
// such a key is reported with the settings, and so holds up no tag.
func IsAboutSettings(key string) bool {
	if !resemblesOurDomain(key) || IsTagKey(key) {
		return false
	}
	host, name, _ := strings.Cut(lowerASCII(key), "/")
	words := strings.Split(host, ".")
	has := func(ours string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return resembles(word, ours) })
	}
	// settings.gardener.cloud is one of Gardener's own API groups, so two of these three signs are needed.
	provider, setting := has("provider"), has("setting")
	if !provider && !setting || !has("gardener") || has("tag") || has("local") {
		return false
	}
	first, _, _ := strings.Cut(name, "/")
	return provider && setting || resembles(first, "setting") || settingsName.MatchString(name) || Closest(name, []string{"follow-class"}) != ""
}

// Closest returns the candidate that a word is a likely misspelling of, or "".
func Closest(word string, candidates []string) (likely string) {
	fewest := uint8(maxEdits + 1)
	for _, candidate := range candidates {
		if len(word) > len(candidate)+maxEdits {
			continue
		}
		if edits := editsToPrefixes(candidate, lowerASCII(word))[len(word)]; edits < fewest {
			likely, fewest = candidate, edits
		}
	}
	return likely
}
