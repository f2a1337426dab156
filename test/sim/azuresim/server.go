// Package azuresim simulates the parts of Azure that the driver uses: Entra ID's token endpoint, Resource
// Manager, Compute, Network, the Tags API, Resource Graph, marketplace terms and role assignments.
package azuresim

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// The one principal that the simulator knows.
const (
	Subscription = "00000000-0000-0000-0000-000000000001"
	Tenant       = "00000000-0000-0000-0000-000000000002"
	Client       = "00000000-0000-0000-0000-000000000003"
)

// EmptySubscription is one more that the principal may use. It has no resource groups.
const EmptySubscription = "00000000-0000-0000-0000-000000000004"

// PageSize is the length of a page of VMs, disks or NICs. Azure documents none, and users have reported 50.
const PageSize = 50

// Server is one subscription. Every resource group, subnet and image exists unless a Failure says otherwise.
type Server struct {
	world    *sim.World
	http     *httptest.Server
	certFile string

	// The World's lock guards the rest.
	login
	cloud   string
	objects map[string]*object
	// listed holds each collection's objects in the order of their keys.
	listed     map[string][]*object
	vms        map[string]*object
	operations map[string]*operation
	agreements map[string]bool
	goneGroups map[string]bool
	failures   map[requestName]Failure
	requests   map[requestName]Request
	// launchFaults holds, by machine, the faults of launches that have made their NIC and not yet their VM.
	launchFaults map[string]sim.LaunchFault
	serial       int
	pageSize     int
	slowPolls    int
	preemptions  int
	// roles are assigned to the principal, and denied holds the actions that are taken out of all of them.
	roles                               []Role
	listTakesAction                     bool
	denied                              map[string]bool
	diskLag, diskOperationTime          time.Duration
	lagsSince                           time.Time
	ownTagOperations, undoFailedUpdates bool
	editStaleCopies, deleteByName       bool
}

var _ sim.Cloud = (*Server)(nil)

// New starts a simulator on loopback. Like httptest, it panics if it cannot.
func New() *Server {
	return NewIn(sim.NewWorld())
}

// NewIn is New for a subscription that is this empty World.
func NewIn(world *sim.World) *Server {
	s := &Server{
		world:        world,
		cloud:        Public,
		launchFaults: map[string]sim.LaunchFault{},
		objects:      map[string]*object{},
		listed:       map[string][]*object{},
		vms:          map[string]*object{},
		operations:   map[string]*operation{},
		agreements:   map[string]bool{},
		goneGroups:   map[string]bool{},
		failures:     map[requestName]Failure{},
		requests:     map[requestName]Request{},
		pageSize:     PageSize,
		roles:        []Role{{Scope: "/", Actions: []string{"*"}}},
		denied:       map[string]bool{},
		diskLag:      defaultDiskLag,
	}
	s.rotate()
	s.http = httptest.NewUnstartedServer(s.router())
	s.http.EnableHTTP2 = true
	s.http.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.http.StartTLS()

	file, err := os.CreateTemp("", "azuresim-*.pem")
	if err != nil {
		panic(err)
	}
	defer file.Close()
	if err := pem.Encode(file, &pem.Block{Type: "CERTIFICATE", Bytes: s.http.Certificate().Raw}); err != nil {
		panic(err)
	}
	s.certFile = file.Name()
	return s
}

// ServeHTTP answers one call.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.http.Config.Handler.ServeHTTP(w, r)
}

// Close stops the simulator.
func (s *Server) Close() {
	s.http.CloseClientConnections()
	s.http.Close()
	_ = os.Remove(s.certFile)
}

// World returns the subscription's content.
func (s *Server) World() *sim.World { return s.world }

// Provider is the value for MachineClass.provider.
func (*Server) Provider() string { return "Azure" }

// Args point a driver process at the simulator.
func (s *Server) Args() []string { return []string{"--azure-endpoint=" + s.http.URL} }

// Env makes a driver process trust the simulator.
func (s *Server) Env() []string { return []string{"SSL_CERT_FILE=" + s.certFile} }

// Options point a provider in this process at the simulator.
func (s *Server) Options() providers.Options {
	return providers.Options{Endpoint: s.http.URL, Transport: s.http.Client().Transport}
}

// fields is a JSON object.
type fields = map[string]any

// Spec returns the providerSpec of a zonal pool, in a resource group named like the cluster.
func (s *Server) Spec(cluster string, classTags map[string]string) []byte {
	var cloud string
	s.locked(func() { cloud = s.cloud })
	tags := map[string]string{"Name": cluster, "kubernetes.io-cluster-" + cluster: "1", "kubernetes.io-role-node": "1"}
	maps.Copy(tags, classTags)
	spec, _ := json.Marshal(fields{
		"cloudConfiguration": fields{"name": cloud},
		"location":           "northeurope",
		"resourceGroup":      cluster,
		"subnetInfo":         fields{"vnetName": cluster, "subnetName": cluster + "-nodes"},
		"tags":               tags,
		"properties": fields{
			"zone":            1,
			"hardwareProfile": fields{"vmSize": "Standard_D4s_v5"},
			"networkProfile":  fields{"acceleratedNetworking": true},
			"osProfile": fields{"adminUsername": "core", "linuxConfiguration": fields{
				"disablePasswordAuthentication": true,
				"ssh":                           fields{"publicKeys": fields{"path": "/home/core/.ssh/authorized_keys", "keyData": "ssh-rsa FAKEKEY"}},
			}},
			"storageProfile": fields{
				"imageReference": fields{"urn": "examplecorp:examplelinux:stable:1.2.3", "skipMarketPlaceAgreement": true},
				"osDisk":         fields{"caching": "None", "createOption": "FromImage", "diskSizeGB": 50, "managedDisk": fields{"storageAccountType": "StandardSSD_LRS"}},
				"dataDisks":      []fields{{"name": "cache", "lun": 0, "caching": "None", "diskSizeGB": 100, "storageAccountType": "Premium_LRS"}},
			},
		},
	})
	return spec
}

func (s *Server) locked(f func()) {
	s.world.Do(func(*sim.State) { f() })
}
