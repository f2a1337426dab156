package audit

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// FieldRow is one field in which a machine differs from its class and settings. A row without a field stands for a
// machine that has no difference, or for something that could not be read.
type FieldRow struct {
	Namespace string `json:"namespace"`
	Pool      string `json:"pool"`
	Machine   string `json:"machine"`
	Field     string `json:"field"`
	// Setting is empty if the class asks for the value.
	Setting string `json:"setting"`
	// Wanted and Actual are nil for none.
	Wanted   *string      `json:"wanted"`
	Actual   *string      `json:"actual"`
	State    ledger.State `json:"state"`
	MendedBy string       `json:"mendedBy"`
	Why      string       `json:"why"`
	Checked  string       `json:"checked"`
}

var fieldRowColumns = []string{"namespace", "pool", "machine", "field", "setting", "wanted", "actual", "state", "mendedBy", "why", "checked"}

func (r FieldRow) cells() []string {
	return []string{r.Namespace, r.Pool, r.Machine, r.Field, r.Setting, ptr.Deref(r.Wanted, ""), ptr.Deref(r.Actual, ""), string(r.State), r.MendedBy, r.Why, r.Checked}
}

// takeFields is take for settings. A machine counts as one resource.
func (s *subject) takeFields(result driver.Result) {
	s.checked, s.unread = time.Now(), ""
	if result.Fields != nil {
		s.fields = result.Fields.Differences
	}
	// The rows or the namespace's failures explain these reasons.
	explained := []driver.Reason{driver.Synced, driver.Paused, driver.Pending, driver.Waiting, driver.NeedsReplacement, driver.PolicyInvalid}
	switch {
	case result.Fields == nil || !result.Fields.Complete:
		s.unread = cmp.Or(result.Message, "the cloud's answer was incomplete")
	case !slices.Contains(explained, result.Reason):
		s.problem = result.Message
	}
	if s.unread == "" || len(s.fields) > 0 {
		s.resources = []resource{{kind: tags.Instance}}
	}
}

func (n *Namespace) fieldRows() iter.Seq[FieldRow] {
	return rowsOf(n, (*subject).fieldRows, FieldRow{Namespace: n.Name, State: unread, Checked: timestamp(time.Now())})
}

func (s *subject) fieldRows(namespace string) (rows []FieldRow) {
	base := FieldRow{Namespace: namespace, Pool: s.pool, Machine: s.name, State: ledger.OK, Checked: timestamp(s.checked)}
	for _, d := range s.fields {
		row := base
		row.Field, row.Setting, row.Wanted, row.Actual, row.State, row.Why = d.Field, d.Setting, d.Wanted, d.Actual, ledger.Differs, d.Why
		switch {
		case d.UnderWay:
			row.MendedBy, row.Why = "cloud", "a change is under way"
		case !d.InPlace:
			row.MendedBy = "replacement"
		case d.Setting != "" || s.followsClass:
			row.MendedBy = "driver"
		default:
			row.MendedBy = "follow-class"
		}
		rows = append(rows, row)
	}
	if s.unread != "" {
		base.State = unread
	} else if len(rows) > 0 {
		return rows
	}
	return append(rows, base)
}

// fieldTable lists the fields that differ.
func fieldTable(n *Namespace) [][]string {
	rows := [][]string{{"POOL", "MACHINE", "FIELD", "SETTING", "WANTED", "ACTUAL", "MENDED BY"}}
	for row := range n.fieldRows() {
		if row.Why != "" {
			row.MendedBy += ": " + row.Why
		}
		if row.State == ledger.Differs {
			rows = append(rows, []string{row.Pool, row.Machine, row.Field, cmp.Or(row.Setting, "-"), valueCell(row.Wanted), valueCell(row.Actual), row.MendedBy})
		}
	}
	return rows
}
