package aws_test

import (
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
)

// The list's order differs from the device indexes, and two cards share an index.
const threeNICs = `"networkInterfaces": [
	{"subnetID": "s", "securityGroupIDs": ["g"], "deviceIndex": 1, "description": "second"},
	{"subnetID": "s", "securityGroupIDs": ["g"], "deviceIndex": 0, "ipv6PrefixCount": 2},
	{"subnetID": "s", "securityGroupIDs": ["g"], "deviceIndex": 0, "networkCardIndex": 1, "interfaceType": "efa-only"}]`

func TestInitializeDoesWhatStatusMisses(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.setSpec(threeNICs)
	created, err := a.create(machine("m"))
	a.must(err)
	want := &mcm.GetMachineStatusResponse{ProviderID: created.ProviderID, NodeName: created.NodeName}

	status, err := a.status(machine("m"))
	a.wantCode(err, codes.Uninitialized, "source/destination check")
	equal(t, "status", status, want)

	stop := a.fail("ModifyNetworkInterfaceAttribute", sim.Denied, -1)
	a.wantCode(errorOf(a.initialize(machine("m"))), codes.Uninitialized, "ec2:ModifyNetworkInterfaceAttribute")
	stop()
	stop = a.fail("AssignIpv6Addresses", sim.Denied, -1)
	a.wantCode(errorOf(a.initialize(machine("m"))), codes.Uninitialized, "ec2:AssignIpv6Addresses")
	stop()
	status, err = a.status(machine("m"))
	a.wantCode(err, codes.Uninitialized, "lacks 2 of its IPv6 prefixes")
	equal(t, "status", status, want)

	a.world.ResetCounts()
	for range 2 {
		resp, err := a.initialize(machine("m"))
		a.must(err)
		equal(t, "response", resp, &mcm.InitializeMachineResponse{ProviderID: want.ProviderID, NodeName: want.NodeName})
	}
	equal(t, "changes", a.world.Counts().Of(sim.Other), 1)
	status, err = a.status(machine("m"))
	a.must(err)
	equal(t, "status", status, want)
}

func TestSourceCheckStaysOnByDefault(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.setSpec(`"srcAndDstChecksEnabled": null`)
	m := a.launch(machine("m"))
	a.must(errorOf(a.status(m)))
	a.must(errorOf(a.initialize(m)))
	equal(t, "changes", a.world.Counts().Of(sim.Other), 0)
}

const onePrefix = `"networkInterfaces": [{"subnetID": "s", "securityGroupIDs": ["g"], "ipv6PrefixCount": 1}]`

func (a *account) wantUninitialized(m *v1alpha1.Machine, words string) {
	a.Helper()
	a.wantCode(errorOf(a.initialize(m)), codes.Uninitialized, words)
	status, err := a.status(m)
	a.wantCode(err, codes.Uninitialized)
	equal(a, "providerID", status.ProviderID, m.Spec.ProviderID)
}

func TestPrefixThatShowsLateIsAssignedOnce(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		fault   sim.Fault
		between func(*account)
	}{
		"however late": {sim.None, func(a *account) { a.clock.Step(100 * aws.LookupLag) }},
		"reply lost":   {sim.LostReply, func(*account) {}},
		"restarted":    {sim.None, func(a *account) { a.restart(a.options) }},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			a.setSpec(onePrefix)
			m := a.launch(machine("m"))
			a.cloud.SetLag(awssim.Lag{Prefixes: true})
			a.fail("AssignIpv6Addresses", row.fault, 1)
			for range 3 {
				a.wantUninitialized(m, "")
				row.between(a)
			}
			a.cloud.SetLag(awssim.Lag{})
			a.must(errorOf(a.initialize(m)))
			a.must(errorOf(a.status(m)))
			equal(t, "assignments", len(a.sent("AssignIpv6Addresses")), 1)
		})
	}
}

func TestPrefixThatWasNeverAssignedFollowsAfterAWait(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(*account){
		"server error": func(a *account) { a.fail("AssignIpv6Addresses", sim.ServerError, 1) },
		"restarted":    func(a *account) { a.restart(a.options) },
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			a.setSpec(onePrefix)
			m := a.launch(machine("m"))
			interrupt(a)
			a.wantUninitialized(m, "")
			a.clock.Step(aws.LookupLag)
			a.must(errorOf(a.initialize(m)))
			a.must(errorOf(a.status(m)))
		})
	}
}

func TestVMThatListsNoInterfaceYetIsUninitialized(t *testing.T) {
	t.Parallel()
	for _, spec := range []string{`"srcAndDstChecksEnabled": false`, `"srcAndDstChecksEnabled": true, ` + onePrefix} {
		a := newAccount(t)
		a.setSpec(spec)
		a.cloud.SetLag(awssim.Lag{Interfaces: true})
		m := a.launch(machine("m"))
		for range 2 {
			a.wantUninitialized(m, "lists 0 of its 1 network interfaces")
			a.clock.Step(2 * aws.NewInstanceAge)
		}
		a.cloud.SetLag(awssim.Lag{})
		a.must(errorOf(a.initialize(m)))
		a.must(errorOf(a.status(m)))
		equal(t, "changes", a.world.Counts().Of(sim.Other), 1)
	}
}

func TestOnlyANewVMIsExpectedToHaveAllInterfacesOfItsClass(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	a.setSpec(`"networkInterfaces": [{"subnetID": "s", "securityGroupIDs": ["g"]}, {"subnetID": "s", "securityGroupIDs": ["g"]}]`)
	a.wantUninitialized(m, "lists 1 of its 2 network interfaces")
	a.clock.Step(2 * aws.NewInstanceAge)
	a.must(errorOf(a.status(m)))
}
