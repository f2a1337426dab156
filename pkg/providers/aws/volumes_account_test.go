package aws_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

const teamOnVolumes = "enforced: {volume: {team: blue}}"

// volume is a PersistentVolume and the ID of the EBS volume that it names.
type volume struct {
	driver.PersistentVolume
	id string
}

func (a *account) provision(v sim.Volume) *volume {
	id, source := a.cloud.AddVolume(v)
	return &volume{driver.PersistentVolume{Name: v.Name, Source: &source}, id}
}

func (a *account) provisionMany(n int) []*volume {
	volumes := make([]*volume, n)
	for i := range volumes {
		volumes[i] = a.provision(sim.Volume{Name: fmt.Sprint("pv", i), Cluster: cluster, InTree: i%10 == 9})
	}
	return volumes
}

// csiVolume returns a PersistentVolume that was written by hand.
func csiVolume(name, handle string) *volume {
	source := &corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com", VolumeHandle: handle}}
	return &volume{driver.PersistentVolume{Name: name, Source: source}, handle}
}

// updateVolumes runs passes and stores the ledgers, as the volume controller does, until each volume has a result.
func (c *caller) updateVolumes(policy string, volumes ...*volume) map[string]*driver.UpdateMachineResponse {
	c.Helper()
	responses := map[string]*driver.UpdateMachineResponse{}
	for len(volumes) > 0 {
		req := &driver.UpdateVolumesRequest{Secret: c.secret, Classes: []*v1alpha1.MachineClass{c.class}, Policy: policyfile.Read(policy)}
		for _, v := range volumes {
			req.Volumes = append(req.Volumes, v.PersistentVolume)
		}
		c.must(c.driver.UpdateVolumes(c.Context(), req, func(r driver.Result) { responses[r.Subject] = r.UpdateMachineResponse }))
		var again []*volume
		for _, v := range volumes {
			if responses[v.Name].Ledger != "" {
				v.Ledger = responses[v.Name].Ledger
			}
			if responses[v.Name].Reason == driver.LedgerNeeded {
				again = append(again, v)
			}
		}
		volumes = again
	}
	return responses
}

func (a *account) tagsOf(id string) (found map[string]string) {
	a.world.Do(func(s *sim.State) { found = s.Get(id).Tags })
	return found
}

func TestVolumeNeedsNeitherMetadataNorAZoneAndItsMarksAreReserved(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	noMetadata := a.provision(sim.Volume{Name: "no-metadata", Cluster: cluster})
	a.world.EditTags(noMetadata.id, func(tags map[string]string) { delete(tags, "kubernetes.io/created-for/pv/name") })
	bareID := a.provision(sim.Volume{Name: "bare-id", Cluster: cluster, InTree: true})
	bareID.Source.AWSElasticBlockStore.VolumeID = bareID.id
	for _, v := range []*volume{noMetadata, bareID} {
		for key := range a.tagsOf(v.id) {
			equal(t, key+" is reserved", awstags.Rules.ReservedKey(key), true)
		}
		a.wantReason(a.updateVolumes(teamOnVolumes, v)[v.Name], driver.Synced, v.id)
		equal(t, "team of "+v.Name, a.tagsOf(v.id)["team"], "blue")
	}
}

func TestForgedPersistentVolumeReachesNothing(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	// This class gives its disks every mark of a persistent volume.
	a.class.ProviderSpec.Raw = a.cloud.Spec(cluster, map[string]string{"kubernetes.io/cluster/" + cluster: "owned", "CSIVolumeName": "own-disk"})
	a.adopt("m")
	genuine := a.provision(sim.Volume{Name: "genuine", Cluster: cluster, ClaimName: "hidden"})
	shared := a.provision(sim.Volume{Name: "shared", Cluster: "hidden"})
	a.setTag(shared.id, "kubernetes.io/cluster/"+cluster, "shared")
	conflicting := a.provision(sim.Volume{Name: "conflicting", Cluster: cluster})
	a.setTag(conflicting.id, "CSIVolumeName", "hidden")
	unnamed := a.cloud.AttachVolumeByHand("m", "/dev/sdz")
	a.setTag(unnamed, "kubernetes.io/cluster/"+cluster, "owned")
	forged := []*volume{
		a.provision(sim.Volume{Name: "other-cluster", Cluster: "hidden"}),
		a.provision(sim.Volume{Name: "longer-cluster", Cluster: cluster + "-hidden", InTree: true}),
		shared, conflicting, csiVolume("unnamed", unnamed), csiVolume("twin", genuine.id),
		csiVolume("own-disk", a.ids("m")[1]), csiVolume("instance", a.vmID("m")),
		csiVolume("wildcard", "vol-*"), csiVolume("empty", ""), csiVolume("long", "vol-"+strings.Repeat("0", 300)), csiVolume("control", "vol-00000000\x00"),
	}

	responses := a.updateVolumes(teamOnVolumes, append(forged, genuine)...)
	for _, v := range forged {
		a.wantReason(responses[v.Name], driver.NotOurs, "left alone")
		if message := responses[v.Name].Message; strings.Contains(message, "hidden") || strings.Contains(message, "genuine") || v.Ledger != "" {
			t.Errorf("%s got the message %q and the ledger %q", v.Name, message, v.Ledger)
		}
	}
	a.wantReason(responses["genuine"], driver.Synced)
	for _, r := range a.world.All() {
		equal(t, "whether "+r.ID+" is tagged", r.Tags["team"] != "", r.ID == genuine.id)
	}
}

func TestGardenersNameCountsOnlyIfNoTagContradictsIt(t *testing.T) {
	t.Parallel()
	const name = "pv-" + cluster + "-0b1f6a52-7c3e-4d19-9a40-5e2f8c6d7b13"
	type kv = map[string]string
	for title, c := range map[string]struct {
		volume, class kv
		want          driver.Reason
	}{
		"only the CSI driver's name": {kv{"CSIVolumeName": name}, nil, driver.Synced},
		"another volume's CSI name":  {kv{"Name": name, "CSIVolumeName": "other"}, nil, driver.NotOurs},
		"names that disagree":        {kv{"Name": name, "CSIVolumeName": name, "kubernetes.io/created-for/pv/name": "other"}, nil, driver.NotOurs},
		"another cluster's prefix":   {kv{"Name": "meadow-dynamic-" + name}, nil, driver.NotOurs},
		"another cluster's old tag":  {kv{"CSIVolumeName": name, "KubernetesCluster": "meadow"}, nil, driver.NotOurs},
		"a machine's role":           {kv{"Name": name, "kubernetes.io/role/node": "1"}, nil, driver.NotOurs},
		"a class with two clusters":  {kv{"CSIVolumeName": name}, kv{"kubernetes.io/cluster/meadow": "1"}, driver.NotOurs},
	} {
		t.Run(title, func(t *testing.T) {
			a := newAccount(t)
			a.class.ProviderSpec.Raw = a.cloud.Spec(cluster, c.class)
			v := a.provision(sim.Volume{Name: name, Bare: true})
			a.world.EditTags(v.id, func(tags kv) {
				clear(tags)
				maps.Copy(tags, c.volume)
			})
			a.wantReason(a.updateVolumes(teamOnVolumes, v)[name], c.want)
		})
	}
}

func TestVolumesPlaceNamesTheRegionAndTheCluster(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	place := func(cluster, fields string) string {
		a.class.ProviderSpec.Raw = a.cloud.Spec(cluster, nil)
		a.setSpec(fields)
		opened, err := a.provider.VolumeAccount(a.class, a.secret, patience)
		a.must(err)
		return opened.Place()
	}
	first := place(cluster, "")
	equal(t, "same for another pool", place(cluster, `"machineType":"m6i.large"`) == first, true)
	equal(t, "same for another region", place(cluster, `"region":"us-east-1"`) == first, false)
	equal(t, "same for another cluster", place("meadow", "") == first, false)

	a.setSpec(`"tags":{"kubernetes.io/role/node":"1"}`)
	a.wantError(errorOf(a.provider.VolumeAccount(a.class, a.secret, patience)), "", "kubernetes.io/cluster/")
}

func TestDeletedVolumeFailsOnlyItself(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	volumes := a.provisionMany(10)
	a.cloud.DetachVolume(volumes[0].id)
	var once sync.Once
	a.answer("CreateTags", func(url.Values) *http.Response {
		once.Do(func() { a.cloud.DetachVolume(volumes[1].id) })
		return nil
	})
	responses := a.updateVolumes(teamOnVolumes, volumes...)
	for _, v := range volumes[:2] {
		a.wantReason(responses[v.Name], driver.VolumeNotFound, "deleted")
	}
	for _, v := range volumes[2:] {
		a.wantReason(responses[v.Name], driver.Synced)
		equal(t, "team", a.tagsOf(v.id)["team"], "blue")
	}
	equal(t, "writes", len(a.sent("CreateTags")), 2)

	a.reply("DescribeVolumes", fmt.Sprintf(`<volumeSet><item><volumeId>%s</volumeId><status>deleting</status><tagSet>
		<item><key>kubernetes.io/cluster/orchard</key><value>owned</value></item><item><key>CSIVolumeName</key><value>pv2</value></item>
		</tagSet></item></volumeSet>`, volumes[2].id))
	a.wantReason(a.updateVolumes(teamOnVolumes, volumes[2])["pv2"], driver.VolumeNotFound, "being deleted")
}

func TestFailedReadIsNeverAMissingVolume(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	v := a.provisionMany(1)[0]
	stop := a.fail("DescribeVolumes", sim.ServerError, -1)
	a.wantReason(a.updateVolumes(teamOnVolumes, v)[v.Name], driver.CloudError, "ec2:DescribeVolumes")
	stop()
	a.cloud.DenyAction("DescribeVolumes", true)
	a.wantReason(a.updateVolumes(teamOnVolumes, v)[v.Name], driver.PermissionDenied, "ec2:DescribeVolumes")
}

func TestManyVolumesAreListedAndFewAreNot(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.fleet(300, nil)
	volumes := a.provisionMany(1500)
	calls := func(volumes ...*volume) []int {
		a.world.ResetCounts()
		for _, resp := range a.updateVolumes(teamOnVolumes, volumes...) {
			a.wantReason(resp, driver.Synced)
		}
		return []int{a.world.Counts().Of(sim.Read), a.world.Counts().Of(sim.TagWrite)}
	}
	equal(t, "reads and writes of two passes for the first tag", calls(volumes...), []int{6, 3})
	equal(t, "reads and writes of an idle pass", calls(volumes...), []int{3, 0})
	equal(t, "reads and writes for three volumes", calls(volumes[:3]...), []int{1, 0})
	reads := a.sent("DescribeVolumes")
	equal(t, "filter for three volumes", reads[len(reads)-1].Get("Filter.1.Name"), "volume-id")
}

func TestVolumesThatNoListingShowsAreReadByTheirIDs(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	volumes := a.provisionMany(2000)
	for _, v := range volumes {
		a.world.EditTags(v.id, func(tags map[string]string) { clear(tags) })
	}
	for _, resp := range a.updateVolumes(teamOnVolumes, volumes...) {
		a.wantReason(resp, driver.NotOurs)
	}
	equal(t, "calls: one listing, and one for 200 IDs", a.world.Counts().Of(), 11)
}
