package tags

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Request is what a nodeTemplate asks for, before any cloud's rules apply.
type Request struct {
	// Entries are sorted by source and origin. Those that cannot be read are already Refused.
	Entries []Entry
	Paused  bool
	// Pool is the value of PoolLabel.
	Pool string
}

// Read collects the tag entries among a nodeTemplate's labels and annotations.
func Read(labels, annotations map[string]string) Request {
	r := Request{Pool: labels[PoolLabel]}
	for _, kind := range Kinds {
		if text, ok := annotations[kind.MapAnnotation()]; ok {
			r.Entries = append(r.Entries, readMap(kind, text)...)
		}
	}
	r.Entries = append(r.Entries, refuseIfTooMany(readKeys(FromAnnotation, annotations))...)
	r.Entries = append(r.Entries, refuseIfTooMany(readKeys(FromLabel, labels))...)

	// Any value pauses the pool. Waiting for a typo to be corrected is safer than writing while the user meant to
	// pause.
	value := annotations[SyncAnnotation]
	r.Paused = value != ""
	if r.Paused && value != PausedValue {
		r.Entries = append(r.Entries, Entry{Source: FromAnnotation, Origin: SyncAnnotation, Value: value}.
			refused(&Finding{Code: UnknownPause, Text: value}))
	}
	slices.SortStableFunc(r.Entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), strings.Compare(a.Origin, b.Origin))
	})
	return r
}

func readMap(kind Kind, text string) []Entry {
	entries, err := parseMap(text)
	if err != nil {
		entries = []Entry{Entry{Source: FromMap, Origin: kind.MapAnnotation()}.refused(&Finding{Code: UnreadableMap, Text: text, Detail: err.Error()})}
	}
	for i := range entries {
		entries[i].Kind = kind
	}
	return refuseIfTooMany(entries)
}

// ReadMachine is Read for one Machine, whose own annotations can pause it apart from its pool.
func ReadMachine(labels, annotations, machineAnnotations map[string]string) Request {
	r := Read(labels, annotations)
	r.Paused = r.Paused || machineAnnotations[SyncAnnotation] != ""
	return r
}

// Concerns reports whether a label or annotation with this key asks for something, or looks as if it was meant to.
func Concerns(key string) bool {
	return slices.Contains(annotations, key) || IsTagKey(key) || IsAboutSettings(key) || isUnknown(key) || likelySpelling(key) != ""
}

// IsTagKey reports whether key starts with one of the tag prefixes.
func IsTagKey(key string) bool {
	_, _, ok := cutPrefix(key)
	return ok
}

// LegalSpelling rewrites a key with a path prefix to the domain prefix, which Kubernetes accepts.
func LegalSpelling(key string) string {
	if name, kind, ok := cutPrefix(key); ok {
		return kind.DomainPrefix() + name
	}
	return key
}

func cutPrefix(key string) (name string, kind Kind, ok bool) {
	for _, prefix := range prefixes {
		if name, ok := strings.CutPrefix(key, prefix.text); ok {
			return name, prefix.kind, true
		}
	}
	return "", VM, false
}

func readKeys(source Source, values map[string]string) []Entry {
	var entries []Entry
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if IsAboutSettings(key) {
			continue
		}
		entry := Entry{Source: source, Origin: key, Value: values[key]}
		if name, kind, ok := cutPrefix(key); ok {
			entry.Key, entry.Kind = name, kind
			if kind == Network {
				entry.Value = ""
			}
			entries = append(entries, entry)
		} else if slices.Contains(annotations, key) {
			if source == FromLabel {
				entries = append(entries, entry.refused(&Finding{Code: NotALabel, Text: key}))
			}
		} else if likely := likelySpelling(key); likely != "" {
			entries = append(entries, entry.refused(&Finding{Code: Misspelt, Text: likely}))
		} else if isUnknown(key) {
			entries = append(entries, entry.refused(&Finding{Code: UnknownKey}))
		}
	}
	return entries
}

// refuseIfTooMany returns the entries of one source or, if there are more than MaxEntries, a single refused entry that says so.
func refuseIfTooMany(entries []Entry) []Entry {
	if len(entries) <= MaxEntries {
		return entries
	}
	first := Entry{Source: entries[0].Source, Kind: entries[0].Kind, Origin: entries[0].Origin}
	return []Entry{first.refused(&Finding{Code: TooManyEntries, Count: len(entries), Limit: MaxEntries})}
}
