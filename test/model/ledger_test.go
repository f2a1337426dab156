package model

import (
	"encoding/json"
	"slices"
)

// ledger is the model's own reading of what docs/ledger.md describes.
type ledger struct {
	text    string
	Version int
	Tags    map[string]struct{ Values []ledgerValue }
}

type ledgerValue struct{ Value, Kind string }

func (m *model) readLedger(text string) ledger {
	l := ledger{text: text}
	if err := json.Unmarshal([]byte(text), &l); err != nil {
		m.fatalf("the ledger %s cannot be read: %v", text, err)
	}
	return l
}

// lists reports whether the ledger has a value of a key for a kind of resource.
func (l ledger) lists(kind, key, value string) bool {
	return slices.ContainsFunc(l.Tags[key].Values, func(v ledgerValue) bool { return v.Value == value && v.reaches(kind) })
}

func (v ledgerValue) reaches(kind string) bool {
	return v.Kind == "" || v.Kind == kind
}
