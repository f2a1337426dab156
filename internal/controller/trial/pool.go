// Package trial lets each change of settings reach one machine of a pool before the others. It does no I/O.
//
// The driver sums up a machine as a list of items, such as root-disk-iops=6000, and changes only those that are cleared for
// it. An item is cleared for the machine that goes first, and for all once that machine has had it for a while and stayed
// healthy. A pool is a MachineDeployment here.
package trial

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// The pools' state is this key of this Secret, in the Machines' namespace. It cannot be on the Machines, since a halt has to
// outlive the one that has failed, and Gardener lets a sidecar write no ConfigMap.
const (
	Secret = "mcm-driver-trials"
	Key    = "trials.json"
)

const version = 1

// Pool is what is known about one pool's items. Its exported fields are stored.
type Pool struct {
	// Good holds the items that a new VM may get, oldest first. Passed holds those of them that a running VM may get too.
	Good   []settings.Item `json:"good,omitempty"`
	Passed []settings.Item `json:"passed,omitempty"`
	First  *First          `json:"first,omitempty"`
	Halts  []Halt          `json:"halts,omitempty"`
	// Failed is the UID of the machine that has caused the last halt. The next request reaches it first.
	Failed string `json:"failed,omitempty"`

	// read is the whole text from which it was decoded, if that has fields which this version does not know.
	read string
	// turns holds when each machine last went first, by its UID.
	turns map[string]time.Time
	// awaitedSince is since when the pool has been waiting for an edit to reach the Failed machine.
	awaitedSince time.Time
	// movedOn holds, while there are Halts, the UIDs of the machines that are known to ask for something else.
	movedOn map[string]bool
}

// First is the trial that is under way.
type First struct {
	Machine string          `json:"machine"`
	UID     string          `json:"uid"`
	Request string          `json:"request"`
	Items   []settings.Item `json:"items"`
	// Health is the machine's when it was last seen. It is empty while one that had failed before has not recovered.
	Health string `json:"health,omitempty"`
	// UnderPolicy says that a policy has been in force during the trial.
	UnderPolicy bool `json:"underPolicy,omitempty"`

	// cleared holds the Items that are stored. Only those may be written, or a restart could forget the trial.
	cleared []settings.Item
	// done holds those that the cloud has confirmed, and unsure those that the machine may have, or has in part. since is when
	// either last grew, or anything else restarted the wait.
	done, unsure []settings.Item
	since        time.Time
	// untouched says that the machine is known to have nothing of the Items.
	untouched bool
}

// Halt is a request that a Node did not survive.
type Halt struct {
	Request string          `json:"request"`
	Items   []settings.Item `json:"items"`
	Machine string          `json:"machine"`
	// Unseen says that the machine went while no driver was watching, so that its Node may have been healthy.
	Unseen bool `json:"unseen,omitempty"`
	// UnderPolicy says that a policy was in force. While that is missing, the request only seems to have changed.
	UnderPolicy bool `json:"underPolicy,omitempty"`
	// Open says that it is not yet known what each machine asked for at the time. heard holds the UIDs of those for which it is.
	Open bool `json:"open,omitempty"`

	heard map[string]bool
}

type stored struct {
	Version int              `json:"version"`
	Pools   map[string]*Pool `json:"pools"`
}

// Decode reads what Encode has written, or empty text.
func Decode(text string) (map[string]*Pool, error) {
	if text == "" {
		return map[string]*Pool{}, nil
	}
	var all stored
	if err := json.Unmarshal([]byte(text), &all); err != nil {
		return nil, err
	}
	if all.Version != version || all.Pools == nil {
		return nil, fmt.Errorf("it has version %d, and this driver reads version %d with a map of pools", all.Version, version)
	}
	strict := json.NewDecoder(strings.NewReader(text))
	if strict.DisallowUnknownFields(); strict.Decode(&stored{}) == nil {
		text = ""
	}
	for name, p := range all.Pools {
		if p == nil {
			return nil, fmt.Errorf("the pool %q holds nothing", name)
		}
		p.read = text
		p.Storing()()
	}
	return all.Pools, nil
}

// Encode returns the stored form of pools, by their names. It is empty if none has anything to store.
func Encode(pools map[string]*Pool) string {
	all, read := stored{Version: version, Pools: map[string]*Pool{}}, ""
	for name, p := range pools {
		if !p.Empty() {
			all.Pools[name], read = p, cmp.Or(read, p.read)
		}
	}
	if len(all.Pools) == 0 {
		return ""
	}
	return ledger.Encode(&all, read)
}

// Empty reports whether the pool has nothing to store.
func (p *Pool) Empty() bool {
	return len(p.Good)+len(p.Passed)+len(p.Halts) == 0 && p.First == nil && p.Failed == ""
}

// Storing is called along with Encode. The function that it returns is called once that text is stored.
func (p *Pool) Storing() (stored func()) {
	first := p.First
	if first == nil {
		return func() {}
	}
	items := slices.Clone(first.Items)
	return func() { first.cleared = items }
}

// Cleared returns the items that may be changed on a machine. An item that has failed may have passed since, with the help of
// a correction. A machine that still has the halted request lacks that correction, so it does not get the item.
func (p *Pool) Cleared(uid string) []settings.Item {
	cleared := p.Passed
	if p.First != nil && p.First.UID == uid {
		cleared = slices.Concat(cleared, where(p.First.cleared, among(p.First.Items)))
	}
	if len(p.Halts) == 0 || p.movedOn[uid] {
		return cleared
	}
	return where(cleared, func(item settings.Item) bool { return !p.hasFailed(item) })
}

// RequestOf identifies what a machine asks for. It leaves out removals, which differ between machines that ask for the same.
func RequestOf(items []settings.ItemProgress) string {
	var set []settings.Item
	for _, i := range items {
		if i.Item.Sets() {
			set = append(set, i.Item)
		}
	}
	slices.Sort(set)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", set))
	return fmt.Sprintf("%x", sum[:8])
}

// HaltOf returns the halt of a request, or nil.
func (p *Pool) HaltOf(request string) *Halt {
	if i := slices.IndexFunc(p.Halts, func(h Halt) bool { return h.Request == request }); i >= 0 {
		return &p.Halts[i]
	}
	return nil
}

// Withheld returns the settings that a new VM must not get yet, each with the last good value, or "". If no running VM of its
// MachineSet could try them, they count as good from now on.
func (p *Pool) Withheld(values map[string]string, noneCanTry bool) map[string]string {
	instead := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch item := settings.ItemOf(name, values[name]); {
		case slices.Contains(p.Good, item):
		case noneCanTry && !p.suspects(item):
			p.Good = append(p.Good, item)
		default:
			instead[name] = ""
			for _, good := range p.Good {
				if goodName, goodValue := good.Split(); goodName == name {
					instead[name] = goodValue
				}
			}
		}
	}
	return instead
}

// suspects reports whether an item is on trial, or has failed one.
func (p *Pool) suspects(item settings.Item) bool {
	return p.First != nil && slices.Contains(p.First.Items, item) || p.hasFailed(item)
}

func (p *Pool) hasFailed(item settings.Item) bool {
	return slices.ContainsFunc(p.Halts, func(h Halt) bool { return slices.Contains(h.Items, item) })
}

// where returns a new list, since the old one may be part of a request that is under way.
func where(items []settings.Item, keep func(settings.Item) bool) (kept []settings.Item) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func among(items []settings.Item) func(settings.Item) bool {
	return func(item settings.Item) bool { return slices.Contains(items, item) }
}

func without(items, others []settings.Item) []settings.Item {
	return where(items, func(item settings.Item) bool { return !slices.Contains(others, item) })
}
