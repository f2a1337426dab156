package awssim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	// maxGroups is the most security groups that an interface can be allowed (VPC user guide).
	maxGroups = 16

	associationPrefix = "iip-assoc-"
	associationDigits = 4
)

// fixed is what only a stopped instance can change, in the shapes of DescribeInstances.
type fixed struct {
	Type        string `xml:"instanceType"`
	Lifecycle   string `xml:"instanceLifecycle,omitempty"`
	Cores       int    `xml:"cpuOptions>coreCount"`
	Threads     int    `xml:"cpuOptions>threadsPerCore"`
	ZoneID      string `xml:"placement>availabilityZoneId"`
	Tenancy     string `xml:"placement>tenancy"`
	Group       string `xml:"placement>groupId,omitempty"`
	Host        string `xml:"placement>hostId,omitempty"`
	Partition   int    `xml:"placement>partitionNumber,omitempty"`
	Reservation struct {
		Preference string             `xml:"capacityReservationPreference,omitempty"`
		Target     *reservationTarget `xml:"capacityReservationTarget"`
	} `xml:"capacityReservationSpecification"`
}

type reservationTarget struct {
	ID    string `xml:"capacityReservationId,omitempty"`
	Group string `xml:"capacityReservationResourceGroupArn,omitempty"`
}

// readFixed fills in the SDK's defaults, and the processors of an m5.large.
func readFixed(f form) fixed {
	x := fixed{
		Type: f.Get("InstanceType"), Lifecycle: strings.TrimPrefix(f.Get("InstanceMarketOptions.MarketType"), "on-demand"),
		Cores: cmp.Or(f.number("CpuOptions.CoreCount"), 1), Threads: cmp.Or(f.number("CpuOptions.ThreadsPerCore"), 2),
		ZoneID: ZoneID, Tenancy: cmp.Or(f.Get("Placement.Tenancy"), "default"),
		Group: f.Get("Placement.GroupId"), Host: f.Get("Placement.HostId"), Partition: f.number("Placement.PartitionNumber"),
	}
	const at = "CapacityReservationSpecification.CapacityReservation"
	x.Reservation.Preference = f.Get(at + "Preference")
	if target := (reservationTarget{f.Get(at + "Target.CapacityReservationId"), f.Get(at + "Target.CapacityReservationResourceGroupArn")}); target != (reservationTarget{}) {
		x.Reservation.Target = &target
	} else {
		x.Reservation.Preference = cmp.Or(x.Reservation.Preference, "open")
	}
	return x
}

// attributes is what a running instance can change.
type attributes struct {
	metadata  metadataXML
	monitored bool
	// profile is an ARN. Each replacement makes a new association, which associations counts.
	profile      string
	associations int
}

type metadataXML struct {
	State    string `xml:"state"`
	Tokens   string `xml:"httpTokens"`
	HopLimit int    `xml:"httpPutResponseHopLimit"`
	Endpoint string `xml:"httpEndpoint"`
	IPv6     string `xml:"httpProtocolIpv6"`
}

type profileXML struct {
	ARN string `xml:"arn"`
}

// defaultMetadata is that of an image and an account that state no preference (SDK).
var defaultMetadata = metadataXML{"applied", "optional", 1, "enabled", "disabled"}

func (a attributes) settings() map[string]string {
	return map[string]string{"http-tokens": a.metadata.Tokens, "http-hop-limit": textOf(a.metadata.HopLimit)}
}

// with keeps the options that a request omits (SDK).
func (m metadataXML) with(f form, at string) metadataXML {
	return metadataXML{
		m.State, cmp.Or(f.Get(at+"HttpTokens"), m.Tokens), cmp.Or(f.number(at+"HttpPutResponseHopLimit"), m.HopLimit),
		cmp.Or(f.Get(at+"HttpEndpoint"), m.Endpoint), cmp.Or(f.Get(at+"HttpProtocolIpv6"), m.IPv6),
	}
}

func checkMetadata(r request, at string) *apiError {
	asked := metadataXML{}.with(r.form, at)
	switch {
	case !slices.Contains([]string{"", "optional", "required"}, asked.Tokens):
		return invalidValue(asked.Tokens, "httpTokens")
	case asked.HopLimit < 0 || asked.HopLimit > 64:
		return invalidValue(textOf(asked.HopLimit), "httpPutResponseHopLimit")
	}
	return refusedSetting(r.state, attributes{metadata: asked}.settings())
}

// readProfile gives a profile that is named a path, which its ARN then shows (IAM user guide).
func readProfile(f form) string {
	if name := f.Get("IamInstanceProfile.Name"); name != "" {
		return "arn:aws:iam::" + account + ":instance-profile/machines/" + name
	}
	return f.Get("IamInstanceProfile.Arn")
}

// show fills in the states that the SDK lists. Lag.Pending holds them at the first.
func (a attributes) show(x *instanceXML, pending bool) {
	x.Metadata = a.metadata
	if pending {
		x.Metadata.State = "pending"
	}
	x.Monitoring = a.monitoringState(pending)
	if a.profile != "" {
		x.Profile = &profileXML{a.profile}
	}
}

func (a attributes) monitoringState(pending bool) string {
	return map[[2]bool]string{{true, true}: "pending", {true, false}: "enabled", {false, true}: "disabling", {false, false}: "disabled"}[[2]bool{a.monitored, pending}]
}

func (s *Server) instanceOf(r request) (*instance, *apiError) {
	id := cmp.Or(r.resourceIDs()...)
	switch in := s.instances[id]; {
	case !s.visible(r, in):
		return nil, notFound(cmp.Or(id, "i-"))
	case in.terminated:
		return nil, refuse("IncorrectInstanceState", "The instance '%s' is not in a valid state for this operation.", id)
	default:
		return in, nil
	}
}

func (in *instance) change(r request, edit func(*attributes)) attributes {
	next := in.attributes.latest
	edit(&next)
	same := next
	same.associations = in.attributes.latest.associations
	r.note(in.Resource, same == in.attributes.latest)
	in.attributes.set(r.state, next)
	return next
}

// modifyMetadata answers "pending" (SDK).
func (s *Server) modifyMetadata(r request) (any, *apiError) {
	in, refusal := s.instanceOf(r)
	if refusal = cmp.Or(refusal, checkMetadata(r, "")); refusal != nil {
		return nil, refusal
	}
	options := in.change(r, func(a *attributes) { a.metadata = a.metadata.with(r.form, "") }).metadata
	options.State = "pending"
	return struct {
		Options metadataXML `xml:"instanceMetadataOptions"`
	}{options}, nil
}

func (s *Server) monitor(r request) (any, *apiError) {
	if len(r.list("InstanceId")) != 1 {
		return nil, refuse("InvalidParameterValue", "The simulator monitors one instance at a time")
	}
	in, refusal := s.instanceOf(r)
	if refusal != nil {
		return nil, refusal
	}
	next := in.change(r, func(a *attributes) { a.monitored = r.Get("Action") == "MonitorInstances" })
	return struct {
		State string `xml:"instancesSet>item>monitoring>state"`
	}{next.monitoringState(true)}, nil
}

type associationXML struct {
	ID       string     `xml:"associationId"`
	Instance string     `xml:"instanceId"`
	Profile  profileXML `xml:"iamInstanceProfile"`
	State    string     `xml:"state"`
}

func (a attributes) association(instanceID string, pending bool) associationXML {
	x := associationXML{fmt.Sprintf("%s%0*x%s", associationPrefix, associationDigits, a.associations, instanceID[2:]), instanceID, profileXML{a.profile}, "associated"}
	if pending {
		x.State = "associating"
	}
	return x
}

// setProfile associates a profile with an instance that has none, or replaces its present association (SDK). The codes
// and words are reported.
func (s *Server) setProfile(r request) (any, *apiError) {
	in, refusal := s.instanceOf(r)
	if refusal != nil {
		return nil, refusal
	}
	present, profile := in.attributes.latest, readProfile(r.form)
	switch name := profile[strings.LastIndex(profile, "/")+1:]; {
	case s.deniedPermissions["iam:PassRole"]:
		return nil, lacksPermission("iam:PassRole", "arn:aws:iam::"+account+":role/nodes")
	case name == "" || s.forgotten[name]:
		return nil, refuse("InvalidParameterValue", "Value (%s) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name", name)
	case !r.Has("AssociationId") && present.profile != "":
		return nil, refuse("IncorrectState", "There is an existing association for instance %s", in.ID)
	case r.Has("AssociationId") && (present.profile == "" || r.Get("AssociationId") != present.association(in.ID, false).ID):
		return nil, refuse("IncorrectState", "The association %s is not the active association", r.Get("AssociationId"))
	}
	next := in.change(r, func(a *attributes) { a.profile, a.associations = profile, a.associations+1 })
	return struct {
		Association associationXML `xml:"iamInstanceProfileAssociation"`
	}{next.association(in.ID, true)}, nil
}

func (s *Server) describeAssociations(r request) (any, *apiError) {
	found, refusal := s.find(r, "instance-id")
	if refusal != nil {
		return nil, refusal
	}
	var reply struct {
		Associations []associationXML `xml:"iamInstanceProfileAssociationSet>item"`
		Next         string           `xml:"nextToken,omitempty"`
	}
	for _, in := range found {
		if shown := in.attributes.shown(r.state.Now()); shown.profile != "" && !in.terminated {
			reply.Associations = append(reply.Associations, shown.association(in.ID, s.lag.Pending))
		}
	}
	reply.Associations, reply.Next, refusal = page(s, r, maxResults, reply.Associations, func(a associationXML) string { return a.Instance })
	return reply, refusal
}

// replaceGroups replaces the whole set, and has no precondition (SDK). The codes are the API reference's.
func (s *Server) replaceGroups(r request, nic *part) (any, *apiError) {
	groups := slices.Compact(slices.Sorted(slices.Values(r.list("SecurityGroupId"))))
	switch {
	case r.Has("SourceDestCheck.Value"):
		return nil, refuse("InvalidParameterCombination", "Only one attribute can be modified at a time")
	case len(groups) > maxGroups:
		return nil, refuse("SecurityGroupsPerInterfaceLimitExceeded", "The maximum number of security groups per interface has been reached.")
	}
	for _, id := range groups {
		if s.forgotten[id] {
			return nil, refuse("InvalidGroup.NotFound", "The security group '%s' does not exist", id)
		}
	}
	r.note(nic.Resource, slices.Equal(groups, slices.Sorted(slices.Values(nic.groups.latest))))
	nic.groups.set(r.state, groups)
	return done{true}, nil
}
