package plan

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Finding is one reason for which plan fails.
type Finding struct {
	// Worker is empty for a finding about a Shoot as a whole, and for pools that are no workers.
	Worker  string
	Message string
	// OfPolicy marks a finding about an entry of the policy, which the pool's author cannot change.
	OfPolicy bool

	fault fault
}

// fault identifies a finding within its worker. It stays the same for as long as the text at fault is left alone,
// wherever the worker moves in its list.
type fault struct {
	code           code
	place, subject string
}

// JudgeShoot returns the findings for a Shoot, given as JSON. The policy may be nil. It is taken to be complete, so
// the Shoot's own providerConfig is not merged into it.
func JudgeShoot(shoot []byte, clouds Clouds, policy *tags.Policy, allowNetworkTags []string) ([]Finding, error) {
	b, err := planRequest(shoot, Options{Clouds: clouds, AllowNetworkTags: allowNetworkTags}, policy)
	if err != nil {
		return nil, err
	}
	var findings []Finding
	for _, problem := range b.Problems {
		findings = append(findings, problem.finding(""))
	}
	for i := range b.Pools {
		findings = append(findings, b.Pools[i].findings()...)
	}
	return findings, nil
}

// OptOutWarnings says for each worker which settings its new VMs will lack without the driver. It takes a Shoot and its
// policy as JudgeShoot does.
func OptOutWarnings(shoot []byte, clouds Clouds, policy *tags.Policy) (warnings []string, _ error) {
	b, err := planRequest(shoot, Options{Clouds: clouds}, policy)
	if err != nil {
		return nil, err
	}
	for _, pool := range b.Pools {
		applied := pool.appliedSettings()
		if delete(applied, followClass); len(applied) > 0 {
			warnings = append(warnings, "worker "+tags.Quote(pool.Worker)+": without the driver, new VMs will lack the settings "+
				strings.Join(slices.Sorted(maps.Keys(applied)), ", ")+"; running VMs keep them")
		}
	}
	return warnings, nil
}

func planRequest(shoot []byte, o Options, policy *tags.Policy) (*builder, error) {
	object, err := manifest.FromJSON("the request", groupShoot+"/v1beta1", kindShoot, bytes.TrimSpace(shoot))
	if err != nil {
		return nil, err
	}
	b := &builder{Options: o, webhook: true, finished: policy}
	return b, b.addShoot(object)
}

// Introduced returns the findings that an edit brings: those that the same worker did not have before it.
func Introduced(before, after []Finding) []Finding {
	type identity struct {
		worker string
		fault  fault
	}
	known := map[identity]bool{}
	for _, f := range before {
		known[identity{f.Worker, f.fault}] = true
	}
	return slices.DeleteFunc(slices.Clone(after), func(f Finding) bool { return known[identity{f.Worker, f.fault}] })
}

func (p *Pool) findings() []Finding {
	var findings []Finding
	for _, e := range p.Entries {
		if e.fails() {
			findings = append(findings, Finding{
				Worker: p.Worker, Message: fmt.Sprintf("%s %s is %s: %s", e.Source, tags.Quote(e.Key), e.Outcome, e.Why), OfPolicy: e.ofPolicy(),
				// The outcome is left out, since the operator's policy can change it.
				fault: fault{failedEntry, fmt.Sprintf("%s %s %q", e.Source, e.Kind, e.Key), e.Value},
			})
		}
	}
	for _, problem := range p.Problems {
		f := problem.finding(p.Worker)
		if slices.Contains(p.ofObject, problem) {
			f.Worker = ""
		}
		findings = append(findings, f)
	}
	return findings
}

func (p Problem) finding(worker string) Finding {
	return Finding{Worker: worker, Message: p.String(), fault: fault{p.code, p.place.anyOrder, p.subject}}
}
