package ledger_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

const vmDomain, netDomain, vmTags = tags.VMDomainPrefix, tags.NetworkDomainPrefix, tags.MapAnnotation

var (
	aws, azure, gcp = awstags.Rules, azuretags.Rules, gcptags.Rules
	start           = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

type kv = map[string]string

// pool is everything that asks for tags.
type pool struct {
	labels, annotations, class kv
	classNetwork, allow        []string
	disks                      []kv
	// policy is empty if there is none.
	policy string
	ledger.Situation
}

// asking returns a pool that asks for these tags.
func asking(wanted kv) pool {
	p := pool{annotations: kv{}}
	for key, value := range wanted {
		p.annotations[vmDomain+key] = value
	}
	return p
}

func (p pool) under(policy string) pool {
	p.policy = policy
	return p
}

// declared returns the pool's subject, with the plan's values entered in a stored ledger.
func (p pool) declared(rules *tags.Rules, stored string) *ledger.Subject {
	operator := tags.Operator{AllowNetwork: p.allow}
	if p.policy != "" {
		operator.Policy = policyfile.Read(p.policy)
	}
	class := tags.Class{Tags: p.class, Network: p.classNetwork, Disks: p.disks}
	s := ledger.Open(tags.NewPlan(rules, tags.Read(p.labels, p.annotations), class, operator), stored, p.Situation)
	s.Declare(start)
	return s
}

// history is one resource and its ledger over several passes.
type history struct {
	*ledger.Subject
	rules      *tags.Rules
	kind       tags.Kind
	have       kv
	now        time.Time
	incomplete bool
}

// newHistory starts from a first request that was settled long ago.
func newHistory(rules *tags.Rules, first pool, have kv) *history {
	h := &history{Subject: first.declared(rules, ""), rules: rules, kind: tags.Instance, have: maps.Clone(have), now: start}
	if first.allow != nil {
		h.kind = tags.Network
	}
	h.rest()
	return h
}

// rest lets the ledger come to rest, and writes nothing.
func (h *history) rest() {
	for range 2 {
		h.look()
		h.now = h.now.Add(time.Hour)
	}
}

func (h *history) ask(p pool) {
	h.Subject = ledger.Open(p.declared(h.rules, "").Plan, h.Stored(), p.Situation)
	h.Declare(h.now)
}

func (h *history) target() ledger.Target {
	return h.Target("VM", h.kind, nil)
}

// diff is the start of a pass.
func (h *history) diff() ledger.Delta {
	h.Note([]ledger.Reading{{Target: h.target(), Tags: h.have}}, !h.incomplete)
	return h.Diff(h.target(), h.have)
}

func (h *history) steps() []string {
	return words(h.diff())
}

// look is a pass in which nothing gets written.
func (h *history) look() ledger.Settled {
	h.diff()
	return h.settle(ledger.Progress{Target: h.target(), Before: h.have, After: h.have})
}

// write is a pass in which the cloud takes everything.
func (h *history) write() ledger.Settled {
	progress, d := ledger.Progress{Target: h.target(), Before: h.have}, h.diff()
	for _, step := range append(d.Set, d.Drop...) {
		switch one := (kv{step.Key: step.Value}); {
		case step.Hold != "":
			continue
		case step.Remove:
			h.have = h.rules.Apply(h.have, nil, one)
		default:
			h.have = h.rules.Apply(h.have, one, nil)
		}
		progress.Acknowledged = append(progress.Acknowledged, step)
	}
	progress.After = h.have
	return h.settle(progress)
}

func (h *history) settle(progress ledger.Progress) ledger.Settled {
	settled := h.Settle([]ledger.Progress{progress}, !h.incomplete, h.now)
	h.Subject = ledger.Open(h.Plan, h.Stored(), h.Situation)
	return settled
}

func (h *history) keys() []string {
	return slices.Sorted(maps.Keys(h.Ledger.Tags))
}

// stepsOn words the steps for one resource.
func stepsOn(s *ledger.Subject, kind tags.Kind, own, have kv) []string {
	target := s.Target(kind.String(), kind, own)
	s.Note([]ledger.Reading{{Target: target, Tags: have}}, true)
	return words(s.Diff(target, have))
}

// words gives each step as in "set a=1 (edit)". A hold takes the place of the cause.
func words(d ledger.Delta) (all []string) {
	for _, step := range append(d.Set, d.Drop...) {
		verb, note := "set", string(step.Cause)
		if step.Remove {
			verb = "remove"
		}
		if step.Hold != "" {
			note = string(step.Hold)
		} else if step.Precaution {
			note = "precaution"
		}
		all = append(all, fmt.Sprintf("%s %s=%s (%s)", verb, step.Key, step.Value, note))
	}
	return all
}

// numbered returns n tags whose keys sort as their numbers do.
func numbered(prefix string, n int, value string) kv {
	made := kv{}
	for i := range n {
		made[fmt.Sprintf("%s%03d", prefix, i)] = value
	}
	return made
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreUnexported(ledger.Ledger{}, ledger.Step{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
