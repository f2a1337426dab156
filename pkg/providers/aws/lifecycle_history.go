package aws

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
)

const (
	// lookupLag is how long lookups are given to show the effect of a request whose outcome is unknown.
	lookupLag = 15 * time.Second
	// maxHistories is far above the number of Machines that are being created at one time.
	maxHistories = 4096
)

// history is what this process knows of one Machine's creation. Without it, as after a restart, a changed launch
// request has to wait for lookupLag.
type history struct {
	// Mutex is held for the whole of a call that changes something.
	sync.Mutex
	// since is when this process first saw the Machine. Any request by another process was sent earlier.
	since time.Time
	// generation counts the Machine's instances that are known to be terminated.
	generation int
	attempts
	lastCreate createResult
	assignments
}

// createResult is how the Machine's last CreateMachine ended.
type createResult int

const (
	createUnknown createResult = iota
	createFailed
	createSucceeded
)

// attempts holds the outcomes of the launch requests for one generation, that is, for one instance of the Machine.
type attempts struct {
	// refused holds the digests of the requests that EC2 refused under the first token.
	refused []string
	// mismatched says that EC2 has refused the first token because it belongs to a different request.
	mismatched bool

	// Until showsBy, an instance may exist that lookups miss. sent is the digest of its request, if that is known.
	showsBy time.Time
	sent    string
	// region is where that instance would be.
	region string

	// instanceID and token are set once an instance is known to exist. nextProbe limits how often that token is resent.
	instanceID, token string
	nextProbe         time.Time
}

// lockHistory returns the Machine's history, which the caller must unlock.
func (p *Provider) lockHistory(machine *v1alpha1.Machine) *history {
	key := firstToken(machine, 0)
	p.historiesMu.Lock()
	h, ok := p.histories.Get(key)
	if !ok {
		h = p.newHistory(machine)
		p.histories.Add(key, h)
	}
	p.historiesMu.Unlock()
	h.(*history).Lock()
	return h.(*history)
}

func (p *Provider) newHistory(machine *v1alpha1.Machine) *history {
	h := &history{since: p.clock.Now()}
	if id, err := instanceID(machine.Status.LastKnownState); err == nil && strings.HasPrefix(machine.Status.LastKnownState, providerIDPrefix) {
		h.instanceID, h.token = id, firstToken(machine, 0)
		h.showsBy, h.nextProbe = h.since.Add(lookupLag), h.since.Add(lookupLag)
		h.region, h.lastCreate = regionOf(machine.Status.LastKnownState, ""), createFailed
	}
	return h
}

func (h *history) nextGeneration() {
	h.generation, h.attempts = h.generation+1, attempts{}
}

// mayBeHidden reports that this process has lately sent a launch whose instance EC2 may not know yet.
func (h *history) mayBeHidden(now time.Time) bool {
	return now.Before(h.showsBy)
}

// lookUp returns the instance that the Machine's launches may have left, whatever its tags, or nil.
func (h *history) lookUp(ctx context.Context, c *client, machine *v1alpha1.Machine) (*instance, error) {
	if h.instanceID != "" {
		return c.byID(ctx, h.instanceID)
	}
	return c.byToken(ctx, firstToken(machine, h.generation)[:sharedTokenLength])
}

// expect records that a request may have launched an instance. If two different requests may have, it clears
// the digest, because neither is then safe to repeat.
func (h *history) expect(region, digest string, showsBy, now time.Time) {
	if h.mayBeHidden(now) && h.sent != digest {
		digest = ""
	}
	h.region, h.sent = region, digest
	if showsBy.After(h.showsBy) {
		h.showsBy = showsBy
	}
}

// firstToken depends on nothing that can change between attempts, such as tags or user data.
func firstToken(machine *v1alpha1.Machine, generation int) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d", machine.Namespace, machine.Name, machine.UID, generation)))
}
