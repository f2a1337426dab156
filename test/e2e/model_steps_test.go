package e2e

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

type modelStep struct {
	name string
	take func(*model)
}

var (
	editStep           = modelStep{"edit a tag", (*model).editTag}
	renameStep         = modelStep{"rename a key", (*model).rename}
	interfereStep      = modelStep{"another writer edits a resource", (*model).interfere}
	dropTheirsStep     = modelStep{"drop a key that another writer took", (*model).dropTheirs}
	crashAndRevertStep = modelStep{"crash after a write, and revert", (*model).crashAndRevert}
	lateWriteStep      = modelStep{"crash, revert, and let the write land", (*model).crashAndLandLate}
	refuseStep         = modelStep{"rename to a refused key", (*model).refuseRename}
	pauseStep          = modelStep{"edit while paused", (*model).pause}

	modelRound = []modelStep{
		editStep, editStep, editStep, editStep, editStep, editStep, renameStep, renameStep,
		interfereStep, interfereStep, interfereStep, interfereStep, dropTheirsStep,
		crashAndRevertStep, lateWriteStep, refuseStep, pauseStep,
		{"grow", (*model).grow},
		{"crash, and overwrite another writer's value", (*model).crashAndOverwrite},
		{"crash at a Kubernetes write, and revert", (*model).crashAtKubernetesWrite},
		{"misspell a key", (*model).misspell},
		{"hold up a write, and edit another pool", (*model).holdUp},
	}
)

// sharedKey returns one of the few keys that the sources and the other writers all use.
func (m *model) sharedKey() string {
	return fmt.Sprint(modelPrefix, m.random.IntN(3))
}

func (m *model) editTag() {
	source, key := m.sources[m.random.IntN(len(m.sources))], m.sharedKey()
	if _, ok := source[key]; ok && m.random.IntN(3) > 0 {
		delete(source, key)
	} else {
		source[key] = fmt.Sprint("v", m.random.IntN(3))
	}
	m.publish()
}

func (m *model) rename() {
	m.renameTo(m.fresh(renamedPrefix))
}

func (m *model) renameTo(key string) {
	delete(m.sources[inLabel], m.renamed)
	m.renamed, m.sources[inLabel][key] = key, "1"
	m.publish()
}

func (m *model) someResource() string {
	resources := m.resourcesOfPool()
	return resources[m.random.IntN(len(resources))].ID
}

// editAsOther changes a resource as another writer, whose values the sidecar must then respect.
func (m *model) editAsOther(id string, edit func(kv)) {
	m.locked(func() {
		m.audit(false)
		m.world.EditTags(id, func(tags kv) {
			before := maps.Clone(tags)
			edit(tags)
			for key := range before {
				if tags[key] == "" {
					delete(m.others[id], key)
					m.disturbed.Insert(resourceKey{id, key})
				}
			}
			for key, value := range tags {
				if before[key] != value {
					m.others[id][key] = value
					m.disturbed.Insert(resourceKey{id, key})
				}
			}
		})
	})
}

func (m *model) interfere() {
	key, value, action := m.sharedKey(), m.fresh(foreignPrefix), m.random.IntN(4)
	m.editAsOther(m.someResource(), func(tags kv) {
		switch action {
		case 0:
			delete(tags, key)
		case 1:
			tags[strings.TrimPrefix(key, modelPrefix)+"-other"] = value
		default:
			tags[key] = value
		}
	})
}

// dropTheirs keeps the sidecar away until the key is dropped, or it would rightly repair the value.
func (m *model) dropTheirs() {
	key := m.fresh(modelPrefix + "taken")
	m.sources[inLabel][key] = "1"
	m.publish()
	m.settle()
	m.sidecar.Kill()
	m.editAsOther(m.someResource(), func(tags kv) { tags[key] = foreignPrefix })
	m.locked(func() { m.exposed.Delete(key) })
	m.dropAndRestart(key)
}

func (m *model) dropAndRestart(key string) {
	delete(m.sources[inLabel], key)
	m.publish()
	m.waitCopied(nil, pathKey+key)
	m.setFaulty(true)
	m.startSidecar(m.args...)
}

func (m *model) grow() {
	m.replicas = min(m.replicas+1, 4)
	m.scale(m.replicas)
}

// crashAndOverwrite has a new process overwrite the value, since client-go drops an object's events after the first 25.
func (m *model) crashAndOverwrite() {
	m.settle()
	m.sidecar.Kill()
	id, key := m.someResource(), m.fresh(modelPrefix+"overwritten")
	m.editAsOther(id, func(tags kv) { tags[key] = foreignPrefix })
	// After a further change, a stale read shows the value too. One that was never seen cannot be reported.
	m.editAsOther(id, func(kv) {})
	m.sources[inLabel][key] = "1"
	m.publish()
	m.setFaulty(true)
	m.startSidecar(m.args...)
	m.until(func() error {
		if len(m.events("TagOverwritten", fmt.Sprintf("%q from %q", key, foreignPrefix))) == 0 {
			return fmt.Errorf("%w: no event keeps the old value of %s on %s", onlyOurs, key, id)
		}
		return nil
	})
	delete(m.sources[inLabel], key)
	m.publish()
}

// withPassingTag asks for a new tag until the sidecar has died.
func (m *model) withPassingTag(arm func(key string, kill func()) (disarm func())) {
	key := m.fresh(modelPrefix + "passing")
	disarm := arm(key, m.sidecar.Kill)
	m.sources[inLabel][key] = "1"
	m.publish()
	m.await(m.sidecar.Exited(), "the crash")
	disarm()
	m.dropAndRestart(key)
}

// crashAtKubernetesWrite dies as a write of ours leaves, which may or may not land.
func (m *model) crashAtKubernetesWrite() {
	left := make(chan struct{}, 2)
	for range m.random.IntN(3) {
		left <- struct{}{}
	}
	m.withPassingTag(func(_ string, kill func()) func() {
		m.Proxy.BeforeWrite(func(w stack.Write) {
			if !w.Ours {
				return
			}
			select {
			case <-left:
			default:
				kill()
			}
		})
		return func() { m.Proxy.BeforeWrite(nil) }
	})
}

// crashAndRevert dies as soon as the cloud holds a new tag.
func (m *model) crashAndRevert() {
	m.withPassingTag(func(key string, kill func()) func() {
		return m.world.Intercept(sim.Hook{After: func(sim.Call) {
			if m.anyHolds(key, "1") {
				kill()
			}
		}})
	})
}

// crashAndLandLate dies with a write under way, which lands once the next process has reported the revert as synced.
func (m *model) crashAndLandLate() {
	m.settle()
	m.withPassingTag(func(_ string, kill func()) func() {
		return m.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
			if call.Kind != sim.TagWrite {
				return sim.None
			}
			kill()
			return sim.LateWrite
		}})
	})
	m.settle()
}

// refuseRename has the cloud refuse the new key, while one resource has no slot for it beside the old one.
func (m *model) refuseRename() {
	m.settle()
	old, refused, full := m.renamed, m.fresh(renamedPrefix), m.someResource()
	m.editAsOther(full, m.fill)
	m.locked(func() { m.full = full })
	m.world.Refuse(refused, sim.Policy)
	m.renameTo(refused)
	m.untilReported(driver.PolicyDenied)
	m.letPass(1, driver.PolicyDenied)

	passes := func() (n int) {
		for _, machine := range m.pool.Members() {
			n = max(n, m.answers(machine.Name, driver.PolicyDenied))
		}
		return n
	}
	before, version := passes(), m.resource(full).Version
	m.world.ResetCounts()
	m.letPass(3, driver.PolicyDenied)
	// A pass tries as many resources as one machine has, and one may be under way at either end. Trying each resource would cost
	// twice that or more. The resources take turns, and the full one's costs a removal, a second try and a put-back.
	const swap = 3
	perPass := len(m.world.Resources(m.resource(full).Machine))
	if writes, sweeps := m.world.Counts().Of(sim.TagWrite), passes()-before+2; writes > perPass*sweeps+swap {
		m.blame(refusedOnce, fmt.Errorf("%d writes in %d sweeps", writes, sweeps))
	}
	m.until(func() error {
		if m.resource(full).Tags[old] == "" {
			return fmt.Errorf("%s has not got %s back", full, old)
		}
		return nil
	})
	// It may give up its old key and get it back, but only once.
	if r := m.resource(full); r.Version > version+2 {
		m.blame(neverNeither, fmt.Errorf("the full resource %s was written %d more times, and has %v", full, r.Version-version, r.Tags))
	}

	m.setFaulty(true)
	m.rename()
	m.untilReported(driver.Synced)
	m.settle()
	m.locked(func() { m.full = "" })
	m.editAsOther(full, func(tags kv) {
		maps.DeleteFunc(tags, func(key, _ string) bool { return strings.HasPrefix(key, "filler") })
	})
}

// misspell drops a key by a slip in its prefix.
func (m *model) misspell() {
	m.settle()
	m.setFaulty(true)
	key, slip := m.fresh(modelPrefix+"doubted"), "vm.tag.gardener.cloud/"
	m.sources[inLabel][key] = "1"
	m.publish()
	m.untilReported(driver.Synced)
	delete(m.sources[inLabel], key)
	m.extra[slip+key] = "1"
	m.publish()
	m.untilReported(driver.InvalidTag)
	m.letPass(1, driver.InvalidTag)
	for _, machine := range m.pool.Members() {
		m.blame(doubtKeeps, m.tagged(machine.Name, kv{key: "1"}))
	}
	clear(m.extra)
	m.publish()
}

func (m *model) pause() {
	m.settle()
	m.world.ResetCounts()
	checkNoWrites := func() {
		if counts := m.world.Counts(); counts.Of(sim.TagWrite) > 0 {
			m.blame(nobodyStarves, fmt.Errorf("a paused pool made the calls %v", counts.Calls))
		}
	}
	m.extra[tags.SyncAnnotation] = tags.PausedValue
	m.rename()
	m.untilReported(driver.Paused, driver.Synced)
	checkNoWrites()
	// Before the pause has arrived, a stale read would rightly cause a repair.
	m.setFaulty(true)
	m.interfere()
	m.editTag()
	m.untilReported(driver.Paused)
	checkNoWrites()
	clear(m.extra)
	m.publish()
}

func (m *model) holdUp() {
	m.settle()
	if m.small == nil {
		m.small = m.otherPool()
	}
	arrived, release := m.stallFirst(sim.TagWrite)
	defer release()
	m.rename()
	m.await(arrived, "the write")
	round := m.fresh("v")
	m.small.edit(func(t *stack.Template) { *t = labels(kv{pathKey + "round": round}) })
	m.small.waitFor(driver.Synced)
	if m.pool.Reports(m.ctx, driver.Synced) == nil {
		m.blame(nobodyStarves, errors.New("the small pool's edit landed only after the held write had timed out and been repeated"))
	}
	// Other steps count the account's writes, and a stale read would rightly cause one in the small pool.
	m.small.edit(func(t *stack.Template) {
		t.Labels[editionLabel], t.Annotations = round, kv{tags.SyncAnnotation: tags.PausedValue}
	})
	m.small.waitCopied(kv{editionLabel: round})
}
