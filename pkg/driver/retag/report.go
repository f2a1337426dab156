package retag

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

var remedies = map[driver.Reason]string{
	driver.VMNotFound:       "if the VM is gone, delete the Machine",
	driver.VolumeNotFound:   "if the volume is gone, delete the PersistentVolume",
	driver.PermissionDenied: "check the credentials and grant them this right",
	driver.PolicyDenied:     "change the tag or the policy",
	driver.InvalidTag:       "correct or remove the tag",
	driver.TagLimitExceeded: "remove a tag",
}

// report gathers one subject's response.
type report struct {
	secret             map[string][]byte
	problems           []*problem
	changes, released  []driver.TagChange
	differs, transient bool
	// kept describes the found values that stay in place of a default.
	kept []string
	// dead says that the cloud shows the VM or volume as terminated.
	dead bool
	// volume says that the subject is a persistent volume, and settings that the pass is over settings.
	volume, settings bool
	// inspection says that the response is for a command, which lists the differences itself and retries nothing.
	inspection bool
	retryAfter time.Duration
}

// problem is one cause and everything that it affects.
type problem struct {
	reason driver.Reason
	cause  string
	// entries are printed as they are. keys and resources are printed together, as in `key "team" on VM i-0b2`.
	entries, keys, resources []string
}

func (r *report) problem(reason driver.Reason, entry, cause string) *problem {
	i := slices.IndexFunc(r.problems, func(p *problem) bool { return p.reason == reason && p.cause == cause })
	if i < 0 {
		i, r.problems = len(r.problems), append(r.problems, &problem{reason: reason, cause: cause})
	}
	p := r.problems[i]
	p.entries = appendNew(p.entries, entry)
	return p
}

func (r *report) keyProblem(reason driver.Reason, key, resource, cause string) {
	r.problem(reason, "", cause).about(key, resource)
}

func (p *problem) about(key, resource string) {
	p.keys, p.resources = appendNew(p.keys, tags.Quote(key)), appendNew(p.resources, resource)
}

func appendNew(items []string, item string) []string {
	if item == "" || slices.Contains(items, item) {
		return items
	}
	return append(items, item)
}

// failure adds an Account's error.
func (r *report) failure(err error) *problem {
	failure := driver.AsError(err)
	cause := r.oneLine(failure.Message)
	if reason := failure.Reason; failure.Lasts() {
		if r.volume && reason == driver.VMNotFound {
			reason = driver.VolumeNotFound
		}
		remedy := remedies[reason]
		if r.settings {
			remedy = settingsRemedies[reason]
		}
		return r.problem(reason, "", strings.TrimSuffix(cause+"; "+remedy, "; "))
	}
	r.transient, r.retryAfter = true, max(r.retryAfter, failure.RetryAfter)
	if failure.Reason == driver.Pending {
		return r.problem(driver.Pending, "", cause)
	}
	if !r.inspection {
		cause += "; this is being retried"
	}
	return r.problem(driver.CloudError, "", cause)
}

// keyFailure adds the error of one step. A Pending error names no key, so that the condition's message does not change
// during the wait.
func (r *report) keyFailure(key, resource string, err error) {
	if p := r.failure(err); p.reason != driver.Pending {
		p.about(key, resource)
	}
}

// response builds the subject's response. If there is no problem, the message comes from summary.
func (r *report) response(summary func() string) *driver.UpdateMachineResponse {
	resp := &driver.UpdateMachineResponse{Changes: r.changes, Released: r.released, Differs: r.differs, Transient: r.transient, RetryAfter: r.retryAfter}
	if len(r.problems) == 0 && r.differs {
		// Every difference should have a cause by now. Whatever went wrong, it must not read as Synced.
		r.failure(driver.Postponed(0, "another try"))
		resp.Transient = true
	}
	if len(r.problems) == 0 {
		resp.Reason, resp.Message = driver.Synced, summary()
		return resp
	}
	order := driver.Troubles
	if r.volume {
		order = driver.VolumeTroubles
	} else if r.settings {
		order = driver.SettingsTroubles
	}
	slices.SortStableFunc(r.problems, func(a, b *problem) int { return slices.Index(order, a.reason) - slices.Index(order, b.reason) })
	// Pending problems come and go, and would keep changing the message of a lasting problem.
	if r.problems[0].reason != driver.Pending {
		r.problems = slices.DeleteFunc(r.problems, func(p *problem) bool { return p.reason == driver.Pending })
	}
	isPreview := func(p *problem) bool { return p.reason == driver.Paused }
	if faults := slices.DeleteFunc(slices.Clone(r.problems), isPreview); r.inspection && len(faults) > 0 {
		r.problems = faults
	}
	sentences := make([]string, len(r.problems))
	for i, p := range r.problems {
		sentences[i] = p.String()
	}
	resp.Reason, resp.Message = r.problems[0].reason, strings.Join(sentences, ". ")
	// With this reason, Differs means that the VM is dead. A write that misses a VM does not show that, since a new VM can
	// be known to one API before another.
	if resp.Reason == driver.VMNotFound {
		resp.Differs = r.dead
	}
	return resp
}

func (p *problem) String() string {
	affected := p.entries
	if len(p.keys) == 1 {
		affected = append(affected, "key "+p.keys[0]+" on "+list(p.resources))
	} else if len(p.keys) > 1 {
		affected = append(affected, "keys "+list(p.keys)+" on "+list(p.resources))
	}
	return strings.TrimPrefix(list(affected)+": "+p.cause, ": ")
}

func list(items []string) string {
	const most = 8
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

// oneLine shortens a cloud's error text to one line, so that a long error does not crowd out the others. It redacts
// first, because a credential could not be found once it is truncated or its white space is changed.
func (r *report) oneLine(text string) string {
	const limit = 500
	text = driver.Redact(text, r.secret)
	runes := []rune(tags.Printable(strings.TrimRight(strings.Join(strings.Fields(text), " "), ".")))
	if len(runes) > limit {
		return string(runes[:limit]) + "…"
	}
	return string(runes)
}

// withLedgerRemedy words what is wrong with a stored ledger, and what to do about it.
func withLedgerRemedy(err error) string {
	if errors.Is(err, ledger.ErrNewer) {
		return tags.Quote(err.Error()) + "; run that driver again"
	}
	return tags.Quote(err.Error()) + "; correct or delete it"
}
