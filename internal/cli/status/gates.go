package status

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

const pausedPool = "tag-sync is paused, so nothing keeps the tags in place"

// Criteria say what counts as landed.
type Criteria struct {
	Clouds plan.Clouds
	// VolumeRules returns the rules of the cloud whose block storage a volume is, or nil.
	VolumeRules func(*corev1.PersistentVolumeSource) *tags.Rules
	Require     []require.Requirement
	// Absent holds keys that no resource may have from the driver.
	Absent []string
	// AbsentFromPool holds keys that no pool's own entries may ask for. A class or the policy may still set them.
	AbsentFromPool []string
	// IgnoreHeldBack counts an edit as landed without the machines that MCM will not give it.
	IgnoreHeldBack bool
	// AcceptUnverified lets a gate pass although the caller may not read the policy or the leases.
	AcceptUnverified bool
	// SkipOtherClouds leaves out the pools and volumes of clouds that the driver does not serve.
	SkipOtherClouds bool
}

// IsGate reports whether tags are named that must be there, or must not.
func (c Criteria) IsGate() bool {
	return len(c.Require)+len(c.Absent)+len(c.AbsentFromPool) > 0
}

// checkPlan says why a pool's plan fails the gates. The list may hold empty texts.
func (c Criteria) checkPlan(p *tags.Plan, class tags.Class) (unmet []string) {
	for _, requirement := range c.Require {
		unmet = append(unmet, requirement.CheckPlan(p))
	}
	for _, key := range c.Absent {
		unmet = append(unmet, checkAbsent(p, class, key))
	}
	return unmet
}

// checkPoolDropped says which of the keys a pool's own entries still ask for. The list may hold empty texts.
func checkPoolDropped(keys []string, rules *tags.Rules, request tags.Request, labels map[string]string) (unmet []string) {
	for _, key := range keys {
		why := checkAbsent(tags.NewPlan(rules, request, tags.Class{}, tags.Operator{}), tags.Class{}, key)
		if why == "" && labels[tags.PoolLabel] != "" && isPlainLabel(rules, labels, key) {
			why = present(key, "the pool has a label of that name, of which Gardener makes a tag")
		}
		unmet = append(unmet, why)
	}
	return unmet
}

// isPlainLabel reports whether Gardener would make a tag with this key of one of a pool's labels.
func isPlainLabel(rules *tags.Rules, labels map[string]string, key string) bool {
	isKey := func(other string) bool {
		return rules.Fold(require.CloudKey(rules, other)) == rules.Fold(require.CloudKey(rules, key))
	}
	for label := range labels {
		if isKey(label) || rules.EchoKey != nil && isKey(rules.EchoKey(label)) {
			return true
		}
	}
	return false
}

func checkAbsent(p *tags.Plan, class tags.Class, key string) string {
	cloudKey := require.CloudKey(p.Rules, key)
	if p.Ignores(cloudKey) {
		return present(key, "the operator's policy ignores the key, so the driver neither removes it nor looks at it; see driver audit --all")
	}
	for _, kind := range p.Kinds {
		if winner := p.Winner(kind, cloudKey); winner != nil {
			return present(key, winner.Name()+" asks for it")
		}
	}
	for _, own := range append([]map[string]string{nil}, class.Disks...) {
		if _, _, ok := p.Rules.Lookup(p.ReservedTags("", own), cloudKey); ok {
			return present(key, "it identifies the VM")
		}
		if _, _, ok := p.Rules.Lookup(own, cloudKey); ok {
			return present(key, "the class gives it to a disk")
		}
	}
	return ""
}

// checkFound judges the values that stay in place of a default. The plan does not show them, and the ledger does.
func (c Criteria) checkFound(p *tags.Plan, owned *ledger.Ledger) (unmet []string) {
	kinds := map[driver.Kind]tags.Kind{driver.Instance: tags.Instance, driver.Disk: tags.Disk, driver.Volume: tags.Volume}
	for _, requirement := range c.Require {
		key := p.Rules.Fold(require.CloudKey(p.Rules, requirement.Key))
		entry := cmp.Or(owned.Tags[key], &ledger.Entry{})
		for _, resource := range slices.Sorted(maps.Keys(entry.Found)) {
			word, _, _ := strings.Cut(resource, " ")
			kind, judged := kinds[driver.Kind(word)]
			if winner, _ := entry.Winner(kind); !judged || winner.By != tags.ByDefault {
				continue
			}
			if why := requirement.CheckTags(p, kind, map[string]string{key: entry.Found[resource].Value}); why != "" {
				unmet = append(unmet, why+"; "+tags.Printable(resource)+" had that value before the default came")
			}
		}
	}
	return unmet
}

// checkKept finds the tags that the plan has dropped and that stay all the same, although the machine is synced.
func (c Criteria) checkKept(p *tags.Plan, owned *ledger.Ledger) (unmet []string) {
	for _, key := range c.Absent {
		claim := owned.Tags[p.Rules.Fold(require.CloudKey(p.Rules, key))]
		switch {
		case claim == nil:
		case p.Operator.Policy == nil && slices.ContainsFunc(claim.Values, func(v ledger.Value) bool { return v.By.IsPolicy() && !v.Dropped }):
			unmet = append(unmet, present(key, "a policy set it, and its tags stay while its Secret is missing; to take them off, write {} as the policy"))
		case slices.ContainsFunc(claim.Values, func(v ledger.Value) bool { return v.By == tags.ByClassDisk && v.Dropped }):
			unmet = append(unmet, present(key, "the class gave it to a disk, and such tags are never removed"))
		}
	}
	return unmet
}

func present(key, why string) string {
	return "the tag " + tags.Quote(key) + " must be absent: " + why
}

// policyInLedger stands in for a policy that may not be read. A ledger lists the tags that the policy gave its machine.
func policyInLedger(owned *ledger.Ledger) string {
	var spec tags.PolicySpec
	sections := map[tags.Author]*tags.KindTags{tags.ByEnforced: &spec.Enforced, tags.ByDefault: &spec.Defaults}
	for key, claim := range owned.Tags {
		for _, value := range claim.Values {
			if !value.By.IsPolicy() || value.Dropped || !slices.Contains(tags.Kinds, value.Kind) {
				continue
			}
			written := sections[value.By].Of(value.Kind)
			if *written == nil {
				*written = map[string]string{}
			}
			(*written)[key] = policyfile.Literal(value.Text)
		}
	}
	return spec.Marshal()
}
