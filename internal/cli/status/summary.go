package status

import (
	"fmt"
	"maps"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Summary is one line that says what is left. It is safe for a terminal.
func (r *Report) Summary() string {
	summary, remarks := r.tally(), r.remarks(false)
	for _, v := range r.Volumes {
		for _, why := range v.Unmet {
			remarks = append(remarks, "volume "+v.Name+": "+why)
		}
	}
	if len(remarks) > 0 {
		summary += "; " + remarks[0]
	}
	if len(remarks) > 1 {
		summary += fmt.Sprintf(" (and %d more)", len(remarks)-1)
	}
	return tags.Printable(summary)
}

func (r *Report) tally() string {
	switch {
	case r.Empty() && r.idle != "" && r.open == 0:
		return "there are no " + r.Source + " to wait for, because " + r.idle
	case r.Empty():
		return "no " + r.Source + " found" + r.where
	}
	var ofTags, ofSettings []Verdict
	for _, m := range r.Machines {
		if ofTags = append(ofTags, m.Verdict); m.Settings != nil {
			ofSettings = append(ofSettings, *m.Settings)
		}
	}
	for _, v := range r.Volumes {
		ofTags = append(ofTags, v.Verdict)
	}
	if len(ofSettings) > 0 {
		return "tags: " + r.tallyOf(ofTags) + "; settings: " + r.tallyOf(ofSettings)
	}
	return r.tallyOf(ofTags)
}

func (r *Report) tallyOf(verdicts []Verdict) string {
	synced, others := 0, map[string]int{}
	for _, v := range verdicts {
		if v.State == Synced {
			synced++
		} else {
			others[v.Reason]++
		}
	}
	tally := fmt.Sprintf("%d of %d %s synced", synced, len(verdicts), r.Source)
	for _, reason := range slices.Sorted(maps.Keys(others)) {
		tally += fmt.Sprintf(", %d %s", others[reason], reason)
	}
	return tally
}

// remarks describes the problems of namespaces and pools, the most serious first.
func (r *Report) remarks(namespaces bool) []string {
	var remarks []string
	for _, unread := range r.Unread {
		remarks = append(remarks, "namespace "+unread.Namespace+" could not be read: "+unread.Message)
	}
	for _, problem := range r.Problems {
		if problem.Namespace != "" {
			problem.Message = "namespace " + problem.Namespace + ": " + problem.Message
		}
		remarks = append(remarks, problem.Message)
	}
	for _, pool := range r.Pools {
		name := pool.Name
		if namespaces && pool.Namespace != "" {
			name = pool.Namespace + "/" + name
		}
		for _, remark := range slices.Concat(pool.Unmet, pool.Awaiting) {
			remarks = append(remarks, "pool "+name+": "+remark)
		}
	}
	return remarks
}
