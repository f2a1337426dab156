package model

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// A persistent volume is a member like a machine, with one resource. Its claim takes the pool's place: every claim
// asks for the pool's entries of the kind volume.

// forged is a PersistentVolume that points to another cluster's volume. It has no resource of its own.
const forged = "pv-forged"

func (m *model) addVolumes() {
	for _, v := range []sim.Volume{
		{Name: "pv-csi", Cluster: "shoot", Regional: true},
		{Name: "pv-in-tree", Cluster: "shoot", InTree: true, Elsewhere: true},
		{Name: forged, Cluster: "other"},
	} {
		id, source := m.cloud.AddVolume(v)
		added := newMember(v.Name)
		added.source, added.volumeID = &source, id
		if m.members = append(m.members, added); v.Name != forged {
			m.addResource(added, volume, id)
		}
	}
	m.world.EditTags(m.member(forged).volumeID, func(all kv) { all[keys[0]] = "theirs" })
	m.forge()
	for _, key := range keys[1:] {
		m.claimKeys[key] = true
	}
}

// forge gives the forged volume a ledger which says that the other cluster's tag is to be removed.
func (m *model) forge() {
	m.store(m.member(forged), fmt.Sprintf(`{"version":2,"revision":1,"tags":{%q:{"values":[{"value":"theirs","kind":"volume","dropped":true}]}}}`, keys[0]))
}

func (m *model) moveVolume() {
	to := pick(m, append(m.machines(), &member{})...).Name
	m.cloud.AttachExistingVolume(m.member("pv-csi").volumeID, to)
	m.logf("pv-csi moves to %q", to)
}

func (m *model) editClaimKeys() {
	switch key := pick(m, keys...); {
	case m.oneIn(8):
		clear(m.claimKeys)
	case m.oneIn(3):
		delete(m.claimKeys, key)
	default:
		m.claimKeys[key], m.claimKeys[pick(m, keys...)] = true, true
	}
	m.logf("claimKeys: %v", slices.Sorted(maps.Keys(m.claimKeys)))
}

// claimName is the name of a volume's claim.
func (member *member) claimName() string {
	return "data-" + member.Name
}

func (m *model) volumesRequest(members []*member) *driver.UpdateVolumesRequest {
	req := &driver.UpdateVolumesRequest{Secret: m.secret, Classes: []*v1alpha1.MachineClass{m.class}, Policy: m.policySecret()}
	annotations := m.annotations(volume)
	for _, member := range members {
		req.Volumes = append(req.Volumes, driver.PersistentVolume{
			Name: member.Name, Source: member.source, Ledger: member.Ledger,
			Claim: tags.VolumeClaim{Namespace: "apps", Name: member.claimName(), Annotations: annotations},
		})
	}
	return req
}

// checkForged sees that the other cluster's volume has had no write but the model's own.
func (m *model) checkForged(resp *driver.UpdateMachineResponse, c conditions) {
	var other sim.Resource
	m.world.Do(func(s *sim.State) { other = *s.Get(m.member(forged).volumeID) })
	x := m.expect(identity{kind: volume, owner: m.member(forged)})
	mustBeRefused := resp != nil && len(x.tags) > 0 && !x.frozen
	if other.Version != 1 || mustBeRefused && resp.Reason != driver.NotOurs && (!c.interrupted || resp.Reason == driver.Synced) {
		m.fatalf("the forged volume got %+v, and the other cluster's has %v", resp, other.Tags)
	}
}
