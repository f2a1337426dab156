package aws_test

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
)

func namesOf(o driver.Observation) (names []string) {
	for _, r := range o.Resources {
		names = append(names, r.Name)
	}
	return names
}

// wantComplete checks that an observation shows exactly what was made for the machine, with its tags.
func (a *account) wantComplete(name string, o driver.Observation) {
	a.Helper()
	a.must(o.Err)
	a.must(o.Unread)
	var want []driver.Resource
	for _, r := range a.world.Resources(name) {
		want = append(want, driver.Resource{Kind: driver.Kind(r.Kind.String()), Name: r.ID, TagSet: driver.TagSet{Tags: r.Tags}})
	}
	// Comparing is much quicker than describing a difference.
	if !reflect.DeepEqual(o.Resources, want) {
		equal(a, "resources of "+name, o.Resources, want)
	}
}

// wantReads observes the machines, expects them complete, and counts the reads of instances, volumes and interfaces.
func (a *account) wantReads(machines []*v1alpha1.Machine, want ...int) {
	a.Helper()
	a.world.ResetCounts()
	for i, o := range a.observe(machines...) {
		a.wantComplete(machines[i].Name, o)
	}
	var got []int
	for _, action := range []string{"DescribeInstances", "DescribeVolumes", "DescribeNetworkInterfaces"} {
		got = append(got, a.world.Counts().Calls[sim.Call{Kind: sim.Read, Action: action}])
	}
	equal(a, fmt.Sprintf("reads for %d machines", len(machines)), got, want)
}

func (a *account) clearTags(ids ...string) {
	for _, id := range ids {
		a.world.EditTags(id, func(tags map[string]string) { clear(tags) })
	}
}

func (a *account) setTag(id, key, value string) {
	a.world.EditTags(id, func(tags map[string]string) { tags[key] = value })
}

func TestReadsAreFewHoweverManyForeignPartsAreAttached(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(1000, nil)
	for _, m := range machines {
		for range 2 {
			a.cloud.AttachVolume(m.Name)
			a.cloud.AttachInterface(m.Name)
		}
	}
	a.wantReads(machines, 1, 5, 1)
	a.wantReads(machines[:500], 1, 3, 1)
	a.wantReads(machines[:1], 1, 1, 1)
}

func TestPartOfALargeClusterDoesNotListAllOfIt(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.cloud.SetPageSize(150)
	machines := a.fleet(1500, nil)
	slices.SortFunc(machines, func(x, y *v1alpha1.Machine) int { return strings.Compare(x.Spec.ProviderID, y.Spec.ProviderID) })
	a.observe(machines[1299:]...)
	equal(t, "reads of instances: one page of the cluster, two for 200 IDs and one for the last", len(a.sent("DescribeInstances")), 4)
}

func TestListingGoesOnWhileItBeatsFilters(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.cloud.SetPageSize(400)
	a.wantReads(a.fleet(801, nil), 3, 5, 3)
}

func TestResourcesWithoutIdentityTagsAreFoundAmongMany(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(210, nil)
	a.clearTags(a.ids("m3")...)
	a.clearTags(a.ids("m4")...)
	a.wantReads(machines, 2, 3, 3)
	a.wantReads(machines[:5], 1, 2, 2)
}

func TestClassesOfSeveralClustersShareOneListing(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	var subjects []driver.Subject
	for _, name := range []string{"orchard", "meadow"} {
		a.class = a.class.DeepCopy()
		a.class.ProviderSpec.Raw = a.cloud.Spec(name, nil)
		for i := range 110 {
			subjects = append(subjects, a.subject(a.adopt(fmt.Sprint(name, i))))
		}
	}
	for i, o := range a.open().Observe(t.Context(), subjects) {
		a.wantComplete(subjects[i].Name, o)
	}
	equal(t, "reads", a.world.Counts().Of(sim.Read), 4)
}

func TestShortPagesAreFollowed(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.cloud.SetPageSize(2)
	a.wantReads(a.fleet(5, nil), 3, 5, 3)
}

func TestRepeatedPageTokenEndsTheReadAndLosesNoVM(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.reply("DescribeInstances", "<reservationSet/><nextToken>again</nextToken>")
	a.wantError(a.observe(a.adopt("m"))[0].Err, "", "repeated a page token")
}

func TestResourcesWithEqualTagsShareOneMap(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	a.setTag(a.vmID("m"), "audit", "")
	o := a.observe(m)[0]
	a.wantComplete("m", o)
	maps := map[uintptr]bool{}
	for _, r := range o.Resources {
		maps[reflect.ValueOf(r.Tags).Pointer()] = true
	}
	equal(t, "maps", len(maps), 2)
}

func TestOtherOwnersPartsAreNeverTheMachines(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	// The class has gained a slot since the launch, at which someone attaches a volume of their own.
	a.setSpec(`"blockDevices": [` + rootDisk + `, {"deviceName": "/dev/sdg"}, {"deviceName": "/dev/xvdaa"}]`)
	a.cloud.AttachVolumeByHand("m", "/dev/sdg")
	a.cloud.AttachVolumeByHand("m", "/dev/sdh")
	a.cloud.AttachInterfaceByHand("m")
	marked := []string{a.cloud.AttachVolume("m"), a.cloud.AttachVolume("m"), a.cloud.AttachInterface("m"), a.cloud.AttachInterface("m")}
	a.setTag(marked[1], "Name", "m")
	a.clearTags(marked[3])
	a.setTag(marked[3], "Name", "m")

	o := a.open().Observe(t.Context(), []driver.Subject{a.subject(m, marked...)})[0]
	a.wantComplete("m", o)
	equal(t, "foreign volumes", o.ForeignVolumes, 4)
}

func TestPartsThatAreGivenTheMachinesNameAreItsOwnInAPassOfAnySize(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(201, nil)
	own := a.ids("m0")
	for _, id := range []string{a.cloud.AttachVolumeByHand("m0", "/dev/sdh"), a.cloud.AttachInterfaceByHand("m0")} {
		a.setTag(id, "Name", "m0")
		own = append(own, id)
	}
	slices.Sort(own)
	for _, size := range []int{1, 201} {
		equal(t, "resources", slices.Sorted(slices.Values(namesOf(a.observe(machines[:size]...)[0]))), own)
	}
}

func TestRenamedPartsStayTheMachines(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		declared, known bool
		resources       int
	}{
		"declared by the class": {declared: true, resources: 6},
		"known from before":     {known: true, resources: 6},
		"neither, which leaves the root volume and the primary interface": {resources: 3},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			a.setSpec(threeNICs)
			m := a.launch(machine("m"))
			for _, id := range a.ids("m") {
				a.setTag(id, "Name", "edited")
			}
			if !row.declared {
				a.setSpec(`"blockDevices": [` + rootDisk + `], "networkInterfaces": []`)
			}
			subject := a.subject(m)
			if row.known {
				subject.Known = a.ids("m")
			}
			o := a.open().Observe(t.Context(), []driver.Subject{subject})[0]
			a.must(o.Unread)
			equal(t, "resources", len(o.Resources), row.resources)
		})
	}
}

func TestRootVolumeAndPrimaryNICAreOwnWhateverTheirMarks(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.setSpec(`"blockDevices": [` + rootDisk + `]`)
	m := a.adopt("m")
	a.setTag(a.ids("m")[1], "CSIVolumeName", "copied from a snapshot")
	a.setTag(a.ids("m")[2], "node.k8s.amazonaws.com/instance_id", "set by the CNI plugin")
	a.wantComplete("m", a.observe(m)[0])
}

func TestOwnPartThatLagsIsWaitedFor(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(3, nil)
	for i, m := range machines {
		a.hide(a.ids(m.Name)[i+1])
	}
	for i, o := range a.observe(machines...) {
		a.wantError(o.Unread, driver.Pending, "to become visible")
		equal(t, "resources", namesOf(o), slices.Delete(a.ids(machines[i].Name), i+1, i+2))
		equal(t, "foreign volumes", o.ForeignVolumes, 0)
	}
}

func TestForeignInterfaceThatIsNeverShownIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	a.hide(a.cloud.AttachInterfaceByHand("m"))
	a.wantComplete("m", a.observe(m)[0])
}

func TestPendingVMWaitsForItsVolumes(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	a.reply("DescribeInstances", "<reservationSet><item><instancesSet><item><instanceId>"+a.vmID("m")+"</instanceId>"+
		"<instanceState><name>pending</name></instanceState><rootDeviceName>/dev/sda1</rootDeviceName></item></instancesSet></item></reservationSet>")
	a.reply("DescribeVolumes", "<volumeSet/>")
	a.wantError(a.observe(m)[0].Unread, driver.Pending, "the disk at /dev/sda1")
}

func TestGoneVMsFailOnlyThemselves(t *testing.T) {
	t.Parallel()
	for _, size := range []int{5, 205} {
		a := newAccount(t)
		machines := a.fleet(size, nil)
		a.cloud.RemoveVM("m0")
		a.must(a.delete(machines[1]))
		machines[2].Spec.ProviderID = "aws:///eu-west-1/*"
		for i, o := range a.observe(machines...) {
			if i < 3 {
				a.wantError(o.Err, driver.VMNotFound)
			} else {
				a.wantComplete(machines[i].Name, o)
			}
		}
	}
}

func TestFailedReadIsNeverAMissingVMOrACompleteOne(t *testing.T) {
	t.Parallel()
	for fault, reason := range map[sim.Fault]driver.Reason{sim.Denied: driver.PermissionDenied, sim.ServerError: "", sim.LostReply: ""} {
		for action, resources := range map[string]int{"DescribeInstances": 0, "DescribeVolumes": 2, "DescribeNetworkInterfaces": 3} {
			t.Run(fmt.Sprint(action, fault), func(t *testing.T) {
				a := newAccount(t)
				m := a.adopt("m")
				a.fail(action, fault, -1)
				o := a.observe(m)[0]
				equal(t, "resources", len(o.Resources), resources)
				equal(t, "the VM is unread", o.Err != nil, resources == 0)
				failed := a.wantError(cmp.Or(o.Err, o.Unread), reason, "ec2:"+action+" failed")
				equal(t, "calls", len(a.sent(action)), 1)
				again := a.observe(m)[0]
				equal(t, "error of a repeat", driver.AsError(cmp.Or(again.Err, again.Unread)), &failed)
			})
		}
	}
}

func TestFailedReadConcernsOnlyTheMachinesThatItLeftOut(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	machines := a.fleet(201, nil)
	a.clearTags(a.ids("m0")[1])
	a.answer("DescribeVolumes", func(form url.Values) *http.Response {
		if form.Get("Filter.1.Value.1") != "m0" {
			return refusal(http.StatusInternalServerError, "InternalError", "An internal error has occurred")
		}
		return nil
	})
	for i, o := range a.observe(machines...) {
		if i == 0 || i == 200 {
			a.wantError(o.Unread, "", "InternalError")
		} else {
			a.wantComplete(machines[i].Name, o)
		}
	}
}

func TestNodeLabels(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	onDemand := a.launch(machine("on-demand"))
	a.setSpec(`"spotPrice": ""`)
	observations := a.observe(onDemand, a.launch(machine("spot")))
	for i, capacity := range []string{driver.OnDemand, driver.Spot} {
		equal(t, "labels", observations[i].NodeLabels, map[string]string{driver.CapacityTypeLabel: capacity, driver.ZoneIDLabel: awssim.ZoneID})
	}
}

func TestRetryAfterHoldsTaggingButNoLifecycleCall(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	a.answer("DescribeInstances", func(url.Values) *http.Response {
		reply := refusal(http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded.")
		reply.Header.Set("Retry-After", "6000")
		return reply
	})
	for range 2 {
		equal(t, "waits as told", a.wantError(a.observe(m)[0].Err, driver.Pending, "throttling").RetryAfter > time.Hour, true)
	}
	equal(t, "reads", len(a.sent("DescribeInstances")), 1)

	a.answer("DescribeInstances", nil)
	a.must(a.delete(a.launch(machine("new"))))
}
