package azure_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

// The other tests' proof that no VM is disturbed is worth something only if the simulator would notice.
func TestTheSimulatorAcceptsAndRecordsHarmfulUpdates(t *testing.T) {
	t.Parallel()
	const vmPath, nicPath = "Microsoft.Compute/virtualMachines/vm?api-version=2025-04-01", "Microsoft.Network/networkInterfaces/vm-nic?api-version=2023-05-01"
	for want, r := range map[string]struct{ method, path, body string }{
		"rebooted for a new size":            {http.MethodPatch, vmPath, `{"properties":{"hardwareProfile":{"vmSize":"Standard_D8s_v5"}}}`},
		"rebooted for the OS disk's caching": {http.MethodPatch, vmPath, `{"properties":{"storageProfile":{"osDisk":{"caching":"ReadOnly"}}}}`},
		"detached vm-cache-0-data-disk":      {http.MethodPatch, vmPath, `{"properties":{"storageProfile":{"dataDisks":[]}}}`},
		"lost its system-assigned identity":  {http.MethodPatch, vmPath, `{"identity":{"type":"None"}}`},
		"rebooted for a new subnet": {http.MethodPut, nicPath,
			`{"location":"northeurope","properties":{"ipConfigurations":[{"properties":{"subnet":{"id":"other"}}}]}}`},
	} {
		t.Run(want, func(t *testing.T) {
			f := setup(t)
			f.adopt("vm", nil)
			f.mend(f.subject("vm", diagnosticsOn))
			f.cloud.AddSystemIdentity("vm")
			options := f.cloud.Options()
			link := options.Endpoint + "/subscriptions/" + azuresim.Subscription + "/resourceGroups/" + cluster + "/providers/" + r.path
			req, err := http.NewRequestWithContext(f.Context(), r.method, link, strings.NewReader(r.body))
			f.must(err)
			req.Header.Set("Authorization", f.cloud.LastRequest(updateVM, "vm").Header.Get("Authorization"))
			resp, err := options.Transport.RoundTrip(req)
			f.must(err)
			defer resp.Body.Close()
			if reply, _ := io.ReadAll(resp.Body); resp.StatusCode/100 != 2 {
				t.Errorf("refused: %s", reply)
			}
			f.equal("disruptions", f.world.Disruptions(), []string{"vm: " + want})
		})
	}
}
