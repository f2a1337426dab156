// Package plantable writes the report of "driver plan" for people.
package plantable

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Write writes a table for each pool, and a summary.
func Write(w io.Writer, r *plan.Report) error {
	var page terminal.Page
	for pool := range r.All {
		printPool(&page, pool)
		page.Linef("")
	}
	for _, title := range r.OnlyInBase {
		page.Linef("only in the base: %s", title)
	}
	if r.Reach != nil {
		for _, object := range r.Reach.Changed {
			page.Linef("changed: %s", object)
		}
		page.Linef("The edit changes %d of %s.", len(r.Reach.Changed), count(len(r.Reach.Changed)+r.Reach.Unchanged, "object"))
	}
	for _, note := range r.Notes {
		page.Linef("note: %s", note)
	}
	for _, problem := range r.Problems {
		page.Linef("refused: %s", problem)
	}
	for _, skipped := range r.Skipped {
		page.Linef("skipped: %s", skipped)
	}
	page.Linef("%s", summary(r))
	_, err := page.WriteTo(w)
	return err
}

func summary(r *plan.Report) string {
	line := count(len(r.Pools), "pool") + ", " + count(r.Refusals, "refusal")
	if r.Pools[0].Edit != nil {
		changes, introduced, settings := map[string]int{}, 0, 0
		for pool := range r.All {
			introduced, settings = introduced+len(pool.Edit.Introduced), settings+len(pool.Edit.Settings)
			for _, c := range pool.Edit.Changes {
				changes[c.Change]++
			}
		}
		line += fmt.Sprintf(" (%d new); %s added, %d changed, %d removed", introduced, count(changes[plan.Added], "tag"), changes[plan.Changed], changes[plan.Removed])
		if settings > 0 {
			line += "; " + count(settings, "change") + " of settings"
		}
	}
	if len(r.Skipped) > 0 {
		line += fmt.Sprintf("; %d skipped", len(r.Skipped))
	}
	if len(r.Ignored) > 0 {
		line += "; ignored: " + strings.Join(r.Ignored, ", ")
	}
	return line
}

func printPool(page *terminal.Page, p *plan.Pool) {
	page.Linef("%s", p.Title())
	// Gardener's own tags are the same in every pool, and would bury the user's.
	shown := slices.DeleteFunc(slices.Clone(p.Entries), func(e plan.Entry) bool { return e.Source == plan.FromGardener && e.Outcome != tags.Refused })
	if len(shown) > 0 {
		rows := [][]string{{"SOURCE", "KIND", "ENTRY", "TAG", "OUTCOME"}}
		for _, e := range shown {
			rows = append(rows, row(e))
		}
		page.Table("  ", rows)
	}
	page.Linef("  %s", slotsLine(p, len(p.Entries)-len(shown)))
	if len(p.Settings) > 0 {
		rows := [][]string{{"SOURCE", "SETTING", "OUTCOME"}}
		for _, s := range p.Settings {
			rows = append(rows, []string{s.Source, s.Name + "=" + s.Value, strings.TrimSuffix(string(s.Outcome)+": "+s.Why, ": ")})
		}
		page.Table("  ", rows)
	}
	if p.Policy != "" {
		page.Linef("  policy: %s", p.Policy)
	}
	for _, problem := range p.Problems {
		page.Linef("  refused: %s", problem)
	}
	for _, note := range p.Notes {
		page.Linef("  note: %s", note)
	}
	if p.Edit != nil {
		printEdit(page, p.Edit, p.Rules)
	}
}

func slotsLine(p *plan.Pool, gardeners int) string {
	line := fmt.Sprintf("%d of %d tag slots used", p.Slots.Used, p.Slots.Limit)
	if gardeners > 0 {
		line += fmt.Sprintf(", %d of them by Gardener", gardeners)
	}
	if disk, ok := p.SlotsByKind[tags.Disk.String()]; ok && disk != p.Slots {
		line += fmt.Sprintf("; %d on the fullest disk", disk.Used)
	}
	if nic, ok := p.SlotsByKind[tags.NIC.String()]; ok && nic != p.Slots {
		line += fmt.Sprintf("; %d on each NIC", nic.Used)
	}
	if p.NetworkSlots != nil {
		line += fmt.Sprintf("; %d of %d network tags", p.NetworkSlots.Used, p.NetworkSlots.Limit)
	}
	return line
}

func row(e plan.Entry) []string {
	tag, outcome := "-", string(e.Outcome)
	switch {
	case e.Tag == nil:
	case e.Tag.Network:
		tag = "network tag " + cell(e.Tag.Key)
	default:
		tag = cell(e.Tag.Key) + "=" + cell(e.Tag.Value)
	}
	switch {
	case e.Partial:
		outcome += " (only on " + listKinds(e.On) + ")"
	case e.OfOneDisk && len(e.On) > 0:
		outcome += " (only on the disks that list it)"
	}
	if e.Why != "" {
		outcome += ": " + e.Why
	}
	return []string{e.Source, e.Kind, cell(e.Key), tag, outcome}
}

func printEdit(page *terminal.Page, e *plan.Edit, rules *tags.Rules) {
	switch {
	case e.New:
		page.Linef("  The base has no such pool.")
	case len(e.Changes)+len(e.Settings) == 0 && e.Extension == "":
		page.Linef("  No tag differs from the base.")
	default:
		page.Linef("  Compared with the base:")
	}
	if e.Extension != "" {
		page.Linef("    %s", e.Extension)
	}
	var rows [][]string
	for _, c := range e.Changes {
		kinds := listKinds(c.On)
		if slices.Equal(c.On, rules.MachineKinds()) {
			kinds = tags.VM.String()
		}
		rows = append(rows, []string{c.Change, kinds, changeText(c)})
	}
	for _, c := range e.Settings {
		rows = append(rows, []string{c.Change, "setting", changeText(c)})
	}
	page.Table("    ", rows)
	for _, change := range e.Policy {
		page.Linef("    in the policy: %s", change)
	}
	for _, message := range e.Introduced {
		page.Linef("    new refusal: %s", message)
	}
}

func changeText(c plan.Change) string {
	text := cell(c.Key)
	switch {
	case slices.Contains(c.On, tags.Network):
	case c.To == nil:
		text += "=" + cell(*c.From)
	case c.From == nil:
		text += "=" + cell(*c.To)
	default:
		text += "=" + cell(*c.To) + ", was " + tags.Quote(*c.From)
	}
	if c.HeldBack != "" {
		text += " (held back: " + c.HeldBack + ")"
	}
	return text
}

func listKinds(kinds []tags.Kind) string {
	var names []string
	for _, kind := range kinds {
		names = append(names, kind.String())
	}
	return strings.Join(names, ", ")
}

// cell keeps one long text from widening a whole column. JSON has it in full.
func cell(text string) string {
	const limit = 72
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
