package awssim

import (
	"cmp"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	rootDevice = "/dev/sda1"
	// The codes are the SDK's, and the words are reported.
	userShutdown = "Client.UserInitiatedShutdown: User initiated shutdown"
	launchError  = "Server.InternalError: Internal error on launch"
	// bootTime is added to the time of every attachment after the launch. A simulated instance runs at once, where
	// a real one is assumed to need this long before anything can be attached to it.
	bootTime = 30 * time.Second
)

type instance struct {
	// Resource leaves the World on termination, while EC2 goes on listing the instance.
	*sim.Resource
	place      place
	dnsName    string
	terminated bool
	// reason says why it was terminated, and starts with a code.
	reason     string
	fixed      fixed
	attributes lagging[attributes]
	launchTime time.Time
	token      string
	parts      []*part
}

// part is a volume or a network interface.
type part struct {
	*sim.Resource
	// owner is nil for a volume that is not attached.
	owner *instance
	// keep is the opposite of DeleteOnTermination.
	keep bool
	// attachedAfter is the time from the launch to the attachment. Parts made by the launch are assumed to have none.
	attachedAfter time.Duration

	device string
	volume volume

	card, index   int
	interfaceType string
	description   string
	skipsCheck    bool
	prefixes      int
	groups        lagging[[]string]
}

func (p *part) isEFA() bool {
	return cmp.Or(p.interfaceType, "interface") != "interface"
}

func (p *part) attachTime() time.Time {
	return p.owner.launchTime.Add(p.attachedAfter).UTC().Truncate(time.Second)
}

func (in *instance) nodeName() string {
	if in.terminated {
		return ""
	}
	return cmp.Or(in.dnsName, in.ID+"."+in.place.region+".compute.internal")
}

func (in *instance) stateName() string {
	if in.terminated {
		return "terminated"
	}
	return "running"
}

func (s *Server) addInstance(state *sim.State, at place, tags map[string]string) *instance {
	in := &instance{Resource: state.Add(sim.Resource{ID: s.resourceID("i"), Kind: sim.VM, Machine: tags["Name"], Tags: tags}), launchTime: time.Now()}
	in.place, in.dnsName, s.privateDNSName = at, s.privateDNSName, ""
	s.instances[in.ID] = in
	s.byName[in.Machine] = append(s.byName[in.Machine], in)
	return in
}

func (s *Server) attach(state *sim.State, in *instance, resource sim.Resource, p part) string {
	resource.ID = s.resourceID(map[sim.Kind]string{sim.Disk: "vol", sim.NIC: "eni"}[resource.Kind])
	p.Resource, p.owner = state.Add(resource), in
	s.parts[p.ID], in.parts = &p, append(in.parts, &p)
	return p.ID
}

func (s *Server) terminate(state *sim.State, in *instance, reason string) {
	for _, p := range in.parts {
		if p.owner = nil; !p.keep || p.Kind != sim.Disk {
			delete(s.parts, p.ID)
		}
		if !p.keep {
			state.Delete(p.ID)
		}
	}
	state.Delete(in.ID)
	in.terminated, in.Hidden, in.parts, in.reason = true, false, nil, cmp.Or(in.reason, reason)
}

type done struct {
	Return bool `xml:"return"`
}

// terminateInstances does not know an instance that lookups miss (developer guide, on eventual consistency).
func (s *Server) terminateInstances(r request) (any, *apiError) {
	ids := r.list("InstanceId")
	for _, id := range ids {
		if !s.visible(r, s.instances[id]) {
			return nil, notFound(id)
		}
	}
	for _, id := range ids {
		s.terminate(r.state, s.instances[id], userShutdown)
	}
	return done{true}, nil
}

func (s *Server) interfaceOf(r request) (*part, *apiError) {
	id := r.Get("NetworkInterfaceId")
	if p := s.parts[id]; p != nil && p.Kind == sim.NIC {
		return p, nil
	}
	return nil, notFound(id)
}

func (s *Server) modifyInterface(r request) (any, *apiError) {
	nic, refusal := s.interfaceOf(r)
	if refusal != nil {
		return nil, refusal
	}
	switch {
	case r.Has("SecurityGroupId.1"):
		return s.replaceGroups(r, nic)
	case !r.Has("SourceDestCheck.Value"):
		// An empty list of groups arrives like this. The words are assumed.
		return nil, refuse("InvalidParameterCombination", "No attributes specified.")
	case nic.isEFA():
		return nil, refuse("InvalidParameterValue", "The source/destination check of an EFA interface cannot be changed")
	}
	nic.skipsCheck = r.Get("SourceDestCheck.Value") == "false"
	return done{true}, nil
}

// assignPrefixes adds its count each time (SDK: the number of prefixes that AWS assigns).
func (s *Server) assignPrefixes(r request) (any, *apiError) {
	nic, refusal := s.interfaceOf(r)
	if refusal != nil {
		return nil, refusal
	}
	nic.prefixes += r.number("Ipv6PrefixCount")
	return done{true}, nil
}
