package sim

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// Kind is the kind of a Resource.
type Kind int

// The kinds, in the order in which resources are listed.
const (
	VM Kind = iota
	Disk
	NIC
)

func (k Kind) String() string {
	return [...]string{"VM", "disk", "NIC"}[k]
}

// Resource is something that exists in the cloud and carries tags.
type Resource struct {
	ID   string
	Kind Kind
	// Machine is the machine that it was made for, or empty for CSI volumes and the like.
	Machine string
	// Tags and NetworkTags are replaced, never changed in place, so a copy of a Resource stays valid.
	Tags        map[string]string
	NetworkTags []string
	// Version counts tag changes.
	Version int
	// Hidden VMs are missing from the lookups that can lag.
	Hidden bool
	// Fault is that of the launch which made a VM. A cloud may keep a VM whose launch failed.
	Fault LaunchFault

	previous map[string]string
	changes  []tagChange
}

// tagChange is when a resource's tags changed, and what they were until then.
type tagChange struct {
	at     time.Time
	before map[string]string
}

// SetTags replaces the tags.
func (r *Resource) SetTags(tags map[string]string) {
	r.changes = append(r.changes, tagChange{time.Now(), r.Tags})
	r.previous, r.Tags = r.Tags, tags
	r.Version++
}

// TagsAt returns the tags that the resource had at an earlier time, or its first ones if it is younger.
func (r *Resource) TagsAt(t time.Time) map[string]string {
	for _, change := range r.changes {
		if change.at.After(t) {
			return change.before
		}
	}
	return r.Tags
}

// View returns the tags that a read shows. A stale read misses the last change.
func (r *Resource) View(stale bool) map[string]string {
	if stale && r.Version > 0 {
		return r.previous
	}
	return r.Tags
}

// State is the cloud's content. It is reached only under the World's lock, which also guards what a
// cloud's package keeps beside it.
type State struct {
	resources map[string]*Resource
	byMachine map[string][]*Resource
	rules     rules
	// late holds the writes that have yet to land, while holding is set or after a LateWrite.
	late     []func()
	holding  bool
	hideNew  bool
	launches map[string]int
	// chosen holds the fault of each machine's latest launch, until that has made a VM.
	chosen   map[string]LaunchFault
	onDelete func(Resource)

	settings settingsState

	quotaScale float64
	buckets    map[Quota]*bucket
}

// Add stores a resource and returns it.
func (s *State) Add(r Resource) *Resource {
	if r.Kind == VM {
		r.Hidden, r.Fault = s.hideNew, s.chosen[r.Machine]
		delete(s.chosen, r.Machine)
		s.launches[r.Machine]++
	}
	s.resources[r.ID] = &r
	s.byMachine[r.Machine] = append(s.byMachine[r.Machine], &r)
	return &r
}

// Get returns a resource, or nil.
func (s *State) Get(id string) *Resource {
	return s.resources[id]
}

// Delete removes a resource if it exists.
func (s *State) Delete(id string) {
	if r := s.resources[id]; r != nil {
		if s.onDelete != nil {
			s.onDelete(*r)
		}
		delete(s.resources, id)
		s.byMachine[r.Machine] = slices.DeleteFunc(s.byMachine[r.Machine], func(other *Resource) bool { return other == r })
	}
}

// World is one cloud account.
type World struct {
	mu    sync.Mutex
	state State

	counts        map[Call]int
	writesByQuota map[Quota]int
	throttled     int
	hooks         []*Hook

	// idsMu guards ids, which are drawn both under mu and outside it.
	idsMu sync.Mutex
	ids   *rand.Rand
}

// NewWorld returns an empty account that enforces the documented quotas. Its IDs are random, so that node names differ
// between simulators that share a cluster.
func NewWorld() *World {
	return NewSeededWorld(rand.Uint64())
}

// NewSeededWorld is NewWorld with IDs that the seed fixes.
func NewSeededWorld(seed uint64) *World {
	return &World{
		ids: rand.New(rand.NewPCG(seed, 0)),
		state: State{
			resources:  map[string]*Resource{},
			byMachine:  map[string][]*Resource{},
			rules:      newRules(),
			launches:   map[string]int{},
			chosen:     map[string]LaunchFault{},
			quotaScale: 1,
			buckets:    map[Quota]*bucket{},
		},
		counts:        map[Call]int{},
		writesByQuota: map[Quota]int{},
	}
}

// NewID returns the number from which a cloud makes the name of a new resource or operation.
func (w *World) NewID() uint64 {
	w.idsMu.Lock()
	defer w.idsMu.Unlock()
	return w.ids.Uint64()
}

// Do runs f under the lock.
func (w *World) Do(f func(*State)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f(&w.state)
}

// Resources returns a machine's VM, disks and NICs, in that order.
func (w *World) Resources(machine string) (found []Resource) {
	w.Do(func(s *State) { found = snapshot(s.byMachine[machine]) })
	return found
}

// All returns every resource.
func (w *World) All() (found []Resource) {
	w.Do(func(s *State) { found = snapshot(slices.Collect(maps.Values(s.resources))) })
	return found
}

func snapshot(resources []*Resource) []Resource {
	copies := make([]Resource, len(resources))
	for i, r := range resources {
		copies[i] = *r
	}
	slices.SortFunc(copies, func(a, b Resource) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	return copies
}

// Launches returns how many VMs were ever made for a machine.
func (w *World) Launches(machine string) (n int) {
	w.Do(func(s *State) { n = s.launches[machine] })
	return n
}

// EditTags changes a resource's tags as another writer would.
func (w *World) EditTags(id string, edit func(tags map[string]string)) {
	w.Do(func(s *State) {
		if r := s.Get(id); r != nil {
			tags := map[string]string{}
			maps.Copy(tags, r.Tags)
			edit(tags)
			r.SetTags(tags)
		}
	})
}

// CatchUp makes even a stale read show every change so far.
func (w *World) CatchUp() {
	w.Do(func(s *State) {
		for _, r := range s.resources {
			r.previous = r.Tags
		}
	})
}

// WatchDeletes calls watch, under the World's lock, just before each resource goes.
func (w *World) WatchDeletes(watch func(Resource)) {
	w.Do(func(s *State) { s.onDelete = watch })
}

// HideNewVMs hides the VMs launched from now on. False reveals them all.
func (w *World) HideNewVMs(hide bool) {
	w.Do(func(s *State) {
		s.hideNew = hide
		for _, r := range s.resources {
			r.Hidden = r.Hidden && hide
		}
	})
}
