package engine

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestLanesTakeTurns(t *testing.T) {
	q, subjects := newQueue[struct{}]("", time.Second), map[string]*Subject[struct{}]{}
	defer q.ShutDown()
	add := func(name string, pass int) {
		if subjects[name] == nil {
			subjects[name] = &Subject[struct{}]{Name: name}
		}
		pool, _, _ := strings.Cut(name, "-")
		subjects[name].lane.Store(&lane{pool: pool, pass: pass})
		q.Add(subjects[name])
	}
	for _, name := range []string{"large-0", "large-1", "large-2", "large-3", "large-4", "small-0", "mid-0", "mid-1", "lone-0", "large-0"} {
		add(name, 1)
	}
	// An edit takes a subject out of its pass's lane.
	add("large-4", 0)
	add("lone-0", 0)
	var got []string
	for q.Len() > 0 {
		s, _ := q.Get()
		got = append(got, s.Name)
	}
	if want := "[large-0 small-0 mid-0 large-4 lone-0 large-1 mid-1 large-2 large-3]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
