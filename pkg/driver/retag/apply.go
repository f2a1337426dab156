package retag

import (
	"context"
	"maps"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// step is one change and, once written, its result.
type step struct {
	driver.Change
	target *target
	err    error
}

// apply adds before it removes, so that a rename cannot leave neither key. It returns the dropped keys
// that are now gone from every resource.
func (p *pass) apply(ctx context.Context) (released tags.Record) {
	room := p.removals(func(t *target) []string { return t.MakeRoom })
	roomMade := p.settle(p.write(ctx, room))
	p.recent.noteRoom(p.ProviderID, room)

	var additions []*step
	for _, t := range p.targets {
		blocked := slices.ContainsFunc(room, func(s *step) bool { return s.target == t && s.err != nil })
		if blocked {
			maps.DeleteFunc(t.Set, func(key, _ string) bool { _, had := t.Tags[key]; return !had })
		}
		if len(t.Set) > 0 {
			additions = append(additions, &step{target: t, Change: driver.Change{Resource: t.Resource, Set: t.Set}})
		}
	}
	additions = p.isolate(ctx, p.write(ctx, additions))
	if added := p.settle(additions); !added || !roomMade {
		p.giveBack(ctx, additions)
		return released
	}

	removals := p.isolate(ctx, p.write(ctx, p.removals(func(t *target) []string { return t.Remove })))
	p.settle(removals)
	released = p.dropped
	for _, s := range removals {
		if s.err != nil {
			released.VM = s.target.without(released.VM, s.Remove)
			released.Network = s.target.without(released.Network, s.Remove)
		}
	}
	return released
}

func (t *target) without(keys, drop []string) []string {
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return t.lists(drop, key) })
}

// lists compares keys as the cloud does.
func (t *target) lists(keys []string, key string) bool {
	return slices.ContainsFunc(keys, func(other string) bool { return t.rules.Fold(key) == t.rules.Fold(other) })
}

func (p *pass) removals(keys func(*target) []string) []*step {
	var steps []*step
	for _, t := range p.targets {
		if len(keys(t)) > 0 {
			steps = append(steps, &step{target: t, Change: driver.Change{Resource: t.Resource, Remove: keys(t)}})
		}
	}
	return steps
}

// write hands all steps to the provider at once, which lets it batch them.
func (p *pass) write(ctx context.Context, steps []*step) []*step {
	if len(steps) == 0 {
		return nil
	}
	changes := make([]driver.Change, len(steps))
	for i, s := range steps {
		changes[i] = s.Change
	}
	errs := p.Resources.Write(ctx, changes)
	for i, s := range steps {
		s.err = errs[i]
	}
	p.recent.note(p.ProviderID, steps)
	return steps
}

// isolate repeats refused steps one key at a time, so that one bad key fails only itself.
func (p *pass) isolate(ctx context.Context, steps []*step) []*step {
	var done []*step
	byKey := map[string][]*step{}
	for _, s := range steps {
		if fault := driver.AsFault(s.err); fault == nil || !fault.MayBeAboutKeys() || len(s.keys()) == 1 {
			done = append(done, s)
			continue
		}
		for _, key := range s.keys() {
			single := driver.Change{Resource: s.Resource, Remove: []string{key}}
			if value, ok := s.Set[key]; ok {
				single = driver.Change{Resource: s.Resource, Set: map[string]string{key: value}}
			}
			byKey[key] = append(byKey[key], &step{target: s.target, Change: single})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		done = append(done, p.write(ctx, byKey[key])...)
	}
	return done
}

// giveBack restores tags that made room, in this pass or a recent one, for keys which the cloud then refused.
func (p *pass) giveBack(ctx context.Context, additions []*step) {
	var steps []*step
	for _, t := range p.targets {
		unused := 0
		for _, s := range additions {
			if s.target == t && driver.AsFault(s.err) != nil {
				unused += len(t.rules.Apply(t.Tags, s.Set, nil)) - len(t.Tags)
			}
		}
		old := map[string]string{}
		for _, key := range slices.Concat(t.MakeRoom, t.Remove) {
			if value, ok := p.recent.displaced(p.ProviderID, t.place(key)); ok && len(old) < unused {
				old[key] = value
			}
		}
		if len(old) > 0 {
			steps = append(steps, &step{target: t, Change: driver.Change{Resource: t.Resource, Set: old}})
		}
	}
	p.settle(p.write(ctx, steps))
	// A tag that went and came back in one pass was not changed.
	for _, s := range steps {
		p.changes = slices.DeleteFunc(p.changes, func(c driver.TagChange) bool {
			_, restored := s.Set[c.Key]
			return restored && s.err == nil && c.New == nil && c.Resource == s.Resource.String()
		})
	}
}

// settle reports the steps, and returns whether all succeeded.
func (p *pass) settle(steps []*step) bool {
	ok := true
	for _, s := range steps {
		if s.err == nil {
			p.changed(s.target.rules, s.Change)
			continue
		}
		ok = false
		p.failure(keyList(s.keys())+" on "+s.Resource.String(), s.err)
	}
	return ok
}

func (s *step) keys() []string {
	return append(slices.Sorted(maps.Keys(s.Set)), s.Remove...)
}
