package tags

import (
	"maps"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Rules describe one cloud's tags. Each function field may be nil if the cloud has no such rule.
type Rules struct {
	// Provider is the value of MachineClass.provider.
	Provider string
	// MaxTags is the limit per resource. MaxKey and MaxValue count characters.
	MaxTags, MaxKey, MaxValue int
	// FoldCase makes keys that differ only in case one key.
	FoldCase bool
	// AccessFoldsCase says that the cloud's access rules take such keys for one, although a resource can hold both.
	AccessFoldsCase bool
	// NoNICTags says that a NIC carries no tags. DisksInherit says that the disks which are made with a VM start
	// with the VM's tags.
	NoNICTags, DisksInherit bool
	// NameKey, if set, is the tag that carries the machine's name from launch on.
	NameKey string

	// MapKey and MapValue replace the characters that the cloud forbids. They never truncate.
	MapKey, MapValue func(string) string
	// CheckCharacters says why the cloud would refuse the characters of a tag.
	CheckCharacters func(key, value string) error
	// ReservedKey reports the keys that MCM, the cloud, CSI or CNI use to find a resource or to control its behaviour.
	ReservedKey func(key string) bool
	// FindsVM reports those of them by which MCM or Kubernetes finds a VM. No other tag takes their slots at launch.
	FindsVM func(key string) bool
	// Uncounted reports the keys that do not count towards MaxTags.
	Uncounted func(key string) bool
	// EchoKey spells a worker label's key as Gardener copies it into the class.
	EchoKey func(string) string
	// DecodeClass takes the tags out of a providerSpec, and ClassFields names the fields that it reads, in lower
	// case and with the map of tags first. If it is nil, the tags are the map in the field tags.
	DecodeClass func(providerSpec []byte) (Class, error)
	ClassFields []string

	// Network holds the rules of network tags, which are keys without values. Nil means the cloud has none.
	Network *Rules
}

// Fold returns the form in which the cloud compares key.
func (r *Rules) Fold(key string) string {
	if r.FoldCase {
		return strings.ToLower(key)
	}
	return key
}

// foldForPolicy returns the form in which key is compared with the keys that the policy enforces or ignores. A key that
// passes for one of those in the cloud's access rules must not get past the policy.
func (r *Rules) foldForPolicy(key string) string {
	if r.AccessFoldsCase {
		return strings.ToLower(key)
	}
	return r.Fold(key)
}

// Sanitize maps a tag to the cloud's characters, and says why the result is refused if it is.
func (r *Rules) Sanitize(key, value string) (cloudKey, cloudValue string, why *Finding) {
	cloudKey, cloudValue = mapped(r.MapKey, key), mapped(r.MapValue, value)
	if r.Reserved(cloudKey) {
		return cloudKey, cloudValue, &Finding{Code: ReservedKey, Provider: r.Provider}
	}
	// Such values would all become the same row of underscores.
	if cloudValue != value && !strings.ContainsFunc(cloudValue, func(c rune) bool { return unicode.IsLetter(c) || unicode.IsNumber(c) }) {
		return cloudKey, cloudValue, &Finding{Code: ValueLost, Provider: r.Provider}
	}
	return cloudKey, cloudValue, r.check(cloudKey, cloudValue)
}

func (r *Rules) check(key, value string) *Finding {
	if key == "" {
		return &Finding{Code: EmptyKey}
	}
	// The ledger is JSON, and could never hold such a key.
	if !utf8.ValidString(key) || !utf8.ValidString(value) {
		return &Finding{Code: NotUTF8}
	}
	if n := utf8.RuneCountInString(key); n > r.MaxKey {
		return &Finding{Code: KeyTooLong, Provider: r.Provider, Count: n, Limit: r.MaxKey}
	}
	if n := utf8.RuneCountInString(value); n > r.MaxValue {
		return &Finding{Code: ValueTooLong, Provider: r.Provider, Count: n, Limit: r.MaxValue}
	}
	if r.CheckCharacters != nil {
		if err := r.CheckCharacters(key, value); err != nil {
			return &Finding{Code: BadCharacters, Provider: r.Provider, Detail: err.Error()}
		}
	}
	return nil
}

// Takes reports whether a pool could ask for a tag that is spelt exactly so.
func (r *Rules) Takes(key, value string) bool {
	return !r.Reserved(key) && r.check(key, value) == nil
}

// Reserved reports whether a key identifies a resource or controls its behaviour.
func (r *Rules) Reserved(key string) bool {
	return r.ReservedKey != nil && r.ReservedKey(key)
}

// isEcho reports whether a class's key is Gardener's copy of a tag label. It looks only at the prefix and not at the
// Machine's labels, because the class and the Machines are updated at different times.
func (r *Rules) isEcho(key string) bool {
	// Every prefix contains this word and no cloud's mapping changes it, so this is a quick way to rule out most keys.
	if !strings.Contains(r.Fold(key), "provider") {
		return false
	}
	for _, prefix := range prefixes {
		if strings.HasPrefix(r.Fold(key), mapped(r.EchoKey, prefix.text)) {
			return true
		}
	}
	return false
}

// Slots returns how many of the tags count towards MaxTags.
func (r *Rules) Slots(tags map[string]string) int {
	n := 0
	for key := range tags {
		if r.Uncounted == nil || !r.Uncounted(key) {
			n++
		}
	}
	return n
}

// Index finds keys among tags as the cloud would.
type Index struct {
	rules *Rules
	tags  map[string]string
	// spellings holds the keys that differ from their folded form.
	spellings map[string]string
}

// Index returns the Index of some tags.
func (r *Rules) Index(tags map[string]string) Index {
	i := Index{rules: r, tags: tags}
	for key := range tags {
		if folded := r.Fold(key); folded != key && (i.spellings[folded] == "" || key < i.spellings[folded]) {
			i.spellings = withEntry(i.spellings, folded, key)
		}
	}
	return i
}

// Find returns a key as the tags spell it, and its value.
func (i Index) Find(key string) (spelling, value string, ok bool) {
	folded := i.rules.Fold(key)
	for _, spelling := range []string{key, folded, i.spellings[folded]} {
		if value, ok := i.tags[spelling]; ok && (spelling != "" || key == "") {
			return spelling, value, true
		}
	}
	return key, "", false
}

func mapped(f func(string) string, s string) string {
	if f == nil {
		return s
	}
	return f(s)
}

// Lookup finds key among tags as the cloud would, and returns its spelling there.
func (r *Rules) Lookup(tags map[string]string, key string) (spelling, value string, ok bool) {
	if value, ok := tags[key]; ok || !r.FoldCase {
		return key, value, ok
	}
	return r.Index(tags).Find(key)
}

// Apply returns a copy of have with the tags in set added, and the tags in remove taken out if they hold the given
// value. Providers use it for writes that replace a resource's whole set of tags.
func (r *Rules) Apply(have, set, remove map[string]string) map[string]string {
	result := make(map[string]string, len(have)+len(set))
	maps.Copy(result, have)
	present := r.Index(have)
	for key, value := range remove {
		if spelling, old, ok := present.Find(key); ok && old == value {
			delete(result, spelling)
		}
	}
	for key, value := range set {
		if spelling, _, ok := present.Find(key); ok {
			key = spelling
		}
		result[key] = value
	}
	return result
}
