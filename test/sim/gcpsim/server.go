// Package gcpsim simulates one Compute Engine project, and Google's token services, for the real SDK.
// Comments name the source of each behaviour: a recording of the real API, Google's documents, or an assumption.
package gcpsim

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// Server is the simulator. The World's lock guards all that changes.
type Server struct {
	world   *sim.World
	http    *httptest.Server
	project string

	logins     logins
	instances  collection[*instance]
	disks      collection[*disk]
	operations operations
	controls   controls
	traffic    Traffic
}

var _ sim.Cloud = (*Server)(nil)

// New starts a simulator on loopback. Its project's name is unique, and so are its providerIDs.
func New() *Server {
	return NewIn(sim.NewWorld())
}

// NewIn is New for a project that is this empty World.
func NewIn(world *sim.World) *Server {
	s := &Server{world: world, logins: newLogins(), controls: newControls()}
	s.project = "sim-" + s.newName()
	mux := http.NewServeMux()
	mux.HandleFunc("POST /token", s.login("oauth2.token", s.exchangeAssertion))
	mux.HandleFunc("POST /v1/token", s.login("sts.token", s.exchangeSubjectToken))
	s.serveIAM(mux)
	for _, m := range []method{
		{"GET", "zones/{zone}/instances", "instances.list", sim.Read, s.listInstances},
		{"GET", "zones/{zone}/instances/{name}", "instances.get", sim.Read, s.getInstance},
		{"POST", "zones/{zone}/instances", "instances.insert", sim.Create, s.insertInstance},
		{"DELETE", "zones/{zone}/instances/{name}", "instances.delete", sim.Delete, s.deleteInstance},
		{"POST", "zones/{zone}/instances/{name}/setLabels", "instances.setLabels", sim.TagWrite, s.setInstanceLabels},
		{"POST", "zones/{zone}/instances/{name}/setTags", "instances.setTags", sim.TagWrite, s.setNetworkTags},
		{"POST", "zones/{zone}/instances/{name}/setMetadata", "instances.setMetadata", sim.SettingWrite, s.setMetadata},
		{"POST", "zones/{zone}/instances/{name}/setScheduling", "instances.setScheduling", sim.SettingWrite, s.setScheduling},
		{"PUT", "zones/{zone}/instances/{name}", "instances.update", sim.SettingWrite, s.updateInstance},
		{"PATCH", "zones/{zone}/disks/{name}", "disks.update", sim.SettingWrite, s.updateDisk},
		{"GET", "zones/{zone}/disks", "disks.list", sim.Read, s.listDisks},
		{"GET", "zones/{zone}/disks/{name}", "disks.get", sim.Read, s.getDisk},
		{"POST", "zones/{zone}/disks/{name}/setLabels", "disks.setLabels", sim.TagWrite, s.setDiskLabels},
		{"POST", "zones/{zone}/operations/{name}/wait", "zoneOperations.wait", sim.Poll, s.waitOperation},
		{"GET", "aggregated/disks", "disks.aggregatedList", sim.Read, s.listAllDisks},
		{"GET", "regions/{zone}/disks/{name}", "regionDisks.get", sim.Read, s.getDisk},
		{"POST", "regions/{zone}/disks/{name}/setLabels", "regionDisks.setLabels", sim.TagWrite, s.setDiskLabels},
		{"POST", "regions/{zone}/operations/{name}/wait", "regionOperations.wait", sim.Poll, s.waitOperation},
	} {
		mux.HandleFunc(m.verb+" /compute/v1/projects/{project}/"+m.path, s.compute(m))
	}
	s.http = httptest.NewServer(mux)
	return s
}

// World returns the project's resources, counts and hooks.
func (s *Server) World() *sim.World { return s.world }

// Provider returns the value for MachineClass.provider.
func (s *Server) Provider() string { return "GCP" }

// Project returns the project's ID.
func (s *Server) Project() string { return s.project }

// Args point a driver process at the simulator.
func (s *Server) Args() []string { return []string{"--gcp-endpoint=" + s.http.URL} }

// Env is empty, since Args suffice.
func (s *Server) Env() []string { return nil }

// Options point a provider in this process at the simulator.
func (s *Server) Options() providers.Options {
	return providers.Options{Endpoint: s.http.URL}
}

// ServeHTTP answers one call.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.http.Config.Handler.ServeHTTP(w, r)
}

// Close stops the simulator.
func (s *Server) Close() { s.http.Close() }

// zoneName and regionName match the zones and regions that exist here.
var (
	zoneName   = regexp.MustCompile(`^[a-z]+-[a-z]+\d+-[a-f]$`)
	regionName = regexp.MustCompile(`^[a-z]+-[a-z]+\d+$`)
)

// location returns the part of a path that names a zone or a region.
func location(zoneOrRegion string) string {
	if regionName.MatchString(zoneOrRegion) {
		return "regions/" + zoneOrRegion
	}
	return "zones/" + zoneOrRegion
}

// object is a JSON reply, in a form that a field mask can prune.
type object = map[string]any

// method is one call of the Compute API.
type method struct {
	verb, path, action string
	kind               sim.CallKind
	handle             func(*request) (object, *Failure)
}

func (m method) collection() string {
	collection, _, _ := strings.Cut(m.action, ".")
	return collection
}

func (m method) name() string {
	_, name, _ := strings.Cut(m.action, ".")
	return name
}

// reads includes the wait on an operation, which Google's simplified quotas count as a read.
func (m method) reads() bool {
	return m.kind == sim.Read || m.kind == sim.Poll
}

func (m method) in(scope string) bool {
	return strings.HasPrefix(m.path, scope+"/")
}

// permission is the one that the method's page in the API reference names.
func (m method) permission() string {
	return "compute." + strings.NewReplacer("insert", "create", "wait", "get", "aggregatedList", "list", "regionDisks", "disks").Replace(m.action)
}

// request is a call that is being applied.
type request struct {
	*http.Request
	state *sim.State
	stale bool
	// zone is a region in a call about a regional resource.
	zone, name string
	body       []byte
	// effect is set by the handler of a change that it accepts, and carries the write out.
	effect func() *Failure
	// unanswered says that the connection broke before the call was applied.
	unanswered bool
}

func (s *Server) compute(m method) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		call := &request{Request: r, zone: r.PathValue("zone"), name: r.PathValue("name"), body: body}
		if m.kind == sim.Poll {
			s.holdWait(call)
		}
		var quota sim.Quota
		s.world.Do(func(*sim.State) { quota = s.controls.quota(m) })
		answered := false
		// A lost reply and a late write promise when the call takes effect, so neither leaves it running.
		defer s.world.Do(func(*sim.State) {
			if !answered {
				call.unanswered = true
				s.operations.finishRunning()
			}
		})
		s.world.Serve(w, sim.Handler{
			Call:   sim.Call{Kind: m.kind, Action: m.action},
			Quotas: []sim.Quota{quota},
			Refuse: func(w http.ResponseWriter, fault sim.Fault, _ time.Duration) {
				s.refusal(m, fault).write(w)
			},
			Apply: func(w http.ResponseWriter, state *sim.State, stale bool) {
				call.state, call.stale = state, stale
				reply, failure := s.apply(m, call)
				if failure != nil {
					failure.write(w)
					return
				}
				writeJSON(w, http.StatusOK, reply)
			},
		})
		answered = true
	}
}

func (s *Server) apply(m method, r *request) (object, *Failure) {
	switch {
	case !s.logins.access[bearer(r.Request)]:
		return nil, &Failure{Status: http.StatusUnauthorized, Reason: "authError", Message: "Request had invalid authentication credentials."}
	case m.name() == "testIamPermissions" || m.name() == "getIamPolicy" || m.collection() == "images":
		return m.handle(r)
	case r.PathValue("project") != s.project:
		return nil, notFound("projects/" + r.PathValue("project"))
	case m.in("regions") && !regionName.MatchString(r.zone):
		return nil, s.unknownLocation("region", r.zone)
	case m.in("zones") && !zoneName.MatchString(r.zone):
		return nil, s.unknownLocation("zone", r.zone)
	case s.controls.denied[m.permission()]:
		return nil, s.forbidden(m.permission())
	}
	if m.collection() == "instances" || m.kind == sim.Poll {
		s.operations.finishRunning()
	}
	if !m.reads() {
		return s.startOperation(m, r)
	}
	if failure := s.controls.nextFailure(m.action); failure != nil {
		return nil, failure
	}
	return m.handle(r)
}

func (s *Server) path(zone, collection, name string) string {
	return "projects/" + s.project + "/" + location(zone) + "/" + collection + "/" + name
}

func (s *Server) link(zone, collection, name string) string {
	return "https://www.googleapis.com/compute/v1/" + s.path(zone, collection, name)
}

func writeJSON(w http.ResponseWriter, status int, reply object) {
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(reply)
}

func (s *Server) newName() string {
	return fmt.Sprintf("%012x", s.world.NewID()>>16)
}

func randomName() string {
	return strings.ToLower(rand.Text()[:12])
}
