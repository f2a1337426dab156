package gcp_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

const clusterTag, roleTag, otherClusterTag = "kubernetes-io-cluster-demo", "kubernetes-io-role-node", "kubernetes-io-cluster-other"

func TestVMWithChangedIdentityIsStillItsMachines(t *testing.T) {
	type edit struct {
		networkTags []string
		unlabelled  bool
		words       string
	}
	each(t, map[string]edit{
		"role removed":         {[]string{"demo", clusterTag}, false, `"` + roleTag + `" is missing`},
		"role replaced":        {[]string{"demo", clusterTag, "kubernetes-io-role-db"}, false, `is "kubernetes-io-role-db" and must be "` + roleTag},
		"cluster removed":      {[]string{"demo", roleTag}, false, `"` + clusterTag + `" is missing`},
		"all removed":          {nil, true, `"` + clusterTag + `" is missing, and the network tag "` + roleTag + `" is missing`},
		"only the label left":  {[]string{otherClusterTag, roleTag}, false, `is "` + otherClusterTag + `" and must be "` + clusterTag},
		"only the name left":   {[]string{"demo", otherClusterTag, roleTag}, true, otherClusterTag},
		"a second cluster tag": {[]string{clusterTag, roleTag, otherClusterTag}, true, otherClusterTag},
	}, func(f *fixture, c edit) {
		m := f.adopt("node-a", labels{"team": "blue"})
		f.setNetworkTags(c.networkTags...)
		if c.unlabelled {
			f.world.EditTags("instances/node-a", func(have labels) { clear(have) })
		}
		message := f.expect(m, driver.IdentityChanged, c.words).Message
		equal(f, "advises to delete", strings.Contains(message, "delete"), false)
		equal(f, "labels", f.values("team"), []string{"blue", "blue", "blue"})
		status, err := f.statusOf(m)
		f.must(err)
		equal(f, "providerID", status.ProviderID, m.Spec.ProviderID)
		f.fails(f.delete("node-a"), codes.NotFound)
		f.must(f.deleteMachine(m))
		equal(f, "left", f.remaining(), nil)
	})
}

func TestIdentityIsCheckedOnTheVMAlone(t *testing.T) {
	f := parallel(t)
	m := f.launch("node-a", nil)
	f.world.EditTags("disks/node-a-1", func(have labels) { have["k8s-cluster-name"], have["name"] = "other", "other" })
	f.expect(m, driver.Synced)
	listed, err := f.list()
	f.must(err)
	equal(f, "list", listed, labels{m.Spec.ProviderID: "node-a"})
}

func TestAnotherClustersVMIsNeverTouched(t *testing.T) {
	f := parallel(t)
	m := machine("node-a", labels{"team": "blue"})
	id, _ := f.cloud.AddUpstreamVM("node-a", f.cloud.Spec("other", nil))
	_, err := f.create(m)
	f.fails(err, codes.Internal, "already exists", "left alone")
	_, err = f.statusOf(m)
	f.fails(err, codes.NotFound)
	f.fails(f.deleteMachine(m), codes.NotFound)
	m.Spec.ProviderID = id
	f.fails(f.deleteMachine(m), codes.FailedPrecondition, otherClusterTag, "spec.providerID")
	f.expect(m, driver.IdentityChanged, "only another cluster's tags", otherClusterTag)
	equal(f, "labels", f.values("team"), []string{"-", "-", "-"})
}

func TestAnotherClustersVMThatGotOurTagIsNoOrphan(t *testing.T) {
	each(t, map[string][]string{
		"added":    {otherClusterTag, roleTag, clusterTag},
		"replaced": {"other", clusterTag, roleTag},
	}, func(f *fixture, networkTags []string) {
		f.cloud.AddUpstreamVM("node-a", f.cloud.Spec("other", nil))
		f.setNetworkTags(networkTags...)
		// A pool's label can replace the cluster's name, and that alone hides no orphan.
		orphan, _ := f.cloud.AddUpstreamVM("orphan", f.cloud.Spec("demo", labels{"k8s-cluster-name": "other"}))
		listed, err := f.list()
		f.must(err)
		equal(f, "list", listed, labels{orphan: "orphan"})
	})
}

func TestProviderIDOfAnotherMachineIsIgnored(t *testing.T) {
	f := parallel(t)
	copied := f.adopt("node-a", nil).DeepCopy()
	copied.Name = "copy"
	f.expect(copied, driver.VMNotFound)
	// Nor does the ID vouch for a stranger's VM that has the Machine's name.
	f.cloud.AddUpstreamVM("copy", f.patched(f.class.ProviderSpec.Raw, `{"tags":null,"labels":null}`))
	f.fails(f.deleteMachine(copied), codes.NotFound)
	equal(f, "resources", len(f.remaining()), 6)
}

func TestVMIsFoundInTheZoneOfItsProviderID(t *testing.T) {
	each(t, map[string]string{"another zone": "europe-west3-b", "no such zone": "europe-west3-z"}, func(f *fixture, zone string) {
		m := f.launch("node-a", nil)
		id := m.Spec.ProviderID
		f.patchSpec(`{"zone":"` + zone + `"}`)
		ask(m, labels{"team": "blue"})
		f.expect(m, driver.Synced)
		equal(f, "labels", f.values("team"), []string{"blue", "blue", "blue"})
		created, err := f.create(m)
		f.must(err)
		status, err := f.statusOf(m)
		f.must(err)
		equal(f, "providerIDs", []string{created.ProviderID, status.ProviderID}, []string{id, id})
		f.must(f.deleteMachine(m))
		equal(f, "left", f.remaining(), nil)
	})
}

func TestVMIsFoundInTheProjectOfItsProviderID(t *testing.T) {
	f := parallel(t)
	m := f.adopt("node-a", labels{"team": "blue"})
	f.useProject("elsewhere")
	f.expect(m, driver.Synced)
	f.must(f.deleteMachine(m))
	equal(f, "left", f.remaining(), nil)
}

func TestMachineInAZoneThatDoesNotExistCanGo(t *testing.T) {
	each(t, map[string]string{"unknown": "europe-west3-z", "no name": "Europe West", "empty": ""}, func(f *fixture, zone string) {
		live := f.adopt("live", nil)
		f.patchSpec(`{"zone":"` + zone + `"}`)
		m := machine("node-a", nil)
		_, err := f.create(m)
		f.fails(err, codes.Internal, "zone")
		for _, m.Spec.ProviderID = range []string{"", "gce:///" + f.cloud.Project() + "/" + zone + "/node-a"} {
			_, err = f.statusOf(m)
			f.fails(err, codes.NotFound)
			f.fails(f.deleteMachine(m), codes.NotFound)
		}
		listed, err := f.list()
		f.must(err)
		equal(f, "list", listed, labels{})
		f.must(f.deleteMachine(live))
		equal(f, "left", f.remaining(), nil)
	})
}

func TestZoneThatIsNotFoundHasNoVMs(t *testing.T) {
	f := parallel(t)
	f.cloud.FailNext("instances.get", gcpsim.Failure{Status: 404, Reason: "notFound", Message: "The resource 'projects/p/zones/z' was not found"})
	f.fails(f.delete("node-a"), codes.NotFound)
}

func TestVMThatDiedShowsTheCloudsReason(t *testing.T) {
	f := parallel(t)
	f.world.FailLaunches(func(string) sim.LaunchFault { return sim.DiesAtOnce })
	m := f.launch("node-a", nil)
	f.calls()
	equal(f, "known to be dead", f.expect(m, driver.VMNotFound, "TERMINATED", "because of an internal error").Differs, true)
	equal(f, "calls", f.calls(), map[string]int{"instances.list": 1})
	f.must(f.deleteMachine(m))
	equal(f, "left", f.remaining(), nil)
	equal(f, "a VM that is gone is known to be dead", f.expect(m, driver.VMNotFound).Differs, false)
}

func TestWhichVMsAreDead(t *testing.T) {
	type state struct {
		enter  func(*fixture)
		reason driver.Reason
	}
	each(t, map[string]state{
		"stopped at once":     {func(f *fixture) { f.cloud.StopVM("node-a", 5*time.Second) }, driver.VMNotFound},
		"never started":       {func(f *fixture) { f.cloud.SetStatus("node-a", "TERMINATED") }, driver.VMNotFound},
		"stopped after a day": {func(f *fixture) { f.cloud.StopVM("node-a", 24*time.Hour) }, driver.Synced},
		"being repaired":      {func(f *fixture) { f.cloud.SetStatus("node-a", "REPAIRING") }, driver.Synced},
		"started again": {func(f *fixture) {
			f.cloud.StopVM("node-a", 5*time.Second)
			f.cloud.SetStatus("node-a", "RUNNING")
		}, driver.Synced},
	}, func(f *fixture, c state) {
		m := f.adopt("node-a", labels{"team": "blue"})
		c.enter(f)
		f.expect(m, c.reason)
	})
}
