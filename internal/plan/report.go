package plan

import (
	"fmt"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Report is the result of Build. Its JSON form is the output of "driver plan -o json".
type Report struct {
	Pools []Pool `json:"pools"`
	// Volumes holds, for each namespace whose policy asks for it, the tags of every persistent volume.
	Volumes []Pool `json:"volumes,omitempty"`
	// Problems are refusals that concern no single pool.
	Problems []Problem `json:"problems,omitempty"`
	// Refusals counts the refused and denied entries and all problems.
	Refusals int `json:"refusals"`
	// Passed says that nothing is refused and that, if tags are required or there is a policy, nothing is Unchecked.
	Passed bool `json:"passed"`
	// Skipped says of each folder, file or object why it was not planned.
	Skipped []string `json:"skipped,omitempty"`
	// Unchecked holds those of Skipped that may hold pools, and were not left out on purpose.
	Unchecked []string `json:"-"`
	// OnlyInBase names the pools of Options.Base that the input lacks.
	OnlyInBase []string `json:"onlyInBase,omitempty"`
	// Reach is set if there is an Options.BasePolicy.
	Reach *Reach `json:"reach,omitempty"`
	// Notes are remarks that concern no single pool.
	Notes []string `json:"notes,omitempty"`
	// Ignored lists the other kinds in the input, with their API versions.
	Ignored []string `json:"ignored,omitempty"`
}

// Pool is a Shoot's worker, a MachineDeployment, a MachineSet, a Machine, or a class that none of them uses.
type Pool struct {
	File      string `json:"file"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Worker    string `json:"worker,omitempty"`
	Class     string `json:"class,omitempty"`
	Cloud     string `json:"cloud"`
	// Policy says where the operator's policy for this pool was read.
	Policy string `json:"policy,omitempty"`
	// Alike counts the owned Machines in the input that ask for the same, and are not listed.
	Alike int `json:"alike,omitempty"`

	Entries []Entry `json:"entries"`
	// Settings are sorted by name, after follow-class.
	Settings []Setting `json:"settings,omitempty"`
	// Slots are the VM's. SlotsByKind has those of the fullest resource of each kind.
	Slots       Slots            `json:"slots"`
	SlotsByKind map[string]Slots `json:"slotsByKind,omitempty"`
	// NetworkSlots is set on clouds that have network tags.
	NetworkSlots *Slots `json:"networkSlots,omitempty"`
	// Problems are refusals that concern no single tag.
	Problems []Problem `json:"problems,omitempty"`
	Notes    []string  `json:"notes,omitempty"`
	// Edit is set if there is a base to compare with.
	Edit *Edit `json:"edit,omitempty"`

	Rules *tags.Rules `json:"-"`

	// plan and policy are kept only for the comparison with a base.
	plan      *tags.Plan
	policy    *tags.Policy
	enrolment enrolment
	// asksForSettings says that the pool itself does, if only by mistake.
	asksForSettings bool
	// object names the object of the input that the pool comes from.
	object string
	// ofObject holds those Problems that are about the object as a whole.
	ofObject []Problem
}

// Title names the pool for people.
func (p *Pool) Title() string {
	title := p.Kind + " " + strings.TrimPrefix(p.Namespace+"/"+p.Name, "/")
	if p.Worker != "" {
		title += ", worker " + p.Worker
	}
	if p.Alike == 1 {
		title += " and 1 Machine like it"
	} else if p.Alike > 1 {
		title += fmt.Sprintf(" and %d Machines like it", p.Alike)
	}
	return fmt.Sprintf("%s on %s (%s)", title, p.Cloud, p.File)
}

// Slots says how many tags a resource would need, and how many the cloud allows.
type Slots struct {
	Used  int `json:"used"`
	Limit int `json:"limit"`
}

// Entry is one requested tag and what becomes of it.
type Entry struct {
	// Source is a tags.Source, or one of the sources below.
	Source string `json:"source"`
	// Kind says which resources the entry is for.
	Kind string `json:"kind"`
	// On lists the kinds of resource that get the tag from this entry.
	On []tags.Kind `json:"on,omitempty"`
	// Key and Value are as written.
	Key   string `json:"key"`
	Value string `json:"value"`
	// Tag is nil if the entry does not reach the cloud.
	Tag     *Tag         `json:"tag,omitempty"`
	Outcome tags.Outcome `json:"outcome"`
	Why     string       `json:"why,omitempty"`

	// Partial says that another entry wins on some kinds of resource, and OfOneDisk that the class gives the tag to single disks.
	Partial, OfOneDisk bool `json:"-"`

	// refusedKey is the cloud's key of a refused entry.
	refusedKey string
}

// Tag is a tag in the cloud's format.
type Tag struct {
	Key     string `json:"key"`
	Value   string `json:"value"`
	Network bool   `json:"network,omitempty"`
}

// The sources beside those of package tags.
const (
	FromProviderConfig = "providerConfig"
	FromGardener       = "gardener"
	FromDriver         = "driver"
)

// The outcomes beside those of package tags.
const (
	// Renamed entries are applied under another key or value.
	Renamed tags.Outcome = "renamed"
	// Dropped entries are worker labels of which Gardener makes no tag.
	Dropped tags.Outcome = "dropped"
	// Inactive entries are those of a Shoot that has the extension disabled.
	Inactive tags.Outcome = "inactive"
	// Skipped settings are those of the policy that the pool's VMs cannot take.
	Skipped tags.Outcome = "skipped"
)

func (e Entry) fails() bool {
	return e.Outcome == tags.Refused || e.Outcome == tags.Denied
}

func (e Entry) ofPolicy() bool {
	return e.Source == tags.FromEnforced.String() || e.Source == tags.FromDefaults.String()
}

// All yields the pools, and then the volumes.
func (r *Report) All(yield func(*Pool) bool) {
	for _, list := range [][]Pool{r.Pools, r.Volumes} {
		for i := range list {
			if !yield(&list[i]) {
				return
			}
		}
	}
}
