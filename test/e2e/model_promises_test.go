package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// promise is one of the things that the driver guarantees. The model's errors wrap the one that was broken.
type promise string

func (p promise) Error() string { return "broken promise: " + string(p) }

const (
	onlyOurs       promise = "we remove only values that we declared"
	nothingStrands promise = "nothing is stranded"
	neverNeither   promise = "a rename never leaves neither key"
	trueIsTrue     promise = "True is true"
	doubtKeeps     promise = "doubt about tags removes nothing"
	refusedOnce    promise = "a refusal costs once"
	nobodyStarves  promise = "nobody starves, and a pause stops writes"
	quiet          promise = "quiet when converged"
	vmsStay        promise = "no VM is replaced, duplicated or lost"
)

// note keeps err, if there is one, as a breach of a promise. It needs the lock.
func (m *model) note(broken promise, err error) {
	if err != nil && m.violation == nil {
		m.violation = fmt.Errorf("%w: %w", broken, err)
	}
}

func (m *model) blame(broken promise, err error) {
	m.locked(func() { m.note(broken, err) })
}

func (m *model) broken() (err error) {
	m.locked(func() { err = m.violation })
	return err
}

// audit checks what must hold at every moment. It runs under the lock, after each call that the cloud applies.
// landed says that several late writes were applied at once, so that an overwrite and a removal look like one step.
func (m *model) audit(landed bool) {
	for _, r := range m.resourcesOfPool() {
		if m.others[r.ID] == nil {
			m.others[r.ID] = kv{}
			maps.Copy(m.others[r.ID], r.Tags)
			maps.DeleteFunc(m.others[r.ID], func(key, _ string) bool { return strings.HasPrefix(key, modelPrefix) })
		}
		for key, theirs := range m.others[r.ID] {
			switch value, present := r.Tags[key]; {
			case value == theirs:
			case m.exposed.Has(key) && (present || landed):
				delete(m.others[r.ID], key)
			default:
				m.note(onlyOurs, fmt.Errorf("%s had the foreign tag %s=%s, and has %v", r.ID, key, theirs, r.Tags))
			}
		}
		if slices.ContainsFunc(slices.Collect(maps.Keys(r.Tags)), func(key string) bool { return strings.HasPrefix(key, renamedPrefix) }) {
			m.named.Insert(r.ID)
		} else if m.named.Has(r.ID) && r.ID != m.full {
			m.note(neverNeither, fmt.Errorf("%s has %v", r.ID, r.Tags))
		}
	}
}

// land applies the late writes, of which the sidecar learns nothing.
func (m *model) land() {
	m.locked(func() {
		before := m.resourcesOfPool()
		m.world.Land()
		for _, was := range before {
			now := m.resource(was.ID).Tags
			for key := range sets.KeySet(was.Tags).Union(sets.KeySet(now)) {
				if was.Tags[key] != now[key] {
					m.disturbed.Insert(resourceKey{was.ID, key})
				}
			}
		}
		m.audit(true)
	})
}

// differences returns the requested tags that resources lack, and the values of ours that they should not have.
func differences(resources []sim.Resource, want kv, excused sets.Set[resourceKey]) (missing, dropped error) {
	for _, r := range resources {
		for key := range sets.KeySet(r.Tags).Union(sets.KeySet(want)) {
			switch value := r.Tags[key]; {
			case value == want[key] || excused.Has(resourceKey{r.ID, key}):
			case want[key] != "":
				missing = fmt.Errorf("%s has %s=%q, want %q", r.ID, key, value, want[key])
			case strings.HasPrefix(key, modelPrefix) && !strings.HasPrefix(value, foreignPrefix):
				dropped = fmt.Errorf("the dropped tag %s=%s remains on %s", key, value, r.ID)
			}
		}
	}
	return missing, dropped
}

// checkConditions holds each True to the request that it names. Any later write is preceded by a new revision of
// the ledger, so the cloud's state counts if the Machine is the same before and after it is read.
func (m *model) checkConditions() {
	for _, machine := range m.pool.Members() {
		m.ids[machine.Name] = cmp.Or(m.ids[machine.Name], machine.Spec.ProviderID)
		c := condition.Find(machine.Status.Conditions)
		subject := condition.RequestOf(c)
		want, known := m.requests[subject.Digest]
		if c.Status != corev1.ConditionTrue || !known || subject.Revision != ledger.RevisionOf(machine.Annotations[tags.LedgerAnnotation]) {
			continue
		}
		var untrue error
		m.locked(func() { untrue = errors.Join(differences(m.resources(machine.Name), want, m.disturbed)) })
		if untrue != nil && m.unchanged(machine) {
			m.blame(trueIsTrue, fmt.Errorf("%s reports %q, but %w; its ledger is %s", machine.Name, c.Message, untrue, machine.Annotations[tags.LedgerAnnotation]))
		}
	}
}

func (m *model) unchanged(machine *v1alpha1.Machine) bool {
	list, err := m.machineClient().List(m.ctx, named(machine.Name))
	m.must(err)
	return len(list.Items) == 1 && list.Items[0].ResourceVersion == machine.ResourceVersion
}

// answers counts the passes that have ended in this reason for a machine, since the sidecar started. Unlike sweeps,
// they slow down with the sidecar.
func (m *model) answers(machine string, reason driver.Reason) int {
	return strings.Count(m.sidecar.Log(), fmt.Sprintf(`"The driver has answered" kind="Machine" name=%q reason=%q`, machine, reason))
}

// letPass waits until n more passes have ended in this reason for each machine.
func (m *model) letPass(n int, reason driver.Reason) {
	m.t.Helper()
	before := map[string]int{}
	for _, machine := range m.pool.Members() {
		before[machine.Name] = m.answers(machine.Name, reason)
	}
	m.untilEach(func(machine *v1alpha1.Machine) error {
		if got := m.answers(machine.Name, reason) - before[machine.Name]; got < n {
			return fmt.Errorf("%d of %d passes ended in %s for %s, which reports %v", got, n, reason, machine.Name, condition.Find(machine.Status.Conditions))
		}
		return nil
	})
}

// settle ends the faults and lands the late writes. The first pass that starts after that must leave the cloud as requested.
func (m *model) settle() {
	m.t.Helper()
	m.setFaulty(false)
	m.untilReported(driver.Synced)
	m.land()
	want := m.requested()
	// One pass may have read before the writes landed, or have got a stale answer.
	m.letPass(2, driver.Synced)
	m.untilReported(driver.Synced)
	m.locked(func() {
		missing, dropped := differences(m.resourcesOfPool(), want, nil)
		m.note(nothingStrands, dropped)
		m.note(trueIsTrue, missing)
		m.exposed, m.disturbed = sets.KeySet(want), sets.New[resourceKey]()
	})
}

// checkQuiet needs a settled pool. A ledger may still be stored, so there are a few tries. In a long run, each earlier edit is
// trimmed off the ledgers five minutes later, so a try does not count if it leaves them shorter than ever.
func (m *model) checkQuiet() {
	var writes error
	for tries, shortest := 0, len(m.ledgers()); tries < 4; {
		m.world.ResetCounts()
		m.Proxy.ResetWrites()
		m.letPass(2, driver.Synced)
		if m.world.Counts().Of(sim.TagWrite)+len(m.ownWrites()) == 0 {
			return
		}
		ledgers := m.ledgers()
		writes = fmt.Errorf("the cloud got %v, and Kubernetes %v; the ledgers are %s", m.world.Counts().Calls, m.ownWrites(), ledgers)
		if len(ledgers) < shortest {
			m.t.Logf("the ledgers were trimmed from %d to %d bytes", shortest, len(ledgers))
			shortest = len(ledgers)
		} else {
			tries++
		}
	}
	m.blame(quiet, writes)
}

func (m *model) ledgers() (all string) {
	for _, machine := range m.pool.Members() {
		all += machine.Annotations[tags.LedgerAnnotation]
	}
	return all
}

func (m *model) checkVMs() {
	members := m.pool.Members()
	for _, machine := range members {
		if m.world.Launches(machine.Name) != 1 || m.ids[machine.Name] != machine.Spec.ProviderID {
			m.blame(vmsStay, fmt.Errorf("the VM of %s was duplicated or replaced", machine.Name))
		}
	}
	resources := m.resourcesOfPool()
	for _, r := range resources {
		if !slices.ContainsFunc(members, func(machine *v1alpha1.Machine) bool { return machine.Name == r.Machine }) {
			m.blame(vmsStay, fmt.Errorf("%s belongs to no Machine", r.ID))
		}
	}
	m.locked(func() {
		if len(resources) < len(m.others) {
			m.note(vmsStay, fmt.Errorf("%d of %d resources are left", len(resources), len(m.others)))
		}
	})
}
