package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

func TestAnEditCostsOneListingAndASweepNoWrite(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.addPools(2, 3)
		f.subjects.ask(first, "red")
		advance(time.Second)
		if got := f.cloud.tagsOf(first); got["team"] != "red" {
			f.t.Fatalf("a second later the tags are %v", got)
		}
		advance(moment)
		f.want(first, driver.Synced, red)
		f.wantListings(1)
		f.wantPatchesAtMost(3)
		advance(2 * sweep)
		f.wantListings(2)
		f.wantPatchesAtMost(0)
	})
}

// The ledgers take 50 seconds at the client's rate limit.
func TestThePolicyTakesTwoListingsForANewKeyAndOneForANewValue(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		names := f.addPools(100, 10)
		f.cloud.behave(behavior{listing: 3 * time.Second})
		for _, edit := range []struct {
			cost     string
			listings int
		}{{"1", 2}, {"2", 1}} {
			f.enforce(kv{"cost": edit.cost})
			advance(4 * time.Minute)
			f.wantListings(edit.listings)
			for _, name := range names {
				f.want(name, driver.Synced, kv{"team": "blue", "cost": edit.cost})
			}
		}
	})
}

func TestOneEditOvertakesTheLedgersOfALargeOne(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		names := f.addPools(1, 400)
		f.enforce(kv{"cost": "1"})
		advance(2 * time.Second)
		f.subjects.ask(first, "red")
		advance(moment)
		if small, large := f.cloud.tagsOf(first), f.cloud.tagsOf(names[0]); small["team"] != "red" || large["cost"] != "" {
			f.t.Fatalf("the edited subject has %v, and the others %v", small, large)
		}
	})
}

func TestASubjectThatKeepsChangingCostsTheOthersOneListing(t *testing.T) {
	for _, c := range []struct {
		name            string
		restless        []string
		period, longest time.Duration
	}{
		{"every five seconds", []string{first}, 5 * time.Second, 25 * time.Second},
		{"twice a second", []string{first}, 500 * time.Millisecond, 25 * time.Second},
		{"within the others' pool", []string{"db0-0"}, 5 * time.Second, 35 * time.Second},
		{"twice a second within the others' pool", []string{"db0-0"}, 500 * time.Millisecond, 80 * time.Second},
		{"a whole pool", []string{"db2-0", "db2-1", "db2-2"}, 5 * time.Second, 25 * time.Second},
	} {
		t.Run(c.name, func(t *testing.T) {
			forBothKinds(t, func(f *fixture) {
				f.addPools(3, 3)
				f.cloud.behave(behavior{listing: 8 * time.Second})
				f.enforce(kv{"cost": "1"})
				for i := range int(c.longest / c.period) {
					advance(c.period)
					for _, name := range c.restless {
						f.subjects.ask(name, fmt.Sprint("team", i))
					}
				}
				for _, name := range []string{"db0-1", "db1-0"} {
					f.want(name, driver.Synced, kv{"team": "blue", "cost": "1"})
				}
				f.subjects.ask(c.restless[0], "red")
				advance(30 * time.Second)
				f.want(c.restless[0], driver.Synced, kv{"team": "red", "cost": "1"})
			})
		})
	}
}

func TestEditsOfOneSubjectAfterAnotherHoldUpNoOtherForLong(t *testing.T) {
	for name, c := range map[string]struct {
		slowness behavior
		// stride is how far apart, in the order in which they were added, two subjects are that are edited in a row.
		stride int
	}{
		"neighbours, during slow reads":  {behavior{listing: 8 * time.Second}, 1},
		"scattered, during slow reads":   {behavior{listing: 8 * time.Second}, 37},
		"neighbours, during slow writes": {behavior{rateLimit: 20 * time.Second}, 1},
		"scattered, during slow writes":  {behavior{rateLimit: 20 * time.Second}, 37},
	} {
		t.Run(name, func(t *testing.T) {
			forBothKinds(t, func(f *fixture) {
				const edits = 24
				names := f.addPools(60, 1)
				f.cloud.behave(c.slowness)
				f.enforce(kv{"cost": "1"})
				edited := map[string]bool{}
				for i := range edits {
					advance(5 * time.Second)
					name := names[i*c.stride%len(names)]
					f.subjects.ask(name, "red")
					edited[name] = true
				}
				for _, name := range append(names, first) {
					if !edited[name] {
						f.want(name, driver.Synced, kv{"team": "blue", "cost": "1"})
					}
				}
				advance(3 * time.Minute)
				for name := range edited {
					f.want(name, driver.Synced, kv{"team": "red", "cost": "1"})
				}
				// Each edit takes one listing of its own, or two while the policy's key is new to its subject.
				if got := len(f.cloud.takeListings()); got > 2*edits+6 {
					f.t.Fatalf("%d edits took %d listings", edits, got)
				}
			})
		})
	}
}

func TestAnEditStopsUnsentWritesHoweverOftenThePassWasStopped(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		names := f.addPools(8, 1)
		f.cloud.behave(behavior{rateLimit: time.Minute})
		for _, name := range names {
			f.subjects.ask(name, "wrong")
		}
		for _, name := range names {
			advance(5 * time.Second)
			f.subjects.ask(name, "blue")
		}
		for range 120 {
			advance(time.Second)
			for _, name := range names {
				if got := f.cloud.tagsOf(name); got["team"] != "blue" {
					f.t.Fatalf("%s has %v", name, got)
				}
			}
		}
	})
}

func TestAnEditStopsUnsentWrites(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.cloud.behave(behavior{rateLimit: 3 * time.Second})
		f.subjects.ask(first, "wrong")
		advance(time.Second)
		f.subjects.ask(first, "blue")
		for range 10 {
			if advance(time.Second); f.cloud.tagsOf(first)["team"] != "blue" {
				f.t.Fatalf("the tags are %v", f.cloud.tagsOf(first))
			}
		}
		f.want(first, driver.Synced, blue)
	})
}

func TestAWriteForADeletedSubjectDoesNotReachItsSuccessor(t *testing.T) {
	for name, gap := range map[string]time.Duration{"made again at once": 0, "made again later": 20 * time.Second} {
		t.Run(name, func(t *testing.T) {
			forBothKinds(t, func(f *fixture) {
				other := f.addPools(1, 1)[0]
				f.cloud.behave(behavior{rateLimit: time.Minute})
				f.subjects.ask(first, "red")
				f.subjects.ask(other, "red")
				advance(moment)
				f.wantListings(1)
				f.subjects.remove(first)
				advance(gap)
				f.wantListings(0)

				f.subjects.addSuccessor(first)
				f.cloud.setTags(first, kv{})
				advance(3 * time.Minute)
				if got := f.cloud.tagsOf(first); len(got) > 0 {
					f.t.Fatalf("the successor has %v", got)
				}
				f.want(other, driver.Synced, red)
			})
		})
	}
}

func TestASuccessorThatIsMadeDuringTheListingGetsNoWrite(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.cloud.behave(behavior{listing: time.Minute})
		f.subjects.ask(first, "red")
		advance(moment)
		f.subjects.remove(first)
		f.subjects.addSuccessor(first)
		f.cloud.setTags(first, kv{})
		advance(3 * time.Minute)
		if got := f.cloud.tagsOf(first); len(got) > 0 {
			f.t.Fatalf("the successor has %v", got)
		}
	})
}

func TestTransientErrorsBackOffAndShowWithTheFourth(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.cloud.answerAll(response{Reason: driver.CloudError, Transient: true})
		f.restart()
		advance(5 * time.Second)
		f.want(first, driver.Synced, blue)
		advance(7 * time.Minute)
		f.want(first, driver.CloudError, blue)
		f.wantGaps(1, 2, 4, 8, 16, 32, 64, 120, 120)
		f.cloud.behave(behavior{})
		advance(3 * time.Minute)
		f.want(first, driver.Synced, blue)
	})
}

func TestARetryWaitsAsLongAsTheDriverAsksButAnEditDoesNot(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.cloud.answerAll(response{Reason: driver.Pending, RetryAfter: 20 * time.Second})
		f.subjects.ask(first, "red")
		advance(65 * time.Second)
		f.wantGaps(20, 20, 20)
		f.want(first, driver.Pending, blue)
		f.cloud.behave(behavior{})
		f.subjects.ask(first, "green")
		advance(moment)
		f.want(first, driver.Synced, kv{"team": "green"})
	})
}

func TestALastingFaultWaitsForTheSweep(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.cloud.answerAll(response{Reason: driver.PermissionDenied, Differs: true})
		f.subjects.ask(first, "red")
		advance(10 * time.Minute)
		f.want(first, driver.PermissionDenied, blue)
		f.wantListings(1)
		f.cloud.behave(behavior{})
		advance(sweep)
		f.want(first, driver.Synced, red)
	})
}

func TestAYoungResourceThatAWriteDoesNotFindIsRetried(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		const young = "new-0"
		missTwice := func() {
			misses := 0
			f.cloud.behave(behavior{answer: func(asked) *response {
				if misses++; misses <= 2 {
					return &response{Reason: f.subjects.notFound(), Message: "delete it"}
				}
				return nil
			}})
		}
		wantRetried := func(want kv) {
			f.t.Helper()
			for range 40 {
				if advance(250 * time.Millisecond); f.subjects.reason(young) == driver.VMNotFound {
					f.t.Fatal("the user is told to delete a healthy Machine")
				}
			}
			f.want(young, driver.Synced, want)
		}
		missTwice()
		f.subjects.add(young)
		wantRetried(blue)

		f.t.Log("also after the cloud has shown it")
		missTwice()
		f.subjects.ask(young, "red")
		wantRetried(red)

		f.t.Log("an old one is reported, and left to the sweep")
		f.settle()
		missTwice()
		f.subjects.ask(young, "green")
		advance(time.Minute)
		f.want(young, f.subjects.notFound(), red)
		f.wantListings(1)
	})
}

func TestAYoungResourceThatStaysMissingIsReported(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.subjects.add("new-0")
		advance(moment)
		f.cloud.answerAll(response{Reason: f.subjects.notFound()})
		f.subjects.ask("new-0", "red")
		advance(30 * time.Second)
		f.want("new-0", f.subjects.notFound(), blue)
	})
}

func TestDriftThatWaitsForItsRepairIsNotSynced(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.cloud.setTags(first, red)
		f.cloud.behave(behavior{rateLimit: time.Minute})
		f.restart()
		advance(11 * time.Second)
		f.want(first, driver.Pending, red)
		advance(time.Minute)
		f.want(first, driver.Synced, blue)
	})
}

func TestADryRunWritesNothing(t *testing.T) {
	forBothKinds(t, func(f *fixture) {
		f.dryRun = true
		f.restart()
		advance(moment)
		f.subjects.ask(first, "red")
		advance(time.Minute)
		f.wantListings(2)
		f.wantPatchesAtMost(0)
		f.want(first, "", blue)
	})
}
