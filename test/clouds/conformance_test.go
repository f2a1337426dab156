package clouds

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/conformance"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// serve returns the address of a new gRPC server.
func serve(t *testing.T, d driver.Driver) string {
	// The names of t.TempDir are too long for a socket.
	dir, err := os.MkdirTemp("", "clouds")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	// Not rpc.Listen, whose change of the umask is for a process that is starting.
	listener, err := net.Listen("unix", filepath.Join(dir, "s"))
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer(d)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return "unix://" + listener.Addr().String()
}

func (c *cluster) conformanceConfig(address string) conformance.Config {
	volume := &corev1.PersistentVolumeSpec{}
	volume.CSI = &corev1.CSIPersistentVolumeSource{
		Driver:       kv{"aws": "ebs.csi.aws.com", "azure": "disk.csi.azure.com", "gcp": "pd.csi.storage.gke.io"}[c.name],
		VolumeHandle: "volume-1",
	}
	return conformance.Config{
		Address: address, Class: c.pool.MachineClass, Secret: c.secret,
		Volumes:  map[string]*corev1.PersistentVolumeSpec{"volume-1": volume},
		Patience: time.Minute,
	}
}

func TestConformance(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		before := len(a.World().All())
		conformance.Run(t, c.conformanceConfig(serve(t, c.router)))
		if left := a.World().All(); len(left) != before {
			t.Errorf("the cloud had %d resources, and now has %v", before, left)
		}
		c.wantTags(kv{"tier": "a"})
	})
}

// withoutPasses hides UpdateMachines, so that the server answers Unimplemented.
type withoutPasses struct{ driver.Driver }

func TestConformanceOfADriverWithoutUpdateMachines(t *testing.T) {
	c := newAccount(t, "aws", 1000).newCluster(t, "shoot", 0)
	conformance.Run(t, c.conformanceConfig(serve(t, withoutPasses{c.router})))
	// The documentation tells users what the suite will cost them.
	if creates := c.World().Counts().Of(sim.Create); creates != 33 {
		t.Errorf("the suite created %d VMs", creates)
	}
}

// withoutPolicies knows neither policies nor kinds. It refuses a policy, and an entry of another kind as if it were misspelt.
type withoutPolicies struct{ driver.Driver }

func (d withoutPolicies) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*driver.UpdateMachineResponse, error) {
	if req.Policy != nil {
		return &driver.UpdateMachineResponse{Reason: driver.CloudError, Message: "this driver cannot follow a policy"}, nil
	}
	if pool, key := req.Machine.Spec.NodeTemplateSpec.Annotations, onInstance+"conformance-a"; pool[key] != "" {
		delete(pool, key)
		pool[tags.MapAnnotation] = "{"
	}
	return d.Driver.UpdateMachine(ctx, req)
}

func TestConformanceOfADriverWithoutPoliciesAndKinds(t *testing.T) {
	c := newAccount(t, "aws", 1000).newCluster(t, "shoot", 1)
	config := c.conformanceConfig(serve(t, withoutPolicies{c.router}))
	for _, config.Only = range []string{checkKinds, checkPolicy, checkPolicy + ", in a pass"} {
		conformance.Run(t, config)
	}
}

// wantCaught runs one check, and expects it to fail with these words. It has no patience, so the simulator must not lag.
func wantCaught(t *testing.T, config conformance.Config, check, words string) {
	t.Helper()
	config.Patience, config.Only = time.Nanosecond, check
	results, err := conformance.Check(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	if got := results[0].Err; got == nil || !strings.Contains(got.Error(), words) {
		t.Errorf("%q gave %v, want the words %q", check, got, words)
	}
}
