package clouds

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func TestAClassesReservedKeysLeaveRoomForEnforcedAndRequiredTags(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 0)
		prefix := map[string]string{"aws": "karpenter.sh/x", "azure": "hidden-x", "gcp": "goog-x"}[a.name]
		class := kv{}
		for i := range 64 {
			class[fmt.Sprintf("%s%02d", prefix, i)] = "v"
		}
		c.pool.MachineClass.ProviderSpec.Raw = a.Spec("shoot", class)
		c.setPolicy("enforced: {vm: {zone: core}}\nrequired: {team: ''}")
		c.ask(kv{"team": "blue"})

		want := kv{"zone": "core", "team": "blue", prefix + "00": "v", prefix + "63": absent}
		c.wantLaunch("shoot-new", want)
		// This also shows that the VM has the tags by which it is found.
		c.want(c.settle(), driver.Synced)
		c.wantTags(want)
	})
}

func TestAnotherCaseDoesNotGetAKeyPastThePolicy(t *testing.T) {
	const policy = "enforced: {vm: {CostCenter: '1'}, volume: {CostCenter: '1'}}\nignored: ['corp:*']\nclaimKeys: ['*']"
	onEachCloud(t, func(t *testing.T, a *account) {
		s := newStorage(t, a, policy)
		s.pool.MachineClass.ProviderSpec.Raw = a.Spec("shoot", kv{"COSTCENTER": "class", "CORP:class": "class"})
		asked := kv{"costcenter": "2", "Corp:unit": "x"}
		wantOnlyEnforced := func(id string, have kv) {
			t.Helper()
			var got []string
			for key, value := range have {
				if key = strings.ToLower(key); key == "costcenter" || strings.HasPrefix(key, "corp") {
					got = append(got, key+"="+value)
				}
			}
			if fmt.Sprint(got) != "[costcenter=1]" {
				t.Errorf("%s has %v", id, got)
			}
		}

		s.ask(asked)
		s.launchRecorded("shoot-new")
		s.want(s.settle(), driver.PolicyDenied, "costcenter", "Corp:unit")
		for _, r := range s.resources() {
			wantOnlyEnforced(r.ID, r.Tags)
		}

		pv := s.provision(sim.Volume{Name: "pv-1"})
		pv.ask(asked)
		s.want(s.sync(), driver.PolicyDenied, "costcenter", "Corp:unit")
		wantOnlyEnforced(pv.Name, s.tagsOf(pv))
	})
}

func TestAClaimsLongNameRefusesOnlyTheTagThatUsesIt(t *testing.T) {
	for _, section := range []string{"enforced", "defaults"} {
		t.Run(section, func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, a *account) {
				s := newStorage(t, a, section+": {volume: {claim: old, dropped: x}}")
				pv := s.provision(sim.Volume{Name: "pv-1"})
				pv.Claim.Name = strings.Repeat("n", 253)
				s.want(s.sync(), driver.Synced)

				s.setPolicy(section + ": {volume: {claim: '${claimNamespace}/${claim}', added: x}}")
				s.want(s.sync(), driver.InvalidTag, `"claim"`, "shorten it")
				s.wantOn(pv, kv{"claim": "old", "added": "x", "dropped": absent})
			})
		})
	}
}

func TestAnUnknownKeyInOurDomainIsReportedAndLosesNoTag(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		c.establish(kv{"team": "blue"})
		c.pool.Annotations = kv{"vm.label.provider.gardener.cloud/team": "blue"}
		c.want(c.settle(), driver.InvalidTag, "vm.label.provider.gardener.cloud/team", tags.VMDomainPrefix)
		c.wantTags(kv{"team": "blue"})
	})
}
