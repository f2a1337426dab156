package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file says what each resource should carry. It follows docs/reference/policy.md, docs/reference/tagging.md and docs/reference/volumes.md,
// and uses nothing of pkg/tags.

// The sources of a tag. On a volume, pool stands for its claim.
const (
	enforced = "enforced"
	pool     = "pool"
	class    = "class"
	defaults = "defaults"
)

func isPolicy(source string) bool {
	return source == enforced || source == defaults
}

// A value tells who may have put it on a resource.
const (
	// ours begins the values that only the driver writes. Most name their source, as in ours-pool-1.
	ours = "ours"
	// shared is used by every source. It shows what happens when a tag passes from one to another unchanged.
	shared = ours + "-shared"
	// equal begins the values that another writer has set and that the policy asks for as well.
	equal = "equal"

	claimVariable = "${claim}"
)

func valueOf[T int | string](source string, suffix T) string {
	return fmt.Sprint(ours, "-", source, "-", suffix)
}

func isPolicys(value string) bool {
	return strings.HasPrefix(value, ours+"-"+enforced) || strings.HasPrefix(value, ours+"-"+defaults) || strings.HasPrefix(value, equal)
}

func mayBePolicys(value string) bool {
	return isPolicys(value) || value == shared
}

// entry is one line of the pool, the class, a claim or the policy, without its value.
type entry struct{ source, kind, key string }

func (e entry) compare(other entry) int {
	return cmp.Or(cmp.Compare(e.key, other.key), cmp.Compare(e.source, other.source), cmp.Compare(e.kind, other.kind))
}

func (e entry) reaches(kind string) bool {
	return e.kind == kind || e.kind == vm && kind != volume
}

// rank is higher for the entry that wins.
func (e entry) rank() int {
	rank := 2 * slices.Index([]string{defaults, class, pool, enforced}, e.source)
	if e.kind != vm {
		rank++
	}
	return rank
}

type entries map[entry]string

// of returns the tags that one source gives one kind.
func (all entries) of(source, kind string) kv {
	tags := kv{}
	for e, value := range all {
		if e.source == source && e.kind == kind {
			tags[e.key] = value
		}
	}
	return tags
}

// String only counts a flood's entries.
func (all entries) String() string {
	var lines []string
	for _, e := range slices.SortedFunc(maps.Keys(all), entry.compare) {
		if !isBulk(e.key) {
			lines = append(lines, e.source+"/"+e.kind+"/"+e.key+"="+all[e])
		}
	}
	if bulk := len(all) - len(lines); bulk > 0 {
		lines = append(lines, fmt.Sprint("and ", bulk, " long ones"))
	}
	return "[" + strings.Join(lines, " ") + "]"
}

type policyState string

const (
	readable   policyState = "readable"
	missing    policyState = "missing"
	unreadable policyState = "unreadable"
)

// expectation is what holds for one resource at present.
type expectation struct {
	// tags are the wanted ones, and source says where each comes from.
	tags, source kv
	// frozen says that nothing may be written, and paused that only what the policy enforces or drops may be.
	frozen, paused bool
	// doubt says that the pool or the claim has a mistake, and noPolicy that the policy is missing or unreadable.
	doubt, noPolicy bool
	// ignored holds the keys that must not be written, and forbidden those that a claim may not ask for.
	ignored   map[string]bool
	forbidden func(key string) bool
	// inherits marks a disk that started with its VM's tags. Correcting those does not wait for a pause or a mistake.
	inherits bool
}

func (m *model) expect(r identity) expectation {
	x := expectation{
		tags: kv{}, source: kv{}, frozen: m.policyPaused || m.policy == unreadable, paused: m.paused, doubt: m.doubt,
		noPolicy: m.policy != readable, ignored: m.ignored, inherits: m.name == "azure" && r.kind == disk && r.owner.launched,
		forbidden: func(key string) bool { return r.kind == volume && !m.allowsClaims(key) },
	}
	if x.noPolicy {
		x.ignored = r.owner.ignored
	}
	if r.kind == volume {
		x.frozen, x.paused, x.doubt = x.frozen || x.noPolicy, false, m.doubt && m.tagsVolumes()
	}
	winners := map[string]entry{}
	for e, value := range m.entries {
		if !e.reaches(r.kind) || x.ignored[e.key] || x.noPolicy && isPolicy(e.source) || e.source == pool && x.forbidden(e.key) {
			continue
		}
		if rival, ok := winners[e.key]; !ok || e.rank() > rival.rank() {
			winners[e.key], x.source[e.key], x.tags[e.key] = e, e.source, value
			if strings.Contains(value, claimVariable) {
				x.tags[e.key] = strings.Replace(value, claimVariable, r.owner.claimName(), 1)
			}
		}
	}
	return x
}

func (m *model) allowsClaims(key string) bool {
	return m.claimKeys[key] || isBulk(key) && m.claimKeys[bulk+"*"]
}

// tagsVolumes reports whether the policy turns volumes on. If not, claims are not even read.
func (m *model) tagsVolumes() bool {
	for e := range m.entries {
		if e.kind == volume && isPolicy(e.source) {
			return true
		}
	}
	return len(m.claimKeys) > 0
}

// policyDropped reports whether a tag may be one that a readable policy has dropped or no longer allows.
func (x expectation) policyDropped(key, value string) bool {
	return !x.noPolicy && (mayBePolicys(value) || x.forbidden(key)) && x.tags[key] == ""
}

// mayEvict reports whether a tag may have to make room for an enforced one.
func (m *model) mayEvict(r resource, key string, x expectation) bool {
	return m.crowded(r) && x.source[key] != enforced && slices.Contains(slices.Collect(maps.Values(x.source)), enforced)
}

// isTheirs reports whether a value on a resource is another writer's. An equal one is ours while the ledger lists it.
func (m *model) isTheirs(r identity, key, value string) bool {
	if strings.HasPrefix(value, equal) {
		return m.histories[place{r.name, key}].planted[value] && !r.owner.stored.lists(r.kind, key, value)
	}
	return !strings.HasPrefix(value, ours)
}

// isOurs reports whether the driver must still know a tag as its own. It may have given up those of an ignored key.
func (m *model) isOurs(r identity, key, value string) bool {
	if h := m.histories[place{r.name, key}]; h != nil && h.disowned[value] {
		return false
	}
	return value != "" && !m.isTheirs(r, key, value) && !m.ignored[key]
}

// differences returns the keys on which a resource is not as it should be.
func (m *model) differences(r resource) (wrong []string) {
	x := m.expect(r.identity)
	for key := range x.tags {
		if _, present := r.Tags[key]; !present {
			wrong = append(wrong, key)
		}
	}
	for key := range r.Tags {
		if !m.complies(r, key, x) {
			wrong = append(wrong, key)
		}
	}
	slices.Sort(wrong)
	return wrong
}

// complies reports whether a tag may stay on a resource.
func (m *model) complies(r resource, key string, x expectation) bool {
	have, want, h := r.Tags[key], x.tags[key], m.histories[place{r.name, key}]
	switch {
	// Without a policy its tags stay, and the class cannot override one that was enforced.
	case x.noPolicy && mayBePolicys(have) && (want == "" || x.source[key] == class && !strings.HasPrefix(have, ours+"-"+defaults)):
		return true
	case want == "":
		return !m.isOurs(r.identity, key, have) || h != nil && h.mayHaveFound(have)
	case x.source[key] == defaults:
		return h.mayHaveFound(have) || have == want && h.mayHaveFound(nothing)
	}
	return have == want
}

// deniesEntry reports whether the policy denies some entry that concerns a member.
func (m *model) deniesEntry(member *member) bool {
	if member.isVolume() && !m.tagsVolumes() {
		return false
	}
	for _, r := range m.resourcesOf(member) {
		x := m.expect(r.identity)
		for e, value := range m.entries {
			if !e.reaches(r.kind) || e.source == class || x.noPolicy && isPolicy(e.source) {
				continue
			}
			// Without the Secret, an ignored key is only compared.
			if x.noPolicy && m.asksFor(r.kind, e.key, r.Tags[e.key]) {
				continue
			}
			if x.ignored[e.key] || e.source == pool && (x.forbidden(e.key) || x.source[e.key] == enforced && x.tags[e.key] != value) {
				return true
			}
		}
	}
	return false
}
