package azure_test

import (
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/metrics"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// The collectors are global, so this test does not run in parallel.
func TestMetricsNameEachService(t *testing.T) {
	f := newFixture(t)
	metrics.APIRequestCount.Reset()
	metrics.APIFailedRequestCount.Reset()
	f.set("properties.storageProfile.imageReference", `{"urn":"corp:linux:stable:1"}`)
	f.set("properties.storageProfile.dataDisks", imageDisk)
	f.afterCalls("ResourceGraph.Resources", 1, func() { f.cloud.KeepPartsOf("vm") })
	f.equal("errors", f.lifecycle(), []error{nil, nil, nil, nil})
	f.syncTogether(f.adopt("other", blue))

	want := map[string]float64{
		"virtual_machine_get": 3, "virtual_machine_create": 1, "virtual_machine_delete": 1, "virtual_machine_image_get": 2,
		"nic_get": 1, "nic_create": 1, "nic_delete": 1, "disk_create": 1, "disk_delete": 2,
		"resource_graph_query": 1, "market_place_agreement_get": 1, "market_place_agreement_create": 1,
		"tag_virtual_machine_get": 2, "tag_disk_get": 4, "tag_nic_get": 1, "tags_get": 2, "tags_update": 4, "tag_operation_get": 2,
	}
	f.equal("services", testutil.CollectAndCount(metrics.APIRequestCount), len(want))
	for service, n := range want {
		f.equal(service, testutil.ToFloat64(metrics.APIRequestCount.WithLabelValues("azure", service)), n)
	}
	f.equal("failed services, where a 404 is none", testutil.CollectAndCount(metrics.APIFailedRequestCount), 0)

	f.once("VirtualMachines.Get", sim.Denied)
	_, err := f.status()
	f.wantError(err, codes.Internal)
	f.equal("failures", testutil.ToFloat64(metrics.APIFailedRequestCount.WithLabelValues("azure", "virtual_machine_get")), 1.0)
}
