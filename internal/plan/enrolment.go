package plan

import (
	"fmt"
	"slices"

	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// enrolment is what a Shoot's manifest says about our Gardener extension. Other kinds have the zero value.
type enrolment int

const (
	listed enrolment = iota + 1
	// unlisted Shoots have the driver only if the operator has turned it on for all.
	unlisted
	disabled
)

const (
	withoutDriver     = "running VMs keep the tags that they have, and new VMs get only those of their class"
	extensionDisabled = "the extension is disabled"
)

// enrol finds our extension among a Shoot's, and the one that was probably meant to be ours.
func (s *workerSet) enrol(extensions []shootExtension) {
	s.enrolment = unlisted
	for i, e := range extensions {
		switch {
		case e.Type == shootpolicy.ExtensionType && s.extension == nil:
			if s.extension, s.enrolment = &extensions[i], listed; e.Disabled {
				s.enrolment = disabled
			}
		case e.Type != shootpolicy.ExtensionType && looksLikeOurs(e.Type):
			s.misspelt = &extensions[i]
		}
	}
}

func looksLikeOurs(extensionType string) bool {
	return slices.ContainsFunc([]string{shootpolicy.ExtensionType, "mcm-driver", "extension-" + shootpolicy.ExtensionType, "gardener-extension-" + shootpolicy.ExtensionType},
		func(name string) bool {
			return name == extensionType || tags.NearMiss(name, map[string]string{extensionType: ""}) != ""
		})
}

// judgeEnrolment says, on the first of a Shoot's pools, why its tags would not land or may not.
func (b *builder) judgeEnrolment(s workerSet, pools []Pool) {
	first := &pools[0]
	remark := func(refused bool, why string) {
		if !refused {
			first.Notes = append(first.Notes, why)
			return
		}
		problem := Problem{code: notEnrolled, place: fieldAt("spec.extensions"), why: why}
		first.Problems, first.ofObject = append(first.Problems, problem), append(first.ofObject, problem)
	}
	switch policy := b.policyFor(s.shoot.TechnicalID, s.File); {
	case s.misspelt != nil:
		needsDriver := func(p Pool) bool { return p.asksForSettings || slices.ContainsFunc(p.Entries, Entry.needsDriver) }
		remark(s.misspelt.ProviderConfig != nil || slices.ContainsFunc(pools, needsDriver) || b.isGate(), fmt.Sprintf("the type %s looks misspelt; did you mean %q?", tags.Quote(s.misspelt.Type), shootpolicy.ExtensionType))
	case s.enrolment == disabled:
		remark(b.isGate(), "the extension "+shootpolicy.ExtensionType+" is disabled, so "+withoutDriver)
	case s.enrolment != unlisted:
	case policy == nil || policy.registration == nil:
		remark(false, "the Shoot does not list the extension "+shootpolicy.ExtensionType+", so these tags land only if the operator has turned the driver on for all Shoots")
	case !policy.registration.AutoEnabled:
		remark(len(b.Require) > 0, "the Shoot does not list "+shootpolicy.ExtensionType+" and the Extension has no autoEnable, so it gets these tags only once it opts in")
	}
}

// needsDriver reports whether an upstream sidecar would not set the tag on a new VM.
func (e Entry) needsDriver() bool {
	return e.Source != FromGardener && e.Source != FromDriver && (e.Source != tags.FromLabel.String() || tags.IsTagKey(e.Key))
}

// deactivate takes the tags that only the driver would set out of a pool that does without it.
func (p *Pool) deactivate() {
	for i, e := range p.Entries {
		if e.Tag != nil && e.needsDriver() {
			p.Entries[i] = Entry{Source: e.Source, Kind: e.Kind, Key: e.Key, Value: e.Value, Outcome: Inactive, Why: extensionDisabled}
		}
	}
}

// enrolmentChange says how an edit turns the driver off or on for a Shoot, or returns "".
func enrolmentChange(was, is enrolment) string {
	switch {
	case was == is || was == 0 || is == 0:
		return ""
	case is == disabled:
		return "the Shoot opts out of the driver: " + withoutDriver
	case is == listed:
		return "the Shoot opts in to the driver"
	case was == listed:
		return "the Shoot opts out of the driver, unless the operator has turned it on for all: " + withoutDriver
	}
	return "the Shoot no longer disables the driver"
}
