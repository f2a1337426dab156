// Package status says how far the current edit of tags or settings has got on each machine or volume of a live cluster.
package status

import (
	"cmp"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// State says whether a machine or a volume has its current tags, or a machine its settings.
type State string

const (
	// Synced machines have them.
	Synced State = "Synced"
	// Pending machines have no answer for them yet.
	Pending State = "Pending"
	// Blocked machines report a fault, or a pause, for them.
	Blocked State = "Blocked"
	// HeldBack machines lack them, and MCM will not pass them on.
	HeldBack State = "HeldBack"
	// LeftAlone volumes are not the driver's to tag.
	LeftAlone State = "LeftAlone"
)

// The reasons beside those of the condition.
const (
	NoVM          = "NoVM"
	NotCopied     = "NotCopied"
	NotReported   = "NotReported"
	Stale         = "Stale"
	OldMachineSet = "OldMachineSet"
	OldClass      = "OldClass"
	MachineFailed = "MachineFailed"
)

// The values of Report.Source.
const (
	FromMachines = "machines"
	FromNodes    = "nodes"
	FromVolumes  = "volumes"
)

// Report is one look at a cluster. Its JSON form is the output of "driver status -o json".
type Report struct {
	Source string `json:"source"`
	// Landed says that nothing is left to wait for, and that this is not because nothing was found.
	Landed   bool      `json:"landed"`
	Machines []Machine `json:"machines"`
	Pools    []Pool    `json:"pools"`
	Volumes  []Volume  `json:"volumes,omitzero"`
	// Problems keep the edit from counting as landed, and concern no single pool or volume.
	Problems []Problem `json:"problems,omitempty"`
	// Unread lists the namespaces that could not be read.
	Unread []Problem `json:"unread,omitempty"`
	// Skipped says what was left out on purpose.
	Skipped []Problem `json:"skipped,omitempty"`
	// Unverified lists what could not be seen, and was not waited for.
	Unverified []string `json:"unverified,omitempty"`
	// Unverifiable says that something can never be seen from here, so waiting would not help.
	Unverifiable bool `json:"-"`

	// open counts what is left to wait for. seen says that a synced machine or volume was found, and idle gives
	// the reason for which there is none to find.
	open int
	seen bool
	idle string
	// where completes the sentence that says that nothing was found.
	where string
}

// Problem is a statement about a whole namespace.
type Problem struct {
	Namespace string `json:"namespace,omitempty"`
	Message   string `json:"message"`
}

// Verdict is the state of a machine or a volume, with its reason.
type Verdict struct {
	State   State  `json:"state"`
	Reason  string `json:"reason"`
	Message string `json:"message,omitempty"`
}

// Machine is a Machine, or the Node that stands for it.
type Machine struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Pool      string `json:"pool"`
	Verdict
	// Settings is nil unless the pool or the policy asks for any.
	Settings *Verdict `json:"settings,omitempty"`
	// Tags are those that a synced Node shows.
	Tags tags.Synced `json:"tags,omitempty"`
}

// Volume is a PersistentVolume.
type Volume struct {
	// Namespace is that of the policy.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Claim is the namespace and name of its claim.
	Claim string `json:"claim,omitempty"`
	Verdict
	// Unmet says why the volume fails each --require and --absent that it fails.
	Unmet []string `json:"unmet,omitempty"`
}

// Pool counts a pool's machines by state.
type Pool struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Counts
	Settings Counts `json:"settings,omitzero"`
	// Unmet says why the pool fails each --require and --absent that it fails.
	Unmet []string `json:"unmet,omitempty"`
	// Awaiting lists what else keeps the edit from counting as landed.
	Awaiting []string `json:"awaiting,omitempty"`
}

// Counts are numbers of machines.
type Counts struct {
	Synced   int `json:"synced"`
	Pending  int `json:"pending"`
	Blocked  int `json:"blocked"`
	HeldBack int `json:"heldBack"`
}

func (c *Counts) count(state State) {
	*map[State]*int{Synced: &c.Synced, Pending: &c.Pending, Blocked: &c.Blocked, HeldBack: &c.HeldBack}[state]++
}

func (c *Counts) size() int {
	return c.Synced + c.Pending + c.Blocked + c.HeldBack
}

func (p *Pool) add(m Machine) {
	if p.count(m.State); m.Settings != nil {
		p.Settings.count(m.Settings.State)
	}
}

func (p *Pool) unmet(reasons ...string) {
	p.Unmet = union(p.Unmet, reasons...)
}

// union leaves out empty texts.
func union(list []string, more ...string) []string {
	for _, text := range more {
		if text != "" && !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

func newReport(source string) *Report {
	r := &Report{Source: source, Machines: []Machine{}, Pools: []Pool{}}
	if source == FromVolumes {
		r.Volumes = []Volume{}
	}
	return r
}

func (r *Report) addPool(pool Pool, c Criteria) {
	r.Pools = append(r.Pools, pool)
	r.seen = r.seen || pool.Synced > 0
	r.open += len(pool.Unmet) + len(pool.Awaiting)
	// A machine that has nothing to do with settings is as its pool wants it.
	settings := pool.Settings
	settings.Synced += pool.size() - settings.size()
	for _, counts := range []Counts{pool.Counts, settings} {
		r.open += counts.Pending + counts.Blocked
		// A pool in which no machine has the edit has not landed it, whatever is ignored.
		if !c.IgnoreHeldBack || counts.Synced == 0 {
			r.open += counts.HeldBack
		}
	}
}

// add takes in the report of another namespace.
func (r *Report) add(other *Report) {
	r.Machines, r.Pools = append(r.Machines, other.Machines...), append(r.Pools, other.Pools...)
	r.Volumes, r.Problems = append(r.Volumes, other.Volumes...), append(r.Problems, other.Problems...)
	r.Unverified, r.Skipped = union(r.Unverified, other.Unverified...), append(r.Skipped, other.Skipped...)
	r.Unverifiable = r.Unverifiable || other.Unverifiable
	r.open, r.seen, r.idle = r.open+other.open, r.seen || other.seen, cmp.Or(r.idle, other.idle)
}

// finish sorts the report, and decides whether the edit has landed.
func (r *Report) finish() *Report {
	r.Landed = (r.seen || r.idle != "") && r.open+len(r.Problems)+len(r.Unread) == 0
	slices.SortFunc(r.Machines, func(a, b Machine) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Name, b.Name))
	})
	slices.SortStableFunc(r.Pools, func(a, b Pool) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	slices.SortFunc(r.Volumes, func(a, b Volume) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Name, b.Name))
	})
	for _, problems := range [][]Problem{r.Problems, r.Unread, r.Skipped} {
		slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Namespace, b.Namespace) })
	}
	return r
}

// Empty reports whether there is no machine or volume to list.
func (r *Report) Empty() bool {
	return len(r.Machines)+len(r.Volumes) == 0
}
