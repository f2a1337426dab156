package model

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"
)

// gate makes concurrent code repeat itself. Its goroutines stop at the gate, and once all of them are idle, the seed
// picks the one that goes on. It works only in a synctest bubble.
type gate struct {
	random  *rand.Rand
	arrived chan struct{}

	mu      sync.Mutex
	waiting []turn
}

// turn is a goroutine that waits at the gate. Its name must tell it from the others, and be the same in every run.
type turn struct {
	name   string
	action func()
	taken  chan struct{}
}

func (t turn) take() {
	defer close(t.taken)
	t.action()
}

func newGate(random *rand.Rand) *gate {
	return &gate{random: random, arrived: make(chan struct{}, 1)}
}

// pass waits for the caller's turn, in which the goroutine that called run carries out the action.
func (g *gate) pass(name string, action func()) {
	t := turn{name, action, make(chan struct{})}
	g.mu.Lock()
	g.waiting = append(g.waiting, t)
	g.mu.Unlock()
	select {
	case g.arrived <- struct{}{}:
	default:
	}
	<-t.taken
}

// run calls work, and gives turns until it has returned.
func (g *gate) run(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	// A failed check ends this goroutine in the middle of a turn, and a bubble must not be left with others waiting.
	defer g.open(done)
	for {
		// Timers that end at the same instant fire in any order. An uneven pause between turns keeps them apart.
		time.Sleep(time.Millisecond + time.Duration(g.random.IntN(int(time.Millisecond))))
		synctest.Wait()
		if t, ok := g.next(); ok {
			t.take()
			continue
		}
		select {
		case <-done:
			return
		case <-g.arrived:
		}
	}
}

// open lets all through, without their actions, until the work is done.
func (g *gate) open(done <-chan struct{}) {
	for {
		if t, ok := g.next(); ok {
			close(t.taken)
			continue
		}
		select {
		case <-done:
			return
		case <-g.arrived:
		}
	}
}

func (g *gate) next() (turn, bool) {
	// A signal that is left over would cost a pause in some runs and not in others.
	select {
	case <-g.arrived:
	default:
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.waiting) == 0 {
		return turn{}, false
	}
	slices.SortFunc(g.waiting, func(a, b turn) int { return strings.Compare(a.name, b.name) })
	i := g.random.IntN(len(g.waiting))
	t := g.waiting[i]
	g.waiting = slices.Delete(g.waiting, i, i+1)
	return t, true
}
