package retag_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// sweeps makes several passes, and checks that each costs at most so many writes and changes no machine's message.
func (f *fleet) sweeps(wanted kv, first []*driver.UpdateMachineResponse, most int) {
	f.t.Helper()
	for range 5 {
		responses, writes := f.pass(wanted)
		if len(writes) > most || len(writes) == 0 {
			f.t.Errorf("a sweep made %d writes: %q", len(writes), writes)
		}
		for i, resp := range responses {
			equal(f.t, "message", resp.Message, first[i].Message)
		}
	}
}

func TestARefusedKeyFailsOnlyItselfAndCostsOnce(t *testing.T) {
	for name, c := range map[string]struct {
		batch, most int
		atomic      bool
		err         *driver.Error
	}{
		"one resource a write":  {batch: 1, most: 200 + 40, err: errPolicy},
		"atomic writes":         {batch: 1, most: 200 + 40, atomic: true, err: errPolicy},
		"batches":               {batch: 1000, most: 110, err: errPolicy},
		"a right that has keys": {batch: 1000, most: 110, err: errUnauthorized},
	} {
		t.Run(name, func(t *testing.T) {
			f, accepted := newFleet(t, 100), kv{"m": "1", "n": "1", "o": "1"}
			wanted, refused := maps.Clone(accepted), []string{"a", "b", "c", "y", "z"}
			for _, key := range refused {
				wanted[key] = "1"
			}
			f.batch, f.atomic, f.refuse = c.batch, c.atomic, setting(c.err, refused...)
			responses, writes := f.pass(wanted)
			if reasons(responses)[c.err.Reason] != 100 || len(writes) > c.most {
				t.Errorf("%v after %d writes", reasons(responses), len(writes))
			}
			for resource := range f.tags {
				equal(t, resource, f.of(resource), accepted)
			}
			// Each key is tried on a VM and on a disk.
			f.sweeps(wanted, responses, 2*len(refused))

			f.refuse = nil
			responses, _ = f.pass(wanted)
			equal(t, "once accepted", reasons(responses), map[driver.Reason]int{driver.Synced: 100})
		})
	}
}

func TestAKeyThatOneKindRefusesReachesTheOthers(t *testing.T) {
	for _, batch := range []int{1, 1000} {
		f := newFleet(t, 50)
		f.batch, f.refuse = batch, on("vm", errPolicy)
		responses, _ := f.pass(kv{"a": "1"})
		for i := range f.members {
			equal(t, "disk", f.of(fmt.Sprint("disk", i)), kv{"a": "1"})
		}
		f.sweeps(kv{"a": "1"}, responses, 1)
	}
}

func TestOneMachinesRefusalIsNotBlamedOnTheOthers(t *testing.T) {
	for _, err := range []error{errPolicy, errUnauthorized, driver.Refusal(driver.VMNotFound, "gone"), driver.Refusal(driver.TagLimitExceeded, "too many")} {
		for _, batch := range []int{1, 1000} {
			f := newFleet(t, 100)
			f.batch, f.refuse = batch, on("vm0", err)
			responses, writes := f.pass(kv{"a": "1"})
			equal(t, "reasons", reasons(responses), map[driver.Reason]int{driver.AsError(err).Reason: 1, driver.Synced: 99})
			if batch > 1 && len(writes) > 25 {
				t.Errorf("the search took %d writes", len(writes))
			}
		}
	}
}

func TestNamedCulpritsNeedNoSearch(t *testing.T) {
	f := newFleet(t, 100)
	f.batch, f.refuse = 1000, on("vm17", &driver.Error{Reason: driver.VMNotFound, Message: "gone", Culprits: []string{"vm17"}})
	responses, writes := f.pass(kv{"a": "1"})
	equal(t, "reasons", reasons(responses), map[driver.Reason]int{driver.VMNotFound: 1, driver.Synced: 99})
	equal(t, "writes", len(writes), 2)
}

func TestEachDeniedMachineIsTriedOnceAndTheOthersAreTagged(t *testing.T) {
	for batch, err := range map[int]error{1: errDenied, 1000: errUnauthorized} {
		f, wanted := newFleet(t, 200), kv{"a": "1", "b": "1"}
		f.batch, f.refuse = batch, func(resource string, _ driver.Change) error {
			if strings.HasPrefix(resource, "vm") && !slices.Contains([]string{"vm70", "vm199"}, resource) {
				return err
			}
			return nil
		}
		responses, writes := f.pass(wanted)
		equal(t, "reasons", reasons(responses), map[driver.Reason]int{driver.PermissionDenied: 198, driver.Synced: 2})
		if most := map[int]int{1: 400, 1000: 220}[batch]; len(writes) > most {
			t.Errorf("the search took %d writes", len(writes))
		}
		f.sweeps(wanted, responses, 9)
		f.refuse = nil
		f.settle(wanted)
	}
}

func TestARightForAWholeKindIsFoundMissingOnce(t *testing.T) {
	f := newFleet(t, 500)
	f.refuse = on("disk", &driver.Error{Reason: driver.PermissionDenied, Message: "no tags/write", WholeKind: true})
	responses, writes := f.pass(kv{"a": "1"})
	if reasons(responses)[driver.PermissionDenied] != 500 || len(writes) > 500+40 {
		t.Errorf("%v after %d writes", reasons(responses), len(writes))
	}
	f.sweeps(kv{"a": "1"}, responses, 3)
	f.refuse = nil
	f.settle(kv{"a": "1"})
}

func TestNewCredentialsAreNotToldOldRefusals(t *testing.T) {
	f := newFleet(t, 10)
	f.refuse = on("", errDenied)
	f.pass(kv{"a": "1"})
	f.job.Secret = map[string][]byte{"key": []byte("new")}
	_, writes := f.pass(kv{"a": "1"})
	equal(t, "VMs tried", len(slices.DeleteFunc(writes, func(write string) bool { return !strings.HasPrefix(write, "vm") })), 10)
}

func TestAKeyThatIsRefusedWithEveryValueIsLearntOnce(t *testing.T) {
	for _, batch := range []int{1, 1000} {
		f := newFleet(t, 500)
		f.batch, f.refuse, f.policy = batch, setting(errPolicy, "pool"), policyfile.Read("enforced: {instance: {pool: '${pool}'}}")
		responses, writes := f.pass(nil)
		if reasons(responses)[driver.PolicyDenied] != 500 || len(writes) > 5 {
			t.Errorf("%v after %d writes", reasons(responses), len(writes))
		}
		f.refuse = nil
		f.settle(nil)
	}
}

func TestAFewRefusedValuesDoNotKeepTheKeyFromTheOthers(t *testing.T) {
	for _, refused := range []int{4, 12} {
		f := newFleet(t, 50)
		f.policy, f.refuse = policyfile.Read("enforced: {instance: {pool: '${pool}'}}"), func(_ string, change driver.Change) error {
			if n, _ := strconv.Atoi(change.Set["pool"][1:]); n < refused {
				return errPolicy
			}
			return nil
		}
		// Each pass lets five others go first.
		for range refused / 5 {
			f.pass(nil)
		}
		responses, _ := f.pass(nil)
		equal(t, "reasons", reasons(responses), map[driver.Reason]int{driver.PolicyDenied: refused, driver.Synced: 50 - refused})
	}
}

func TestARequestThatFailsForNoKnownCauseIsHalved(t *testing.T) {
	f := newFleet(t, 400)
	f.batch, f.refuse = 500, func(_ string, change driver.Change) error {
		return map[bool]error{true: errBroken}[len(change.Resources) > 100]
	}
	responses, _ := f.pass(kv{"a": "1"})
	equal(t, "with a limit on its size", reasons(responses), map[driver.Reason]int{driver.Synced: 400})

	f.refuse = on("", errBroken)
	if responses, writes := f.pass(kv{"a": "2"}); reasons(responses)[driver.CloudError] != 400 || len(writes) > 8 {
		t.Errorf("in an outage: %v after %d writes", reasons(responses), len(writes))
	}
}

func TestALeaderThatGetsNoAnswerHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, answer := newFleet(t, 10), make(chan struct{})
		f.refuse = func(resource string, _ driver.Change) error {
			switch resource {
			case "vm0":
				<-answer
			case "vm9":
				close(answer)
			}
			return nil
		}
		responses, _ := f.pass(kv{"a": "1"})
		equal(t, "reasons", reasons(responses), map[driver.Reason]int{driver.Synced: 10})
	})
}

func BenchmarkPass(b *testing.B) {
	for _, size := range []int{1000, 10000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			f := newFleet(b, size)
			f.batch = 1000
			for i := 0; b.Loop(); i++ {
				f.pass(kv{"a": fmt.Sprint(i % 2), "b": "1", "c": "1", "d": "1", "e": "1", "f": "1", "g": "1", "h": "1"})
			}
		})
	}
}

func TestADiskWithAProblemOfItsOwnDoesNotKeepATagOffItsSibling(t *testing.T) {
	f := newFleet(t, 2)
	f.observed = func(o *driver.Observation) {
		if o.Resources[0].Name == "vm0" {
			o.Resources = append(o.Resources, driver.Resource{Kind: driver.Disk, Name: "sibling", TagSet: driver.TagSet{Tags: f.of("sibling")}})
		}
	}
	f.refuse = setting(errPolicy, "a")
	f.pass(kv{"a": "1"})
	f.add("disk1", kv{"a": "1"})
	f.refuse = on("disk0", errPolicy)
	for range 3 {
		f.pass(kv{"a": "1"})
	}
	equal(t, "tags", f.of("sibling"), kv{"a": "1"})
}

// The second disk is tried in each pass with a key that it refuses. That must not count as its turn with the other key.
func TestATurnWithOneKeyIsNoTurnWithAnother(t *testing.T) {
	f, wanted := newFleet(t, 2), kv{"a": "1", "b": "1"}
	f.add("disk0", kv{"a": "1"})
	f.refuse = setting(errPolicy, "a", "b")
	f.pass(wanted)
	f.refuse = func(resource string, change driver.Change) error {
		if resource == "disk0" {
			return errPolicy
		}
		return setting(errPolicy, "a")(resource, change)
	}
	for range 3 {
		f.pass(wanted)
	}
	equal(t, "tags", f.of("disk1"), kv{"b": "1"})
}

func TestSweepsStayCheapOnceEachResourceHasHadItsTurn(t *testing.T) {
	for name, c := range map[string]struct {
		most int
		err  *driver.Error
	}{
		"a refused key": {4, errPolicy},
		"a denied kind": {6, &driver.Error{Reason: driver.PermissionDenied, Message: "no tags/write", WholeKind: true}},
	} {
		t.Run(name, func(t *testing.T) {
			f, wanted := newFleet(t, 30), kv{"a": "1", "b": "1"}
			f.refuse = on("disk", c.err)
			responses, _ := f.pass(wanted)
			for range 20 {
				f.sweeps(wanted, responses, c.most)
			}
		})
	}
}
