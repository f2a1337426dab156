package gcp

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unique"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// rememberedVMs bounds the metadata that one credential remembers. Beyond it, a VM's metadata is read again.
const rememberedVMs = 5000

var (
	// protectedKey matches the scripts in all their forms, user data and SSH keys. They run as root or let someone log
	// in, and the user data holds a bootstrap token.
	protectedKey = regexp.MustCompile(`(?i)(startup|shutdown)-script|^sysprep-|^user-data|^(ssh|windows)-?keys$`)
	metadataKey  = regexp.MustCompile(`^[-_a-zA-Z0-9]{1,128}$`)
)

// metadataValues returns the class's items as it spells them, without the protected ones.
func (s *spec) metadataValues() map[string]string {
	values := map[string]string{}
	for _, item := range s.Metadata {
		if !protectedKey.MatchString(item.Key) {
			values[item.Key] = *cmp.Or(item.Value, new(""))
		}
	}
	return values
}

func (s *spec) wantedMetadata() map[string]string {
	wanted := map[string]string{}
	for key, value := range s.metadataValues() {
		if !metadataKey.MatchString(key) {
			// It is reported, under a name that a ledger can hold and that is still no key.
			key = url.QueryEscape(tags.Shorten(key))
		}
		wanted[key] = meaning(value)
	}
	return wanted
}

func (m *machineState) metadataItem(want settings.Want) settings.Have {
	switch {
	// Only a forged ledger names a protected key. What is absent is not removed, and the ledger lets it go.
	case protectedKey.MatchString(want.Item) || want.Remove && !metadataKey.MatchString(want.Item):
		return settings.Have{Absent: true}
	case !metadataKey.MatchString(want.Item):
		return settings.Have{Err: driver.Refusal(driver.InvalidSetting, "a metadata key must have from 1 to 128 letters, digits, - and _")}
	case m.metadataErr != nil:
		return settings.Have{Err: m.metadataErr}
	}
	have := settings.Have{Call: m.call(setMetadataAPI)}
	item, _ := m.metadata.item(want.Item)
	if have.Absent = !item.present; item.present {
		have.Value = item.value.Value()
	}
	return have
}

// meaning gives one spelling to the booleans that Google's guest software takes for equal. Values are compared, and
// entered in the ledger, by their meaning.
func meaning(value string) string {
	switch strings.ToLower(value) {
	case "true", "y", "yes", "1":
		return "true"
	case "false", "n", "no", "0":
		return "false"
	}
	return value
}

// seenMetadata is what a VM had under some keys while its metadata had one fingerprint. A mask cannot pick single items,
// so reading any of them downloads the user data. Remembering them lets a drift check list only fingerprints.
type seenMetadata struct {
	fingerprint string
	items       []seenItem
}

// seenItem shares its texts with those of other VMs.
type seenItem struct {
	key, value unique.Handle[string]
	present    bool
}

// see keeps the items with these keys, and no other.
func see(metadata *computepb.Metadata, keys []string) seenMetadata {
	seen := seenMetadata{fingerprint: metadata.GetFingerprint(), items: make([]seenItem, len(keys))}
	for i, key := range keys {
		seen.items[i].key = unique.Make(key)
		if at := indexOfKey(metadata.GetItems(), key); at >= 0 {
			seen.items[i].value, seen.items[i].present = unique.Make(meaning(metadata.Items[at].GetValue())), true
		}
	}
	return seen
}

func (s seenMetadata) item(key string) (item seenItem, seen bool) {
	if i := slices.IndexFunc(s.items, func(item seenItem) bool { return item.key.Value() == key }); i >= 0 {
		return s.items[i], true
	}
	return item, false
}

// tells reports whether it says what metadata with this fingerprint has under these keys.
func (s seenMetadata) tells(fingerprint string, keys []string) bool {
	return fingerprint != "" && fingerprint == s.fingerprint && !slices.ContainsFunc(keys, func(key string) bool {
		_, seen := s.item(key)
		return !seen
	})
}

func indexOfKey(items []*computepb.Items, key string) int {
	return slices.IndexFunc(items, func(item *computepb.Items) bool { return item.GetKey() == key })
}
