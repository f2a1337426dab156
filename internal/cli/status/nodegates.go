package status

import (
	"slices"

	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	useMachines = "; use the kubeconfig of the cluster that has the Machines"
	noTagsShown = "it has no current annotation " + tags.SyncedAnnotation + ", which is left out above 8 KiB"
)

// checkNode says why a Node fails the gates, and what it can never show. unmet may hold empty texts.
func (c Criteria) checkNode(n node) (unmet, unverifiable []string) {
	rules := n.plan.Rules
	unmet = checkPoolDropped(slices.Concat(c.Absent, c.AbsentFromPool), rules, n.request, n.labels)
	if n.request.Paused {
		unmet = append(unmet, pausedPool)
	}
	// The tags of any other Node are not known yet, and it keeps the gate shut in any case.
	if n.State != Synced {
		return unmet, nil
	}
	for _, requirement := range c.Require {
		switch why := requirement.CheckPlan(n.plan); {
		case identifies(rules, requirement.Key):
			if why != "" {
				unverifiable = append(unverifiable, reservedIsHidden(requirement.Key))
			}
		case n.Tags != nil:
			unmet = append(unmet, checkRequired(requirement, n))
		case why != "":
			unmet = append(unmet, "the pool itself does not ask for "+tags.Quote(requirement.String())+", and a Node shows no other tag if "+noTagsShown+useMachines)
		}
	}
	for _, key := range c.Absent {
		switch {
		case identifies(rules, key):
			unverifiable = append(unverifiable, reservedIsHidden(key))
		case n.Tags != nil:
			unmet = append(unmet, checkGone(key, n))
		// The tags of a class that Gardener has written are the pool's labels, and those that identify the cluster.
		case tags.DigestIn(n.reported.Message).Policy != "" || n.labels[tags.PoolLabel] == "":
			unverifiable = append(unverifiable, "a Node cannot show whether the class or the policy sets the tag "+tags.Quote(key)+" if "+noTagsShown+
				useMachines+", or --absent-from-pool for a tag that the pool had asked for")
		}
	}
	return unmet, unverifiable
}

func identifies(rules *tags.Rules, key string) bool {
	key = require.CloudKey(rules, key)
	return rules.Reserved(key) || key != "" && rules.Fold(key) == rules.Fold(rules.NameKey)
}

func reservedIsHidden(key string) string {
	return "Nodes do not show reserved keys such as " + tags.Quote(key) + useMachines
}

func checkRequired(requirement require.Requirement, n node) string {
	for _, r := range gated(n.Tags) {
		why := requirement.CheckTags(n.plan, r.Kind, r.Tags)
		switch {
		case why == "":
		case r.Kind == tags.Disk:
			return why + " (on a disk)"
		default:
			return why
		}
	}
	return ""
}

func checkGone(key string, n node) string {
	for _, set := range n.Tags {
		if _, _, ok := n.plan.Rules.Lookup(set, require.CloudKey(n.plan.Rules, key)); ok {
			return present(key, "the Nodes still list it among their machines' tags")
		}
	}
	return ""
}
