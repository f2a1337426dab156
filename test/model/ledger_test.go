package model

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// maxLedgerBytes leaves room for other annotations within the 256 KiB that Kubernetes allows.
const maxLedgerBytes = 220 << 10

// storedLedger is the model's own reading of what docs/internals/ledger.md describes.
type storedLedger struct {
	text         string
	Version      int
	Tags         map[string]ledgerEntry
	RefusedSwaps map[string]struct{}
}

type ledgerEntry struct {
	Values    []ledgerValue
	Displaced map[string]string
}

type ledgerValue struct{ Value, Kind string }

func (m *model) readLedger(text string) storedLedger {
	l := storedLedger{text: text}
	if err := json.Unmarshal([]byte(text), &l); err != nil {
		m.fatalf("the ledger %s cannot be read: %v", text, err)
	}
	return l
}

func (l storedLedger) gaveUpSwapOn(r identity) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(l.RefusedSwaps)), r.isNamed)
}

// displaced reports whether a value was noted before it made room on a resource.
func (l storedLedger) displaced(r identity, key, value string) bool {
	for resource, noted := range l.Tags[key].Displaced {
		if noted == value && r.isNamed(resource) {
			return true
		}
	}
	return false
}

// isNamed reports whether a ledger's name for a resource means this one.
func (r identity) isNamed(inLedger string) bool {
	kind, name, _ := strings.Cut(inLedger, " ")
	return modelKinds[driver.Kind(kind)]+" "+path.Base(name) == r.name
}

// lists reports whether the ledger has a value of a key for a kind of resource.
func (l storedLedger) lists(kind, key, value string) bool {
	return slices.ContainsFunc(l.Tags[key].Values, func(v ledgerValue) bool { return v.Value == value && v.reaches(kind) })
}

// has reports whether the ledger has any value of a key for a kind of resource.
func (l storedLedger) has(kind, key string) bool {
	return slices.ContainsFunc(l.Tags[key].Values, func(v ledgerValue) bool { return v.reaches(kind) })
}

func (v ledgerValue) reaches(kind string) bool {
	return v.Kind == "" || v.Kind == kind
}

func (m *model) checkLedgerFits(member *member) {
	if size := len(member.stored.text); size > maxLedgerBytes {
		m.fatalf("the ledger of %s has %d bytes", member.Name, size)
	}
	if m.modes.plain && member.stored.Version > 2 {
		m.fatalf("%s has never had a policy, and has a ledger that an older driver would refuse", member.Name)
	}
}

// checkLedgerCoversCloud is why nothing can be stranded: whatever a crash leaves behind lists every value of ours.
func (m *model) checkLedgerCoversCloud() {
	for _, r := range m.resources() {
		for key, value := range r.Tags {
			if m.isOurs(r.identity, key, value) && !r.owner.stored.lists(r.kind, key, value) {
				m.fatalf("%s=%s on %s is missing from the stored ledger", key, value, r.name)
			}
		}
	}
}

// checkLedgerIsTrimmed sees that a member's stored ledger lists the wanted tags and no others.
func (m *model) checkLedgerIsTrimmed(member *member) {
	wanted, listed := sets.New[string](), sets.New[string]()
	for _, r := range m.resourcesOf(member) {
		for key, value := range m.expect(r.identity).tags {
			wanted.Insert(key + "=" + value)
		}
	}
	for key, entry := range member.stored.Tags {
		for _, v := range entry.Values {
			listed.Insert(key + "=" + v.Value)
		}
	}
	if member.Name != forged && !wanted.Equal(listed.Delete("tier=a")) {
		m.fatalf("%s has the ledger %s", member.Name, member.stored.text)
	}
}
