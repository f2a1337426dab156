package azure_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

// These tests use errors in the shapes that Azure's users report.

func wrapped(failure azuresim.Failure, times int) azuresim.Failure {
	failure.Wraps = times
	return failure
}

func TestOneBusyOrThrottledResourceAloneWaits(t *testing.T) {
	t.Parallel()
	asConflict := wrapped(azuresim.EmptyBucket("UpdateVMResource"), 1)
	asConflict.Status = 409
	for name, c := range map[string]struct {
		resource string
		failure  azuresim.Failure
		words    string
	}{
		"NIC in another operation":     {"vm0000-nic", azuresim.BusyNIC("RetryableErrorDueToAnotherOperation"), "another operation"},
		"NIC whose subnet is updating": {"vm0000-nic", azuresim.BusyNIC("ReferencedResourceNotProvisioned"), "another operation"},
		"NIC, wrapped":                 {"vm0000-nic", wrapped(azuresim.BusyNIC("RetryableErrorDueToAnotherOperation"), 1), "another operation"},
		"VM":                           {"vm0000", azuresim.EmptyBucket("UpdateVMResource"), "this one resource"},
		"VM, wrapped":                  {"vm0000", wrapped(azuresim.EmptyBucket("UpdateVMResource"), 1), "this one resource"},
		"VM, wrapped as a conflict":    {"vm0000", asConflict, "this one resource"},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(f *fixture) {
				machines := f.fleet(6, blue)
				f.cloud.FailOn("Tags.Update", c.resource, c.failure)
				start := time.Now()
				results := f.pass(machines...)
				f.equal("the others were held up", time.Since(start) >= 10*time.Second, false)
				f.equal("writes", f.calls("Tags.Update"), 4*len(machines))
				for _, m := range machines[1:] {
					f.equal(m.Name, results[m.Name].Reason, driver.Synced)
				}
				waiting := results["vm0000"]
				f.equal("waits as asked", waiting.Reason == driver.Pending && waiting.RetryAfter >= time.Duration(c.failure.RetryAfter)*time.Second, true)
				f.contains(waiting.Message, c.words)
			})
		})
	}
}

func TestSubscriptionsBucketInTheDetailsHoldsBackOnlyItsOwnCalls(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.fleet(2, nil)
		throttle := azuresim.EmptyBucket("UpdateVMSubscriptionMaximum")
		throttle.RetryAfter = 600
		f.cloud.FailOn("Tags.Update", "vm0000", throttle)
		for _, name := range []string{"vm0000", "vm0001"} {
			_, err := f.write(f.change(name, vm, blue, nil))
			f.wantFailure(err, driver.Pending, "throttling")
		}
		_, err := f.write(f.change("vm0001", nic, blue, nil))
		f.must(err)
	})
}

func TestWrappedErrorCountsAsTheInnerOne(t *testing.T) {
	t.Parallel()
	for reason, inner := range map[driver.Reason]azuresim.Failure{
		driver.InvalidTag:       failure(400, "InvalidTagName", "The name is reserved."),
		driver.TagLimitExceeded: failure(400, "TooManyTags", "There are too many."),
		driver.PolicyDenied:     failure(403, "RequestDisallowedByPolicy", "It was disallowed."),
		driver.CloudError:       failure(409, "ScopeLocked", "The scope is locked."),
	} {
		for times := 1; times <= 2; times++ {
			t.Run(fmt.Sprint(reason, "/", times), func(t *testing.T) {
				f := setup(t)
				f.adopt("vm", nil)
				f.cloud.Fail("Tags.Update", wrapped(inner, times))
				_, err := f.write(f.change("vm", nic, blue, nil))
				f.wantFailure(err, reason)
				f.equal("message", driver.AsError(err).Message, inner.Code+": "+inner.Message)
			})
		}
	}
}

func TestProviderErrorWithoutAnInnerOneKeepsItsWords(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	for _, words := range []string{"null", "The provider did not answer.", `{"error":{}}`} {
		f.cloud.Fail("Tags.Update", failure(409, "ProviderError", words))
		_, err := f.write(f.change("vm", nic, blue, nil))
		f.wantUnknown(err, "ProviderError: "+words)
	}
}

func TestOperationOfTheTagsAPIItselfIsPolled(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.cloud.OwnTagOperations(true)
	f.cloud.SlowOperations(1)
	change := f.change("vm", osDisk, blue, nil)
	f.world.ResetCounts()
	after, err := f.write(change)
	f.must(err)
	f.equal("team", after.Tags["team"], "blue")
	f.wantCalls("calls", map[string]int{"Disks.Get": 1, "Tags.Get": 1, "Tags.Update": 1, "Tags.GetOperation": 2})
}

func TestLaunchSearchesAmongItsTagsOnlyIfTheRefusalMayBeAboutOne(t *testing.T) {
	t.Parallel()
	policy := func(fields ...string) azuresim.Failure {
		return azuresim.Failure{Status: 403, Code: "RequestDisallowedByPolicy", Message: "Resource 'vm' was disallowed by policy.", PolicyFields: fields}
	}
	for name, c := range map[string]struct {
		refusal  azuresim.Failure
		searches bool
	}{
		"a policy on sizes":           {policy("type", "properties.hardwareProfile.vmSize"), false},
		"a policy on locations":       {policy("location"), false},
		"a policy on a tag":           {policy("type", "tags[team]"), true},
		"a policy on a tag's pattern": {policy("[length(field('Tags.team'))]"), true},
		"a policy that tells nothing": {policy(), true},
		"a service tag":               {failure(400, "InvalidParameter", "The service tag Storage.Nowhere is unknown."), false},
		"a tag, by its words":         {failure(400, "InvalidParameter", "The tag value is not allowed."), true},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.cloud.Fail("VirtualMachines.Create", c.refusal)
			f.wantError(f.create(newMachine("vm", blue)), codes.Internal, c.refusal.Code)
			f.equal("further launches", f.calls("VirtualMachines.Create") > 1, c.searches)
		})
	}
}

func TestLackOfCapacityCountsWhateverItsStatus(t *testing.T) {
	t.Parallel()
	for _, refusal := range []azuresim.Failure{
		failure(429, "QuotaExceeded", "The quota of cores is used up."),
		failure(429, "OperationNotAllowed", "It results in exceeding approved Total Regional Cores quota."),
		failure(503, "AllocationFailed", "There is not sufficient capacity."),
	} {
		t.Run(refusal.Code, func(t *testing.T) {
			inVirtualTime(t, func(f *fixture) {
				f.cloud.Fail("VirtualMachines.Create", refusal)
				f.wantError(f.create(newMachine("vm", nil)), codes.ResourceExhausted, refusal.Code)
				f.equal("launches, and resources left", []int{f.calls("VirtualMachines.Create"), len(f.world.All())}, []int{1, 0})
			})
		})
	}
}

func TestThrottledLaunchIsRepeatedAndIsNoLackOfCapacity(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.cloud.Fail("VirtualMachines.Create", azuresim.EmptyBucket("PutVMSubscriptionMaximum"))
		err := f.create(newMachine("vm", nil))
		f.wantError(err, codes.Internal)
		f.equal("Gardener sees a rate limit", strings.Contains(err.Error(), "Too Many Requests"), true)
		f.equal("launches", f.calls("VirtualMachines.Create"), 4)
	})
}
