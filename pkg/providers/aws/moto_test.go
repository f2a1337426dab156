package aws_test

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim/moto"
	"github.com/mcm-driver/mcm-driver/test/tagcaller"
)

func unknownMachines(n int) (machines []*v1alpha1.Machine) {
	for i := range n {
		m := machine(fmt.Sprint("unknown", i))
		m.Spec.ProviderID = fmt.Sprintf("aws:///eu-west-1/i-%017x", i)
		machines = append(machines, m)
	}
	return machines
}

func TestLifecycleAndRetaggingOnMoto(t *testing.T) {
	t.Parallel()
	server, err := moto.Start(t.Context())
	if errors.Is(err, moto.ErrNotInstalled) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	c := newCaller(t, server.Options(), server.Spec(cluster, nil), server.Secret())
	other := newCaller(t, server.Options(), server.Spec("meadow", nil), server.Secret())
	other.launch(machine("stranger"))

	c.wantCode(errorOf(c.status(machine("m"))), codes.NotFound)
	m := c.launch(ask(machine("m"), team))
	equal(t, "providerID of a repeat", c.launch(machine("m")).Spec.ProviderID, m.Spec.ProviderID)
	c.wantCode(errorOf(c.status(m)), codes.Uninitialized)
	c.must(errorOf(c.initialize(m)))
	c.must(errorOf(c.status(m)))
	listed, err := c.list()
	c.must(err)
	equal(t, "listed", listed, map[string]string{m.Spec.ProviderID: "m"})

	// moto drops a network interface's tags at launch.
	equal(t, "at launch", valuesOf(server.Resources("m"), "team"), "blue blue blue -")
	c.wantReason(c.update(m), driver.Synced, "2 disks and 1 NIC")
	equal(t, "repaired", valuesOf(server.Resources("m"), "team"), "blue blue blue blue")
	c.wantReason(c.update(ask(m, map[string]string{"team": "red", "cost center": "R&D"})), driver.Synced)
	equal(t, "changed", valuesOf(server.Resources("m"), "team"), "red red red red")
	c.wantReason(c.update(ask(m, map[string]string{"cost center": "R&D"})), driver.Synced)
	equal(t, "removed", valuesOf(server.Resources("m"), "team"), "- - - -")
	equal(t, "added", valuesOf(server.Resources("m"), "cost center"), "R&D R&D R&D R&D")
	equal(t, "changes of an idle pass", c.update(m).Changes, nil)

	// Enough subjects to be read by listing the cluster.
	observed := c.observe(append(unknownMachines(200), m)...)
	c.wantError(observed[0].Err, driver.VMNotFound)
	equal(t, "observation among many", observed[200], c.observe(m)[0])
	all := observed[200].Resources
	c.must(c.open().Check(t.Context(), driver.Change{Resources: all, Set: team}))
	equal(t, "after a check", valuesOf(server.Resources("m"), "team"), "- - - -")
	c.must(errorOf(c.open().Write(t.Context(), driver.Change{Resources: all, Remove: map[string]string{"cost center": "other"}})))
	equal(t, "after removing another value", valuesOf(server.Resources("m"), "cost center"), "R&D R&D R&D R&D")

	id := server.AddVolume(map[string]string{"kubernetes.io/cluster/" + cluster: "owned", "CSIVolumeName": "pv"})
	volumes := []*volume{csiVolume("pv", id), csiVolume("own-disk", all[1].Name)}
	// Enough volumes to be read by listing the cluster.
	for i := range 200 {
		volumes = append(volumes, csiVolume(fmt.Sprint("gone", i), fmt.Sprintf("vol-%017x", i)))
	}
	responses := c.updateVolumes(teamOnVolumes, volumes...)
	c.wantReason(responses["pv"], driver.Synced)
	c.wantReason(responses["own-disk"], driver.NotOurs)
	c.wantReason(responses["gone0"], driver.VolumeNotFound)
	equal(t, "the volume's tag", server.VolumeTags(id)["team"], "blue")

	before := server.Resources("m")
	report := c.check(teamOnVolumes, []driver.Pool{tagcaller.Pool("web", c.class, team, m)}, volumes[0])
	equal(t, "permissions without a grant", notGranted(report), nil)
	// moto does not know the client-token filter.
	equal(t, "failed reads", failedReads(report), []string{"instances by client token"})
	equal(t, "the machine after the permission check", reflect.DeepEqual(server.Resources("m"), before), true)
	equal(t, "launched by the permission check", server.Resources("m-check"), nil)

	// moto errs in the calls for metadata options, monitoring and instance profiles.
	equal(t, "differences from the class", c.view(m, follow, true).differences(), nil)
	c.wantReason(c.settle(m, "root-disk-iops=4000 data-disk-type=gp2"), driver.Synced)
	equal(t, "differences after a change of the disks", c.view(m, follow+" root-disk-iops=3000", true).differences(),
		[]string{"blockDevices.ebs.volumeType[/dev/sdf]", "blockDevices.ebs.iops[/root]"})
	group, err := c.otherClient(server.Options().Endpoint).CreateSecurityGroup(t.Context(), &ec2.CreateSecurityGroupInput{GroupName: new("web"), Description: new("web")})
	c.must(err)
	c.edit(`"securityGroupIDs":[`, `"securityGroupIDs":["`+*group.GroupId+`",`)
	equal(t, "differences after an edit of the class", len(c.view(m, follow+" data-disk-type=gp2", true).differences()), 1)
	c.wantReason(c.settle(m, follow+" root-disk-iops=4000 data-disk-type=gp2"), driver.Synced)

	c.must(c.delete(m))
	c.must(c.delete(m))
	c.wantCode(errorOf(c.status(m)), codes.NotFound)
	c.wantReason(c.update(m), driver.VMNotFound)
	equal(t, "left", server.Resources("m"), nil)
	equal(t, "the other cluster's", valuesOf(server.Resources("stranger"), "cost center"), "- - - -")
}
