package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const machineName = "<machine name>"

// The findings that only a plan of a new machine has.
const (
	carriesMachineName tags.Code = "CarriesMachineName"
	noFreeSlot         tags.Code = "NoFreeSlot"
)

// resource is the VM, one disk, a NIC or the network tags of a new machine.
type resource struct {
	kind tags.Kind
	// own holds the tags that the class gives this resource alone, and born those that it is created with.
	own, born map[string]string
	slots     Slots
}

func resourcesOf(p *tags.Plan, class tags.Class) (resources []*resource) {
	launch := p.Launch(machineName)
	for _, kind := range p.Kinds {
		owns := []map[string]string{nil}
		if kind == tags.Disk && len(class.Disks) > 0 {
			owns = class.Disks
		}
		for _, own := range owns {
			born := launch.Tags(kind, own)
			resources = append(resources, &resource{kind: kind, own: own, born: born, slots: Slots{Used: p.Rules.Slots(born), Limit: p.Rules.MaxTags}})
		}
	}
	if p.Rules.Network != nil {
		network := &resource{kind: tags.Network, born: map[string]string{}, slots: Slots{Limit: p.Rules.Network.MaxTags}}
		for _, name := range launch.NetworkTags() {
			network.born[name] = ""
			network.slots.Used++
		}
		resources = append(resources, network)
	}
	return resources
}

// fill adds a plan's entries, slots and unmet requirements to a pool.
func (b *builder) fill(pool *Pool, p *tags.Plan, class tags.Class) {
	rules, resources := p.Rules, resourcesOf(p, class)
	for _, e := range p.Entries {
		noteSpace(pool, e)
		if e.Outcome == tags.Identity && e.CloudKey == rules.NameKey {
			e.Outcome, e.Why = tags.Overridden, &tags.Finding{Code: carriesMachineName, Detail: "this key carries the machine's name"}
		}
		pool.Entries = append(pool.Entries, describe(takeSlots(e, rules, resources), rules))
	}
	pool.Entries = append(pool.Entries, diskEntries(p, class, resources)...)
	if rules.NameKey != "" {
		pool.Entries = append(pool.Entries, Entry{
			Source: FromDriver, Kind: tags.VM.String(), Key: rules.NameKey, Value: machineName,
			Tag: &Tag{Key: rules.NameKey, Value: machineName}, Outcome: tags.Identity, Why: (&tags.Finding{Code: tags.SetAtCreation}).String(),
		})
	}

	pool.SlotsByKind = map[string]Slots{}
	for _, r := range resources {
		if r.kind == tags.Network {
			pool.NetworkSlots = &r.slots
		} else if r.slots.Used >= pool.SlotsByKind[r.kind.String()].Used {
			pool.SlotsByKind[r.kind.String()] = r.slots
		}
	}
	pool.Slots = pool.SlotsByKind[tags.Instance.String()]

	if b.Base != nil || b.BasePolicy != nil {
		pool.plan = p
	}
	for _, unmet := range p.Unmet {
		subject := fmt.Sprintf("%q %s %v %q", unmet.Key, unmet.Why.Code, unmet.Why.On, unmet.Why.Text)
		pool.Problems = append(pool.Problems, Problem{code: requiredByPolicy, subject: subject, why: unmet.String()})
	}
	for _, requirement := range b.Require {
		if why := requirement.CheckPlan(p); why != "" {
			pool.Problems = append(pool.Problems, Problem{code: requiredByFlag, subject: requirement.String(), why: why})
		}
	}
}

// noteSpace points out white space that nobody sees in a console, and that makes another tag for a filter or a bill.
func noteSpace(pool *Pool, e tags.Entry) {
	if e.Outcome == tags.Applied && (e.Key != strings.TrimSpace(e.Key) || e.Value != strings.TrimSpace(e.Value)) {
		pool.Notes = append(pool.Notes, "the key or value of "+tags.Quote(e.Key)+": "+tags.Quote(e.Value)+" starts or ends with a space or a line break")
	}
}

// takeSlots refuses an entry for which one of its resources has no slot left, and counts it as a slot that is needed.
func takeSlots(e tags.Entry, rules *tags.Rules, resources []*resource) tags.Entry {
	if e.Outcome != tags.Applied && e.Outcome != tags.Identity {
		return e
	}
	var full *resource
	for _, r := range resources {
		// A class's reserved keys go on every resource that has tags.
		if !slices.Contains(e.On, r.kind) && (e.Outcome != tags.Identity || r.kind == tags.Network) {
			continue
		}
		if _, _, fits := rules.Lookup(r.born, e.CloudKey); !fits {
			r.born[e.CloudKey] = e.CloudValue
			r.slots.Used++
			full = cmp.Or(full, r)
		}
	}
	if full != nil {
		where := map[tags.Kind]string{tags.Disk: " on a disk", tags.NIC: " on a NIC"}[full.kind]
		why := fmt.Sprintf("no slot is free%s, as %s allows %d; remove a tag", where, rules.Provider, full.slots.Limit)
		e.Outcome, e.Why = tags.Refused, &tags.Finding{Code: noFreeSlot, Detail: why}
	}
	return e
}

// diskEntries describes the tags that a class gives single disks. Gardener repeats all of the class's tags on each
// disk, and those repeats are left out.
func diskEntries(p *tags.Plan, class tags.Class, resources []*resource) (entries []Entry) {
	shown := map[[2]string]bool{}
	for _, r := range resources {
		own := maps.Clone(r.own)
		maps.DeleteFunc(own, func(key, value string) bool {
			common, ok := class.Tags[key]
			return ok && common == value
		})
		if len(own) == 0 {
			continue
		}
		wanted := p.Tags(tags.Disk, r.own)
		for _, e := range tags.NewPlan(p.Rules, tags.Request{}, tags.Class{Tags: own}, tags.Operator{}).Entries {
			if e.Kind, e.On = tags.Disk, nil; e.Outcome == tags.Applied {
				e = outcomeOnDisk(e, p, wanted)
			}
			entry := describe(takeSlots(e, p.Rules, []*resource{r}), p.Rules)
			if entry.OfOneDisk = true; !shown[[2]string{e.Key, e.Value}] || entry.Outcome != describe(e, p.Rules).Outcome {
				entries = append(entries, entry)
			}
			shown[[2]string{e.Key, e.Value}] = true
		}
	}
	return entries
}

// outcomeOnDisk says whether a disk's own tag is among those that the plan wants on that disk.
func outcomeOnDisk(e tags.Entry, p *tags.Plan, wanted map[string]string) tags.Entry {
	_, value, ok := p.Rules.Lookup(wanted, e.CloudKey)
	switch winner := p.Winner(tags.Disk, e.CloudKey); {
	case ok && value == e.CloudValue:
		e.On = []tags.Kind{tags.Disk}
	case winner != nil:
		e.Outcome, e.Why = tags.Overridden, &tags.Finding{Code: tags.WeakerSource, Rival: winner}
	default:
		e.Outcome, e.Why = tags.Overridden, &tags.Finding{Code: tags.IgnoredKey}
	}
	return e
}

func describe(e tags.Entry, rules *tags.Rules) Entry {
	entry := Entry{Source: e.SourceName(), Kind: e.Kind.String(), Key: e.Origin, Value: e.Value, Outcome: e.Outcome, Why: e.Why.String()}
	if e.Outcome == tags.Applied || e.Outcome == tags.Identity {
		entry.Tag = &Tag{Key: e.CloudKey, Value: e.CloudValue, Network: e.Kind == tags.Network}
	}
	if e.Outcome == tags.Refused {
		entry.refusedKey = e.CloudKey
	}
	if e.Outcome != tags.Applied {
		return entry
	}
	entry.On = e.On
	entry.Partial = e.Kind == tags.VM && len(e.On) < len(rules.MachineKinds())
	if e.Renamed() {
		entry.Outcome, entry.Why = Renamed, fmt.Sprintf("%s does not allow every character of the %s", rules.Provider, changedParts(e.Key, e.Value, entry.Tag))
	}
	return entry
}

func changedParts(key, value string, tag *Tag) string {
	switch {
	case value == tag.Value:
		return "key"
	case key == tag.Key:
		return "value"
	}
	return "key and value"
}
