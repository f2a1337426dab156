package status

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
)

// WriteTable writes the report for people, with a column for the namespace if asked.
func (r *Report) WriteTable(w io.Writer, namespaces bool) error {
	namespaces = namespaces && r.Source != FromNodes
	var page terminal.Page
	table := func(rows [][]string) {
		for i := 0; i < len(rows) && !namespaces; i++ {
			rows[i] = rows[i][1:]
		}
		page.Table("", rows)
	}
	for _, rows := range [][][]string{
		r.machineRows("STATE", func(m *Machine) *Verdict { return &m.Verdict }),
		r.machineRows("SETTINGS", func(m *Machine) *Verdict { return m.Settings }),
	} {
		if len(rows) > 1 {
			table(rows)
			page.Linef("")
		}
	}
	if len(r.Pools) > 0 {
		table(r.poolRows())
	}
	if rows := r.tagRows(); len(rows) > 1 {
		page.Linef("")
		page.Table("", rows)
	}
	if len(r.Volumes) > 0 {
		table(r.volumeRows())
		page.Linef("")
		page.Linef("%s", r.tally())
	}
	for _, remark := range r.remarks(namespaces) {
		page.Linef("%s", remark)
	}
	for _, skipped := range r.Skipped {
		page.Linef("skipped in namespace %s: %s", skipped.Namespace, skipped.Message)
	}
	if len(r.Unverified) > 0 {
		heading := "This could not be verified:"
		if r.Source == FromNodes {
			heading = "This was read from Nodes, which cannot show:"
		}
		page.Linef("")
		page.Linef("%s", heading)
	}
	for _, item := range r.Unverified {
		page.Linef("- %s", item)
	}
	_, err := page.WriteTo(w)
	return err
}

func (r *Report) machineRows(heading string, verdictOf func(*Machine) *Verdict) [][]string {
	rows := [][]string{{"NAMESPACE", strings.ToUpper(strings.TrimSuffix(r.Source, "s")), "POOL", heading, "REASON", "MESSAGE"}}
	for _, m := range r.Machines {
		if v := verdictOf(&m); v != nil {
			rows = append(rows, []string{m.Namespace, m.Name, m.Pool, string(v.State), v.Reason, v.Message})
		}
	}
	return rows
}

func (r *Report) poolRows() [][]string {
	rows := [][]string{{"NAMESPACE", "POOL", "SYNCED", "PENDING", "BLOCKED", "HELD BACK"}}
	if slices.ContainsFunc(r.Pools, func(p Pool) bool { return p.Settings.size() > 0 }) {
		rows[0] = append(rows[0], "SETTINGS SYNCED")
	}
	for _, p := range r.Pools {
		settings := "-"
		if p.Settings.size() > 0 {
			settings = fmt.Sprintf("%d/%d", p.Settings.Synced, p.Settings.size())
		}
		rows = append(rows, []string{
			p.Namespace, p.Name, fmt.Sprintf("%d/%d", p.Synced, p.size()), strconv.Itoa(p.Pending), strconv.Itoa(p.Blocked), strconv.Itoa(p.HeldBack), settings,
		}[:len(rows[0])])
	}
	return rows
}

// tagRows lists each pool's tags once, with the number of its Nodes that have them.
func (r *Report) tagRows() [][]string {
	type tag struct{ pool, kind, text string }
	counts, sizes := map[tag]int{}, map[string]int{}
	for _, m := range r.Machines {
		sizes[m.Pool]++
		has := map[tag]bool{}
		for member, set := range m.Tags {
			kind, _, single := strings.Cut(member, " ")
			if single {
				kind = "some " + kind + "s"
			}
			for key, value := range set {
				has[tag{m.Pool, kind, key + "=" + value}] = true
			}
		}
		for t := range has {
			counts[t]++
		}
	}
	rows := [][]string{{"POOL", "NODES", "KIND", "TAG"}}
	// In reverse order, vm comes before the narrower kinds.
	for _, t := range slices.SortedFunc(maps.Keys(counts), func(a, b tag) int {
		return cmp.Or(cmp.Compare(a.pool, b.pool), cmp.Compare(b.kind, a.kind), cmp.Compare(a.text, b.text))
	}) {
		rows = append(rows, []string{t.pool, fmt.Sprintf("%d/%d", counts[t], sizes[t.pool]), t.kind, t.text})
	}
	return rows
}

func (r *Report) volumeRows() [][]string {
	rows := [][]string{{"NAMESPACE", "VOLUME", "CLAIM", "STATE", "REASON", "MESSAGE"}}
	for _, v := range r.Volumes {
		message := strings.Join(append([]string{v.Message}, v.Unmet...), "; ")
		rows = append(rows, []string{v.Namespace, v.Name, cmp.Or(v.Claim, none), string(v.State), v.Reason, message})
	}
	return rows
}
