package clouds

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/quota"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

type kv = map[string]string

// account is one simulator. Its quotas and the drivers' limits are scaled alike.
type account struct {
	sim.Cloud
	name  string
	scale float64
}

func newAccount(t *testing.T, name string, scale float64) *account {
	a := &account{Cloud: simulators.New(name), name: name}
	t.Cleanup(a.Close)
	a.scaleQuotas(scale)
	return a
}

func (a *account) scaleQuotas(scale float64) {
	a.scale = scale
	a.World().ScaleQuotas(scale)
}

// together runs subtests at once. They mostly wait, and t.Parallel would run only one per core.
func together(t *testing.T, names []string, test func(t *testing.T, name string)) {
	var wg sync.WaitGroup
	for _, name := range names {
		wg.Go(func() { t.Run(name, func(t *testing.T) { test(t, name) }) })
	}
	wg.Wait()
}

// onEachCloud gives a test a new account with a hundred times the documented quotas.
func onEachCloud(t *testing.T, test func(*testing.T, *account)) {
	together(t, simulators.Names, func(t *testing.T, name string) { test(t, newAccount(t, name, 100)) })
}

// cluster is one driver and its machines.
type cluster struct {
	*account
	t        *testing.T
	name     string
	driver   driver.Driver
	class    *v1alpha1.MachineClass
	secret   *corev1.Secret
	machines []*v1alpha1.Machine
}

func (a *account) newCluster(t *testing.T, name string, size int) *cluster {
	options := a.Options()
	options.QuotaShare = quota.DefaultShare * a.scale
	c := &cluster{
		account: a, t: t, name: name,
		driver: router.New(nil, map[string]func() driver.Provider{
			"aws":   func() driver.Provider { return aws.New(options) },
			"azure": func() driver.Provider { return azure.New(options) },
			"gcp":   func() driver.Provider { return gcp.New(options) },
		}[a.name]()),
		class:  &v1alpha1.MachineClass{Provider: a.Provider()},
		secret: &corev1.Secret{Data: a.Secret()},
	}
	c.class.Name, c.class.ProviderSpec.Raw = name, a.Spec(name, kv{"tier": "a"})
	for i := range size {
		m := c.newMachine(fmt.Sprint("m", i))
		m.Spec.ProviderID, _ = a.AddUpstreamVM(m.Name, c.class.ProviderSpec.Raw)
		c.machines = append(c.machines, m)
	}
	return c
}

func (c *cluster) newMachine(suffix string) *v1alpha1.Machine {
	m := &v1alpha1.Machine{}
	m.Name, m.UID, m.Annotations = c.name+"-"+suffix, uuid.NewUUID(), kv{}
	return m
}

// ask makes these the pool's tags, and stores the records that they need.
func (c *cluster) ask(pool kv) {
	labels := kv{}
	for key, value := range pool {
		labels[tags.VMDomainPrefix+key] = value
	}
	for _, m := range c.machines {
		m.Spec.NodeTemplateSpec.Labels = labels
		// Without a providerID the driver only works out the record.
		id := m.Spec.ProviderID
		m.Spec.ProviderID = ""
		c.update(c.t.Context(), m)
		m.Spec.ProviderID = id
	}
}

func (c *cluster) update(ctx context.Context, m *v1alpha1.Machine) *driver.UpdateMachineResponse {
	resp, err := c.driver.UpdateMachine(ctx, &driver.UpdateMachineRequest{Machine: m, MachineClass: c.class, Secret: c.secret})
	if err != nil {
		return &driver.UpdateMachineResponse{Reason: driver.CloudError, Message: err.Error()}
	}
	if resp.Record != "" {
		m.Annotations[tags.RecordAnnotation] = resp.Record
	}
	return resp
}

// round updates each machine once, all at the same time.
func (c *cluster) round() []*driver.UpdateMachineResponse {
	responses := make([]*driver.UpdateMachineResponse, len(c.machines))
	var wg sync.WaitGroup
	for i, m := range c.machines {
		wg.Go(func() { responses[i] = c.update(c.t.Context(), m) })
	}
	wg.Wait()
	return responses
}

func (c *cluster) wantSynced(responses []*driver.UpdateMachineResponse) {
	c.t.Helper()
	for _, resp := range responses {
		if resp.Reason != driver.Synced {
			c.t.Fatalf("got %s: %s", resp.Reason, resp.Message)
		}
	}
}

// converge updates each machine until it is Synced. A throttle may only ever show as Pending, with a time to return.
func (c *cluster) converge() {
	ctx, cancel := context.WithTimeout(c.t.Context(), 5*time.Minute)
	defer cancel()
	var wg sync.WaitGroup
	for _, m := range c.machines {
		wg.Go(func() {
			for resp := c.update(ctx, m); resp.Reason != driver.Synced; resp = c.update(ctx, m) {
				if resp.Reason != driver.Pending || !resp.Transient || resp.RetryAfter <= 0 || ctx.Err() != nil {
					c.t.Errorf("%s: got %+v", m.Name, resp)
					return
				}
				time.Sleep(resp.RetryAfter)
			}
		})
	}
	wg.Wait()
}

// wantTag reads the cloud itself, and returns the number of resources.
func (c *cluster) wantTag(machines []*v1alpha1.Machine, key, value string) (tagged int) {
	c.t.Helper()
	for _, m := range machines {
		resources := c.World().Resources(m.Name)
		if len(resources) < 3 || c.World().Launches(m.Name) != 1 {
			c.t.Fatalf("%s has %d resources after %d launches", m.Name, len(resources), c.World().Launches(m.Name))
		}
		for _, r := range resources {
			// A NIC on GCP is no resource of its own.
			if r.Kind == sim.NIC && c.account.name == "gcp" {
				continue
			}
			if tagged++; r.Tags[key] != value {
				c.t.Fatalf("%s has the tags %v", r.ID, r.Tags)
			}
		}
	}
	return tagged
}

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
