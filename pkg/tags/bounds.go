package tags

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
)

// These limit the ledger's size, however many tags are requested and however often they change. An object's annotations
// can hold 256 KiB in all. If a machine's ledger cannot be stored, none of its tags is written, not even an enforced
// one.
const (
	// MaxDroppedValues is how many dropped values one key can have.
	MaxDroppedValues = 16
	MaxDroppedKeys   = 256
	// MaxLedgerShare is the limit in bytes for the requested values, and separately for the dropped ones.
	MaxLedgerShare = 80 << 10
	// valueOverhead is the estimated size of the JSON field names and progress notes that are stored with a value.
	valueOverhead = 200
)

func storedSize(key, value string) int {
	text, _ := json.Marshal([]string{key, value})
	return len(text) + valueOverhead
}

// refuseExcess refuses the entries for which the ledger has no room. The pool's are refused before the class's.
func refuseExcess(entries []Entry) {
	left := MaxLedgerShare
	for _, ofClass := range []bool{true, false} {
		for i, e := range entries {
			if e.Outcome != Applied || (e.Source == FromClass) != ofClass {
				continue
			}
			if left -= storedSize(e.CloudKey, e.CloudValue); left < 0 {
				entries[i] = e.refused(&Finding{Code: OverLedgerLimit, Limit: MaxLedgerShare})
			}
		}
	}
}

// boundKeys deletes dropped keys from the ledger until MaxDroppedKeys are left. It starts with the keys that are known
// to be on no resource, and goes on with those that were dropped before any pass had finished with them.
func (p *Plan) boundKeys(l *Ledger) {
	claims := maps.Collect(l.claims)
	maps.DeleteFunc(claims, func(at ledgerKey, c *Claim) bool { return len(p.inEffect(at, c)) > 0 || c.AnyValue })
	if len(claims) <= MaxDroppedKeys {
		return
	}
	maybePresent := func(at ledgerKey) bool {
		return slices.ContainsFunc(claims[at].Values, func(v Value) bool { return !v.Gone })
	}
	order := slices.SortedFunc(maps.Keys(claims), func(a, b ledgerKey) int {
		return cmp.Or(falseFirst(maybePresent(a), maybePresent(b)), cmp.Compare(claims[b].Unanswered, claims[a].Unanswered), cmp.Compare(a.key, b.key))
	})
	for _, at := range order[:len(order)-MaxDroppedKeys] {
		delete(l.section(at.network), at.key)
	}
}

// boundBytes deletes values that are not requested from the ledger, until the rest fit MaxLedgerShare. It starts with
// those that are known to be on no resource, goes on with those that no pass has seen, and deletes the policy's last.
func (p *Plan) boundBytes(l *Ledger) {
	spare := func(key string, v Value) bool { return !slices.ContainsFunc(p.requested[ledgerKey{key: key}], v.same) }
	excess := -MaxLedgerShare
	for key, claim := range l.Tags {
		for _, v := range claim.Values {
			if spare(key, v) {
				excess += storedSize(key, v.Text)
			}
		}
	}
	for _, forget := range []func(*Claim, Value) bool{
		func(_ *Claim, v Value) bool { return v.Gone },
		func(c *Claim, v Value) bool { return c.New && v != c.Values[0] && !v.By.IsPolicy() },
		func(_ *Claim, v Value) bool { return !v.By.IsPolicy() },
		func(*Claim, Value) bool { return true },
	} {
		if excess <= 0 {
			return
		}
		for _, key := range slices.Sorted(maps.Keys(l.Tags)) {
			claim := l.Tags[key]
			claim.Values = slices.DeleteFunc(slices.Clone(claim.Values), func(v Value) bool {
				goes := excess > 0 && spare(key, v) && forget(claim, v)
				if goes {
					excess -= storedSize(key, v.Text)
				}
				return goes
			})
			if len(claim.Values) == 0 && !claim.AnyValue {
				delete(l.Tags, key)
			}
		}
	}
}
