package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Change is one tag or setting that an edit adds, changes or removes.
type Change struct {
	Change string `json:"change"`
	// On lists the kinds of resource that a tag concerns.
	On  []tags.Kind `json:"on,omitempty"`
	Key string      `json:"key"`
	// From is nil for an added tag, and To for a removed one.
	From *string `json:"from,omitempty"`
	To   *string `json:"to,omitempty"`
	// HeldBack says why a removal would not be carried out yet.
	HeldBack string `json:"heldBack,omitempty"`
}

// The values of Change.Change.
const (
	Added   = "added"
	Changed = "changed"
	Removed = "removed"
)

// Edit is how a pool differs from the same pool in the base.
type Edit struct {
	// New says that the base has no such pool.
	New      bool     `json:"new,omitempty"`
	Changes  []Change `json:"changes"`
	Settings []Change `json:"settings,omitempty"`
	// Introduced holds the refusals that the base does not have.
	Introduced []string `json:"introduced,omitempty"`
	// Policy says what differs in the policy besides its tags, such as a pause.
	Policy []string `json:"policy,omitempty"`
	// Extension says that a Shoot opts out of the driver, or in.
	Extension string `json:"extension,omitempty"`
}

// compare sets each pool's Edit, and lists the pools that only the base has.
func (r *Report) compare(base *Report) {
	type identity struct{ kind, name, worker, namespace string }
	// Pools of the same name, as in one folder for each cluster, are paired in the order of the input.
	unpaired, before := map[identity][]*Pool{}, map[*Pool]*Pool{}
	for old := range base.All {
		for _, namespace := range []string{old.Namespace, anywhere} {
			id := identity{old.Kind, old.Name, old.Worker, namespace}
			unpaired[id] = append(unpaired[id], old)
		}
	}
	paired := map[*Pool]bool{}
	pair := func(pool *Pool, namespace string) {
		id := identity{pool.Kind, pool.Name, pool.Worker, namespace}
		for ; before[pool] == nil && len(unpaired[id]) > 0; unpaired[id] = unpaired[id][1:] {
			if old := unpaired[id][0]; !paired[old] {
				before[pool], paired[old] = old, true
			}
		}
	}
	for pool := range r.All {
		pair(pool, pool.Namespace)
	}
	for pool := range r.All {
		// A file may leave out the namespace that the cluster's copy has, and the other way round.
		if pool.Namespace == "" {
			pair(pool, anywhere)
		} else {
			pair(pool, "")
		}
		pool.Edit = pool.editOf(before[pool])
	}
	for old := range base.All {
		if !paired[old] {
			r.OnlyInBase = append(r.OnlyInBase, old.Title())
		}
	}
	for _, skipped := range base.Skipped {
		r.Skipped = append(r.Skipped, "in the base, "+skipped)
	}
	for _, unchecked := range base.Unchecked {
		r.Unchecked = append(r.Unchecked, "in the base, "+unchecked)
	}
}

// editOf takes nil for a pool that the base lacks.
func (p *Pool) editOf(old *Pool) *Edit {
	edit := &Edit{New: old == nil, Changes: []Change{}}
	old = cmp.Or(old, &Pool{Rules: p.Rules})
	edit.Settings = p.settingChanges(old)
	edit.Policy, edit.Extension = policyChanges(old.policy, p.policy), enrolmentChange(old.enrolment, p.enrolment)
	for _, finding := range Introduced(old.findings(), p.findings()) {
		edit.Introduced = append(edit.Introduced, finding.Message)
	}
	was, is := old.applied(), p.applied()
	spots := maps.Clone(was)
	maps.Copy(spots, is)
	for _, spot := range slices.SortedFunc(maps.Keys(spots), compareSpots) {
		c, differs := p.change(was[spot], is[spot])
		if !differs {
			continue
		}
		// One change usually concerns several kinds of resource.
		i := len(edit.Changes) - 1
		for ; i >= 0 && edit.Changes[i].Key == c.Key && !edit.Changes[i].sameAs(c); i-- {
		}
		if i < 0 || edit.Changes[i].Key != c.Key {
			i, edit.Changes = len(edit.Changes), append(edit.Changes, c)
		}
		if !slices.Contains(edit.Changes[i].On, spot.kind) {
			edit.Changes[i].On = append(edit.Changes[i].On, spot.kind)
		}
	}
	return edit
}

// spot is a folded key on one kind of resource. ofOneDisk tells a disk's own tag from one for all disks.
type spot struct {
	key       string
	kind      tags.Kind
	ofOneDisk bool
}

func compareSpots(a, b spot) int {
	rank := func(p spot) int {
		if p.ofOneDisk {
			return len(tags.Kinds)
		}
		return slices.Index(tags.Kinds, p.kind)
	}
	return cmp.Or(strings.Compare(a.key, b.key), cmp.Compare(rank(a), rank(b)))
}

// applied returns the entry that sets each tag. Gardener's own are left out, since a Shoot only lets us guess them.
func (p *Pool) applied() map[spot]*Entry {
	entries := map[spot]*Entry{}
	for i := range p.Entries {
		for _, kind := range p.Entries[i].On {
			if e := &p.Entries[i]; e.Source != FromGardener {
				entries[spot{p.Rules.Fold(e.Tag.Key), kind, e.OfOneDisk}] = e
			}
		}
	}
	return entries
}

func (p *Pool) change(was, is *Entry) (c Change, differs bool) {
	switch {
	case was == nil:
		return Change{Change: Added, Key: is.Tag.Key, To: &is.Tag.Value}, true
	case is != nil:
		return Change{Change: Changed, Key: is.Tag.Key, From: &was.Tag.Value, To: &is.Tag.Value}, was.Tag.Value != is.Tag.Value
	// A key whose new value is refused keeps its old one.
	case slices.ContainsFunc(p.Entries, func(e Entry) bool { return p.Rules.Fold(e.refusedKey) == p.Rules.Fold(was.Tag.Key) }):
		return c, false
	}
	c = Change{Change: Removed, Key: was.Tag.Key, From: &was.Tag.Value}
	switch {
	case p.enrolment == disabled, p.enrolment == unlisted && was.Source == FromProviderConfig:
		c.HeldBack = "without the driver, running VMs keep it"
	case !was.Tag.Network && p.plan.Ignores(was.Tag.Key):
		c.HeldBack = "the policy ignores the key, so the tag stays as someone else's"
	case !was.ofPolicy() && was.Source != FromProviderConfig:
		c.HeldBack = p.plan.Doubt()
	case was.ofPolicy() && !p.plan.Operator.Policy.InForce():
		c.HeldBack = "without a readable policy its tags stay as they are; to take them off, write {} as the policy"
	}
	return c, true
}

func (c Change) sameAs(other Change) bool {
	equal := func(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }
	return equal(c.From, other.From) && equal(c.To, other.To) && c.HeldBack == other.HeldBack
}
