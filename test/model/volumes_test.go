package model

import (
	"context"
	"fmt"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// A persistent volume is a member like a machine, with one resource. Its claim asks for the pool's vm tags, and
// a policy of its own pauses it when the pool is paused.

// volume is the cloud's side of a member.
type volume struct {
	id     string
	source corev1.PersistentVolumeSource
}

// forged is a PersistentVolume that points to another cluster's volume, with a ledger that claims its tags.
const forged = "pv-forged"

func (m *model) addVolumes() {
	m.volumes = map[string]volume{}
	for _, v := range []sim.Volume{
		{Name: "pv-csi", Cluster: "shoot", Regional: true},
		{Name: "pv-in-tree", Cluster: "shoot", InTree: true, Elsewhere: true},
		{Name: forged, Cluster: "other"},
	} {
		id, source := m.cloud.AddVolume(v)
		m.volumes[v.Name] = volume{id, source}
		m.members = append(m.members, driver.Member{Name: v.Name})
	}
	m.world.EditTags(m.volumes[forged].id, func(all kv) { all[keys[0]] = "theirs" })
	m.forge()
}

// forge gives the forged volume a ledger which says that the other cluster's tag is to be removed.
func (m *model) forge() {
	m.logf("the ledger of %s is forged", forged)
	text := fmt.Sprintf(`{"version":2,"revision":1,"tags":{%q:{"values":[{"value":"theirs","kind":"volume","dropped":true}]}}}`, keys[0])
	m.stored[forged] = m.readLedger(text)
	m.members[slices.IndexFunc(m.members, func(member driver.Member) bool { return member.Name == forged })].Record = text
}

func (m *model) isVolume(member driver.Member) bool {
	_, ok := m.volumes[member.Name]
	return ok
}

// withOwner names a member's volume after it, as a machine's resources are.
func (m *model) withOwner(r sim.Resource) sim.Resource {
	for name, v := range m.volumes {
		if v.id == r.ID && name != forged {
			r.Machine = name
		}
	}
	return r
}

func (m *model) moveVolume() {
	machines := slices.DeleteFunc(slices.Clone(m.members), m.isVolume)
	to := pick(m, append(machines, driver.Member{})).Name
	m.cloud.AttachExistingVolume(m.volumes["pv-csi"].id, to)
	m.logf("pv-csi moves to %q", to)
}

// callVolumes makes one UpdateVolumes call for these members.
func (m *model) callVolumes(ctx context.Context, members []driver.Member, report func(driver.MachineResult)) error {
	claim := tags.VolumeClaim{Annotations: kv{}}
	for key, value := range m.entries.of(pool, "vm") {
		claim.Annotations[tags.Volume.DomainPrefix()+key] = value
	}
	if m.doubt {
		claim.Annotations[tags.Volume.MapAnnotation()] = `{"cut": "short`
	}
	req := &driver.UpdateVolumesRequest{
		Secret: &corev1.Secret{Data: m.cloud.Secret()}, Classes: []*v1alpha1.MachineClass{m.class},
		Policy: policyfile.Read(tags.PolicySpec{ClaimKeys: keys, Paused: m.paused}.Marshal()),
	}
	for _, member := range members {
		source := m.volumes[member.Name].source
		req.Volumes = append(req.Volumes, driver.PersistentVolume{Name: member.Name, Source: &source, Record: member.Record, Claim: claim})
	}
	var err error
	m.gate.run(func() { err = m.driver.UpdateVolumes(ctx, req, report) })
	return err
}

// checkForged sees that the other cluster's volume has had no write but the model's own.
func (m *model) checkForged(resp *driver.UpdateMachineResponse) {
	var other sim.Resource
	m.world.Do(func(s *sim.State) { other = *s.Get(m.volumes[forged].id) })
	if other.Version != 1 || resp != nil && resp.Reason != driver.NotOurs && !resp.Transient {
		m.fatalf("the forged volume got %+v, and the other cluster's has %v", resp, other.Tags)
	}
}
