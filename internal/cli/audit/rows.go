package audit

import (
	"iter"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// Row is one tag of one resource. A row without a key stands for a resource that has no tag to show, or for
// something that could not be read.
type Row struct {
	Namespace string `json:"namespace"`
	// Pool is empty for a volume, and Machine is then the name of the PersistentVolume. Both are empty for a resource
	// that has neither.
	Pool     string `json:"pool"`
	Machine  string `json:"machine"`
	Kind     string `json:"kind"`
	Resource string `json:"resource"`
	Key      string `json:"key"`
	// Wanted is nil if nothing asks for the key, and Actual if the resource lacks it.
	Wanted  *string      `json:"wanted"`
	Actual  *string      `json:"actual"`
	State   ledger.State `json:"state"`
	Checked string       `json:"checked"`
	// Required is the requirement that the tag does not meet.
	Required string `json:"required,omitempty"`
}

var tagRowColumns = []string{"namespace", "pool", "machine", "kind", "resource", "key", "wanted", "actual", "state", "checked"}

func (r Row) cells() []string {
	wanted, _ := r.wantedText()
	return []string{r.Namespace, r.Pool, r.Machine, r.Kind, r.Resource, r.Key, wanted, ptr.Deref(r.Actual, ""), string(r.State), r.Checked}
}

// wantedText shows a requirement where the wanted value does not explain the state.
func (r Row) wantedText() (text string, ok bool) {
	switch {
	case r.Required != "" && (r.Wanted == nil || r.Actual != nil && *r.Wanted == *r.Actual):
		return "required: " + r.Required, true
	case r.Wanted == nil:
		return "", false
	}
	return *r.Wanted, true
}

// Problem is something that the rows do not explain.
type Problem struct {
	Namespace string `json:"namespace"`
	Pool      string `json:"pool"`
	// Machines names the Machines or PersistentVolumes that have the problem. It is empty for the whole namespace.
	Machines []string `json:"machines"`
	// Unread says that the problem kept the audit from looking. Otherwise it is a finding.
	Unread  bool   `json:"unread"`
	Message string `json:"message"`
}

// Pool sums up a pool, or a namespace's volumes, or its other resources that have no Machine.
type Pool struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Volumes   bool   `json:"volumes"`
	NoMachine bool   `json:"noMachine"`
	// Paused says that a sidecar would leave the differences of at least one machine as they are.
	Paused   bool `json:"paused"`
	Machines int  `json:"machines"`
	// Resources counts those that were read, and Unread the machines or volumes that were not read in full.
	Resources int `json:"resources"`
	Complying int `json:"complying"`
	Unread    int `json:"unread"`
}

func (n *Namespace) rows() iter.Seq[Row] {
	return rowsOf(n, (*subject).rows, Row{Namespace: n.Name, State: unread, Checked: timestamp(time.Now())})
}

// rowsOf yields the rows of each subject, and then forFailures if something in the namespace could not be read.
func rowsOf[R any](n *Namespace, rows func(s *subject, namespace string) []R, forFailures R) iter.Seq[R] {
	return func(yield func(R) bool) {
		for _, s := range n.subjects {
			for _, row := range rows(s, n.Name) {
				if !yield(row) {
					return
				}
			}
		}
		if len(n.failures) > 0 {
			yield(forFailures)
		}
	}
}

func (s *subject) rows(namespace string) (rows []Row) {
	base := Row{Namespace: namespace, Pool: s.pool, Machine: s.name, Checked: timestamp(s.checked)}
	for _, r := range s.resources {
		row := base
		row.Kind, row.Resource, row.State = string(r.kind), r.name, ledger.OK
		if r.notOurs {
			row.State = notOurs
		}
		if len(r.tags) == 0 && r.kind != tags.Network {
			rows = append(rows, row)
		}
		for _, t := range r.tags {
			row.Key, row.Wanted, row.Actual, row.State, row.Required = t.Key, t.Wanted, t.Actual, t.State, ""
			if t.unmet != nil {
				row.Required = t.unmet.requirements
			}
			rows = append(rows, row)
		}
	}
	if s.unread == "" {
		return rows
	}
	base.State = unread
	if s.kind == ofVolume {
		base.Kind = string(tags.Volume)
	}
	return append(rows, base)
}

func timestamp(t time.Time) string {
	return t.UTC().Format(time.RFC3339)
}

// problems lists each message once per pool.
func (n *Namespace) problems() (problems []Problem) {
	type key struct {
		pool, message string
	}
	index := map[key]int{}
	for _, s := range n.subjects {
		k := key{s.pool, s.unread + s.problem}
		if k.message == "" {
			continue
		}
		if _, ok := index[k]; !ok {
			index[k], problems = len(problems), append(problems, Problem{Namespace: n.Name, Pool: s.pool, Machines: []string{}, Unread: s.unread != "", Message: k.message})
		}
		if s.name != "" {
			problems[index[k]].Machines = append(problems[index[k]].Machines, s.name)
		}
	}
	for _, mistake := range n.mistakes {
		problems = append(problems, Problem{Namespace: n.Name, Machines: []string{}, Message: mistake})
	}
	for _, failure := range n.failures {
		problems = append(problems, Problem{Namespace: n.Name, Machines: []string{}, Unread: true, Message: failure})
	}
	return problems
}

// nearMisses names each key that a resource has in place of a required one.
func (n *Namespace) nearMisses() (notes []string) {
	for _, s := range n.subjects {
		for _, r := range s.resources {
			for _, t := range r.tags {
				if t.unmet == nil || t.unmet.nearMiss == "" {
					continue
				}
				if text := "Where " + tags.Quote(t.Key) + " is missing" + strings.Replace(t.unmet.nearMiss, ";", ",", 1) + "."; !slices.Contains(notes, text) {
					notes = append(notes, text)
				}
			}
		}
	}
	return notes
}

func (n *Namespace) pools() (pools []Pool) {
	for i, s := range n.subjects {
		if i == 0 || n.subjects[i-1].kind != s.kind || n.subjects[i-1].pool != s.pool {
			pools = append(pools, Pool{Namespace: n.Name, Name: s.pool, Volumes: s.kind == ofVolume, NoMachine: s.kind == ofNoMachine})
		}
		pool := &pools[len(pools)-1]
		resources, complying := s.count()
		pool.Resources, pool.Complying, pool.Paused = pool.Resources+resources, pool.Complying+complying, pool.Paused || s.paused
		if s.kind == ofMachine {
			pool.Machines++
		}
		if s.unread != "" {
			pool.Unread++
		}
	}
	return slices.Clip(pools)
}
