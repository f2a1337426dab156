package aws

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const (
	// probes is how many resources of a kind must be refused alone, and alike, to speak for the rest.
	probes = 3
	// maxCalls bounds the requests for one list of IDs. It is enough to single out two or three of a thousand.
	maxCalls = 60
)

var resourceID = regexp.MustCompile(`\b(i|vol|eni)-[0-9a-f]{8,}\b`)

// target is one resource of a shared write.
type target struct {
	kind   driver.Kind
	id     string
	result *error
}

// delivery finds out whom a refusal is about. EC2 fails a request as a whole, for one resource or for all.
type delivery struct {
	request func(ids []string) error
	calls   int
	// halt is an error that is about no resource. It ends the delivery.
	halt error
}

// deliver makes the request for all targets and sets each one's result.
func deliver(targets []*target, request func(ids []string) error) {
	d := &delivery{request: request}
	targets, refusal := d.send(targets)
	if refusal == nil {
		return
	}
	// IAM statements, tag policies and the rules for keys often cover one kind of resource.
	byKind := map[driver.Kind][]*target{}
	for _, t := range targets {
		byKind[t.kind] = append(byKind[t.kind], t)
	}
	for _, kind := range []driver.Kind{driver.VM, driver.Disk, driver.NIC} {
		d.bisect(d.probe(byKind[kind]))
	}
}

// probe tries some targets alone, and returns the rest unless they would evidently be refused too.
func (d *delivery) probe(targets []*target) []*target {
	var last *failure
	for range min(probes, len(targets)) {
		// At random, so that no resource is misjudged by the same neighbours on every pass.
		i := rand.N(len(targets))
		_, refusal := d.send([]*target{targets[i]})
		targets = slices.Delete(targets, i, i+1)
		if refusal == nil || refusal.aboutID() || refusal.code == "TagLimitExceeded" || last != nil && last.code != refusal.code {
			return targets
		}
		last = refusal
	}
	for _, t := range targets {
		t.refuse(last)
	}
	return nil
}

func (d *delivery) bisect(targets []*target) {
	if targets, refusal := d.send(targets); refusal != nil && len(targets) > 1 {
		d.bisect(targets[:len(targets)/2])
		d.bisect(targets[len(targets)/2:])
	}
}

// send settles the targets, or returns a refusal and those whom it may be about. A lone target is always settled.
func (d *delivery) send(targets []*target) ([]*target, *failure) {
	for len(targets) > 0 {
		err := d.call(targets)
		refusal, ok := errors.AsType[*failure](err)
		if !ok || !refusal.aboutID() && tagReasons[refusal.code] == "" {
			d.halt = err
			for _, t := range targets {
				*t.result = err
			}
			break
		}
		if len(targets) == 1 {
			targets[0].refuse(refusal)
			return nil, refusal
		}
		rest := withoutMissing(targets, refusal)
		if len(rest) == len(targets) {
			return targets, refusal
		}
		targets = rest
	}
	return nil, nil
}

func (d *delivery) call(targets []*target) error {
	if d.halt != nil {
		return d.halt
	}
	if d.calls++; d.calls > maxCalls {
		return &driver.Deferred{After: 2 * time.Second, On: "another try, since EC2 refused other resources in the same request"}
	}
	ids := make([]string, len(targets))
	for i, t := range targets {
		ids[i] = t.id
	}
	return d.request(ids)
}

// withoutMissing settles the targets that a refusal names as missing, and returns the others.
func withoutMissing(targets []*target, refusal *failure) []*target {
	if !refusal.aboutID() {
		return targets
	}
	named := resourceID.FindAllString(refusal.words, -1)
	var rest []*target
	for _, t := range targets {
		if slices.Contains(named, t.id) {
			t.refuse(refusal)
		} else {
			rest = append(rest, t)
		}
	}
	return rest
}

func (t *target) refuse(refusal *failure) {
	switch {
	case refusal.aboutID() && t.kind == driver.VM:
		*t.result = vmNotFound(t.id)
	case refusal.aboutID():
		// The next read shows whether it is gone or only lags.
		*t.result = fmt.Errorf("%s failed: %s", refusal.action, refusal.code)
	default:
		// The ID in the text may be a probe's, and the condition names the resource anyway.
		message := resourceID.ReplaceAllString(refusal.Error(), "$1-…")
		*t.result = &driver.Fault{Reason: tagReasons[refusal.code], Message: message, KeyDependent: true}
	}
}
