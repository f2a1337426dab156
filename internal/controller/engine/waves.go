package engine

import (
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// wave identifies subjects that one cause has set on their way, and that should therefore share a pass: those of a pool,
// those that an edit of the policy has reached, or those that an earlier pass has left unfinished. Just one field is
// set.
type wave struct {
	pool   string
	policy bool
	pass   int
}

func (s *Subject[In]) ownWave() wave {
	return wave{pool: s.Pool}
}

// arrivals is when the first and the last of some subjects became ready.
type arrivals struct {
	first, last time.Time
	count       int
}

func (a *arrivals) add(at time.Time) {
	if a.count++; a.count == 1 || at.Before(a.first) {
		a.first = at
	}
	a.last = later(a.last, at)
}

// waveProgress is how far the subjects of a wave have got.
type waveProgress struct {
	ready arrivals
	// moreComing says that others are about to be ready. One whose ledger has failed is not, since that may last.
	moreComing bool
}

// poolCopy is an edit that has reached a pool's machine just now.
type poolCopy struct {
	digest    tags.Digest
	reachedAt time.Time
	// size counts the pool's machines, and behind those that ask for other tags. ready is about those that have the
	// edit, and hadPass says that some of them have been in a pass with it.
	size, behind int
	ready        arrivals
	hadPass      bool
}

// survey is what the subjects are doing at one time.
type survey[In any] struct {
	now time.Time
	// ready holds the subjects that are due for a pass.
	ready  []*Subject[In]
	waves  map[wave]*waveProgress
	copies map[string]*poolCopy
}

func newSurvey[In any](subjects map[string]*Subject[In], now time.Time) *survey[In] {
	v := &survey[In]{now: now, waves: map[wave]*waveProgress{}, copies: map[string]*poolCopy{}}
	for _, s := range subjects {
		if v.isDue(s) {
			if v.waves[s.wave] == nil {
				v.waves[s.wave] = &waveProgress{}
			}
			v.waves[s.wave].ready.add(s.readyAt)
			v.ready = append(v.ready, s)
		}
		// Only a recent edit counts, because MCM never copies one to a failed Machine, so a pool can stay mixed.
		if known := v.copies[s.Pool]; s.Pool != "" && now.Sub(s.copiedAt) < copyStall && (known == nil || s.copiedAt.After(known.reachedAt)) {
			v.copies[s.Pool] = &poolCopy{digest: s.Digest, reachedAt: s.copiedAt}
		}
	}
	for _, s := range subjects {
		if progress := v.waves[s.wave]; progress != nil && (s.Stage == Changed || s.Stage == Declaring || s.Stage == Storing || s.Stage == Reading) {
			progress.moreComing = true
		}
		if copying := v.copies[s.Pool]; copying != nil {
			v.count(copying, s)
		}
	}
	return v
}

func (v *survey[In]) isDue(s *Subject[In]) bool {
	return s.Stage == Ready && !s.readyAt.After(v.now)
}

func (v *survey[In]) count(c *poolCopy, s *Subject[In]) {
	switch c.size++; {
	case s.Digest != c.digest:
		c.behind++
	case v.isDue(s):
		c.ready.add(s.readyAt)
	case s.Stage == Idle || s.Stage.InPass():
		c.hadPass = true
	}
}

// waits reports whether a ready subject waits for others that are on their way: for MCM to copy an edit to the rest of
// its pool, or for the ledgers of its wave to be stored.
func (v *survey[In]) waits(s *Subject[In]) bool {
	if c := v.copies[s.Pool]; c != nil && c.behind > 0 {
		// A machine that has not got the edit yet is left out, because the edit would stop the pass when it arrives.
		if s.Digest != c.digest {
			return v.now.Sub(s.readyAt) < longestCopyWait
		}
		// While the copy lasts, some of the pool's ledgers are always being stored, so they are not waited for.
		if s.wave == s.ownWave() {
			waited := v.now.Sub(c.ready.first)
			return waited < firstCopyWait || waited < longestCopyWait && c.hadPass && 2*c.ready.count < c.size
		}
	}
	w := v.waves[s.wave]
	return w.moreComing && v.now.Sub(w.ready.last) < storeStall && v.now.Sub(w.ready.first) < longestStoreWait
}
