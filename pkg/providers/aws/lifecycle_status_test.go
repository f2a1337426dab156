package aws_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func TestStatusFindsAnUpstreamVMByTagsOrProviderID(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.adopt("m")
	resp, err := a.status(machine("m"))
	a.must(err)
	equal(t, "by tags", resp.ProviderID, m.Spec.ProviderID)

	a.world.EditTags(a.vmID("m"), func(tags map[string]string) { clear(tags) })
	a.wantCode(errorOf(a.status(machine("m"))), codes.NotFound)
	resp, err = a.status(m)
	a.must(err)
	equal(t, "by providerID", resp.ProviderID, m.Spec.ProviderID)
}

func TestGoneVMIsNotFoundAndDeleted(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	terminated, forgotten := a.adopt("terminated"), a.adopt("forgotten")
	a.must(a.delete(terminated))
	a.cloud.RemoveVM("forgotten")
	for _, m := range []*v1alpha1.Machine{terminated, forgotten, machine("never")} {
		a.wantCode(errorOf(a.status(m)), codes.NotFound)
		a.wantCode(errorOf(a.initialize(m)), codes.Uninitialized)
		a.must(a.delete(m))
	}
}

func TestVMsThatShareAName(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	orphan, live := a.adopt("m"), a.adopt("m")
	a.wantCode(errorOf(a.status(machine("m"))), codes.OutOfRange)
	a.wantCode(errorOf(a.create(machine("m"))), codes.OutOfRange)
	for _, m := range []*v1alpha1.Machine{orphan, live} {
		resp, err := a.initialize(m)
		a.must(err)
		equal(t, "initialized", resp.ProviderID, m.Spec.ProviderID)
		status, err := a.status(m)
		a.must(err)
		equal(t, "found", status.ProviderID, m.Spec.ProviderID)
	}

	a.must(a.delete(orphan))
	a.wantCode(errorOf(a.status(orphan)), codes.NotFound)
	listed, err := a.list()
	a.must(err)
	equal(t, "after deleting by providerID", listed, map[string]string{live.Spec.ProviderID: "m"})

	a.adopt("m")
	a.must(a.delete(machine("m")))
	equal(t, "after deleting by name", a.world.All(), nil)
}

func TestDeleteLeavesWhatIsNotTheMachines(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.adopt("m")
	volume := a.cloud.AttachVolume("m")
	otherCluster, _ := a.cloud.AddUpstreamVM("m", a.cloud.Spec("meadow", nil))
	a.must(a.delete(machine("m")))
	equal(t, "the other cluster's VM", "aws:///eu-west-1/"+a.vmID("m"), otherCluster)
	equal(t, "its resources", len(a.world.Resources("m")), 4)
	equal(t, "the persistent volume", a.world.Resources("")[0].ID, volume)
}

func TestWildcardsInNamesAreText(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.adopt("web")
	odd := a.adopt(`w?\*`)
	resp, err := a.status(machine(odd.Name))
	a.must(err)
	equal(t, "providerID", resp.ProviderID, odd.Spec.ProviderID)
	equal(t, "filter", a.sent("DescribeInstances")[0].Get("Filter.1.Value.1"), `w\?\\\*`)

	a.must(a.delete(machine("*")))
	a.class.ProviderSpec.Raw = a.cloud.Spec("*", nil)
	listed, err := a.list()
	a.must(err)
	equal(t, "listed", listed, nil)
	equal(t, "resources", len(a.world.All()), 8)
}

func TestListSpansPoolsAndPagesButNotClusters(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.cloud.SetPageSize(2)
	want := map[string]string{}
	for i := range 5 {
		name := fmt.Sprint("m", i)
		id, _ := a.cloud.AddUpstreamVM(name, a.cloud.Spec(cluster, map[string]string{"pool": name}))
		want[id] = name
	}
	want[a.adopt("nameless").Spec.ProviderID] = ""
	a.world.EditTags(a.vmID("nameless"), func(tags map[string]string) { delete(tags, "Name") })
	a.adopt("bastion")
	a.world.EditTags(a.vmID("bastion"), func(tags map[string]string) { delete(tags, "kubernetes.io/role/node") })
	a.cloud.AddUpstreamVM("stranger", a.cloud.Spec(cluster+"2", nil))
	a.must(a.delete(a.adopt("terminated")))

	listed, err := a.list()
	a.must(err)
	equal(t, "listed", listed, want)
}

func TestMalformedProviderIDIsRefused(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	for _, id := range []string{"i-0123456789abcdef0", "aws:///eu-west-1/"} {
		m := machine("m")
		m.Spec.ProviderID = id
		for _, err := range []error{
			errorOf(a.status(m)), errorOf(a.initialize(m)), a.delete(m), a.observe(m)[0].Err,
		} {
			a.wantCode(err, codes.InvalidArgument, "spec.providerID")
		}
	}
}

func TestFailedLookupIsNeverNotFound(t *testing.T) {
	t.Parallel()
	for _, fault := range []sim.Fault{sim.Denied, sim.ServerError, sim.LostReply} {
		a := newAccount(t)
		m := a.adopt("m")
		a.fail("DescribeInstances", fault, -1)
		a.fail("TerminateInstances", fault, -1)
		for _, err := range []error{
			errorOf(a.create(machine("m"))), errorOf(a.status(m)), errorOf(a.initialize(m)), errorOf(a.list()), a.delete(machine("m")),
		} {
			a.wantCode(err, codes.Internal, "ec2:DescribeInstances")
		}
		a.wantCode(a.delete(m), codes.Internal, "ec2:TerminateInstances")
	}
}

func TestVolumeIDs(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	specs := []*corev1.PersistentVolumeSpec{nil, {}}
	for _, id := range []string{"vol-1", "aws://eu-west-1a/vol-2", "aws:///vol-3/", "aws://eu-west-1a/disk", "aws:///vol-4/x", "aws://%"} {
		specs = append(specs, &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{
			AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: id},
		}})
	}
	for _, csi := range []corev1.CSIPersistentVolumeSource{
		{Driver: "ebs.csi.aws.com", VolumeHandle: "vol-5"}, {Driver: "ebs.csi.aws.com"}, {Driver: "efs.csi.aws.com", VolumeHandle: "fs-1"},
	} {
		specs = append(specs, &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &csi}})
	}
	resp, err := a.driver.GetVolumeIDs(t.Context(), &mcm.GetVolumeIDsRequest{PVSpecs: specs})
	a.must(err)
	equal(t, "IDs", resp.VolumeIDs, []string{"vol-1", "vol-2", "vol-3", "vol-5"})
	equal(t, "requests", len(a.sent("")), 0)
}

func TestMetricNames(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := a.launch(machine("m"))
	a.must(errorOf(a.initialize(m)))
	a.wantReason(a.update(ask(m, map[string]string{"old": "1"})), driver.Synced)
	a.wantReason(a.update(ask(m, map[string]string{})), driver.Synced)
	a.wantReason(a.settle(m, "http-hop-limit=3"), driver.Synced)
	a.must(a.delete(m))

	families, err := prometheus.DefaultGatherer.Gather()
	a.must(err)
	var services []string
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if labels := metric.GetLabel(); family.GetName() == "mcm_cloud_api_requests_total" && labels[0].GetValue() == "aws" {
				services = append(services, labels[1].GetValue())
			}
		}
	}
	// Other tests may have run the permission check in this process.
	services = slices.DeleteFunc(services, func(service string) bool { return service == "access_check" })
	slices.Sort(services)
	equal(t, "services", services, []string{
		"instance_disable_source_dest_check", "instance_get_by_id", "instance_get_by_machine", "instance_get_by_tag_and_status",
		"instance_terminate", "settings_change", "settings_read", "tags_create", "tags_delete",
		"tags_get_instances", "tags_get_network_interfaces", "tags_get_volumes",
	})
}
