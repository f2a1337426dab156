package aws_test

import (
	"errors"
	"os"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim/moto"
)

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

	c.must(c.delete(m))
	c.must(c.delete(m))
	c.wantCode(errorOf(c.status(m)), codes.NotFound)
	c.wantReason(c.update(m), driver.VMNotFound)
	equal(t, "left", server.Resources("m"), nil)
	equal(t, "the other cluster's", valuesOf(server.Resources("stranger"), "cost center"), "- - - -")
}
