// Package awssim simulates the parts of EC2 and STS that the AWS provider uses.
//
// No behaviour here was recorded from EC2. Comments name the source of each: the SDK's documentation of the call
// ("SDK"), the EC2 user or developer guide, or error texts that users have published ("reported"). What has no
// source is marked as assumed.
package awssim

import (
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// Server is an AWS account, on loopback. Instances, with what is attached to them, are seen only from their own region and
// account. Everything else is shared.
type Server struct {
	world *sim.World
	http  *httptest.Server

	// The rest is guarded by the World's lock.
	logins
	instances map[string]*instance
	// byName goes by the Name tag at launch.
	byName  map[string][]*instance
	byToken map[string]*instance
	// requests holds the digest of the request that each client token is bound to.
	requests        map[string][sha256.Size]byte
	checksTokenLast bool
	// parts holds the volumes, and the network interfaces that are attached.
	parts             map[string]*part
	deniedActions     map[string]bool
	deniedPermissions map[string]bool
	iam               iam
	dryRunChecksTags  bool
	pageSize          int
	// writeLimit is the size above which a tag write gets tooLarge.
	writeLimit int
	tooLarge   *apiError
	lag        Lag
	// privateDNSName, if set, is given to the next instance.
	privateDNSName string
	// forgotten holds the security groups and instance profiles that do not exist.
	forgotten          map[string]bool
	failsModifications bool
}

// New starts a Server.
func New() *Server {
	return NewIn(sim.NewWorld())
}

// NewIn starts a Server whose account is this empty World.
func NewIn(world *sim.World) *Server {
	s := &Server{
		world:             world,
		instances:         map[string]*instance{},
		byName:            map[string][]*instance{},
		byToken:           map[string]*instance{},
		requests:          map[string][sha256.Size]byte{},
		parts:             map[string]*part{},
		deniedActions:     map[string]bool{},
		deniedPermissions: map[string]bool{},
		forgotten:         map[string]bool{},
		pageSize:          maxResults,
	}
	s.rotate()
	s.http = httptest.NewServer(s)
	return s
}

// request is one call while it is applied.
type request struct {
	form
	state *sim.State
	stale bool
	place place
}

// action is one API action. Its reply is a struct for encoding/xml.
type action struct {
	kind      sim.CallKind
	burst     int
	perSecond float64
	apply     func(*Server, request) (any, *apiError)
}

// DryRun is the kind under which a dry run of any action is counted, since it changes nothing.
const DryRun sim.CallKind = "dry run"

const (
	assumeRole     = "AssumeRoleWithWebIdentity"
	callerIdentity = "GetCallerIdentity"
)

// actions has the token buckets of the developer guide's page on throttling. A dry run is assumed to cost a token.
var actions = map[string]action{
	"RunInstances":                    {sim.Create, 5, 2, (*Server).runInstances},
	"TerminateInstances":              {sim.Delete, 100, 5, (*Server).terminateInstances},
	"ModifyNetworkInterfaceAttribute": {sim.Other, 100, 5, (*Server).modifyInterface},
	"AssignIpv6Addresses":             {sim.Other, 100, 5, (*Server).assignPrefixes},
	"DescribeImages":                  {sim.Read, 100, 20, (*Server).describeImages},
	"DescribeInstances":               {sim.Read, 100, 20, (*Server).describeInstances},
	"DescribeVolumes":                 {sim.Read, 100, 20, (*Server).describeVolumes},
	"DescribeNetworkInterfaces":       {sim.Read, 100, 20, (*Server).describeInterfaces},
	"CreateTags":                      {sim.TagWrite, 100, 10, (*Server).createTags},
	"DeleteTags":                      {sim.TagWrite, 100, 10, (*Server).deleteTags},
	assumeRole:                        {sim.Login, 600, 600, (*Server).assumeRole},
	callerIdentity:                    {sim.Login, 600, 600, (*Server).callerIdentity},

	"DescribeVolumesModifications":           {sim.Read, 100, 20, (*Server).describeModifications},
	"DescribeIamInstanceProfileAssociations": {sim.Read, 100, 20, (*Server).describeAssociations},
	"ModifyVolume":                           {sim.SettingWrite, 50, 5, (*Server).modifyVolume},
	"ModifyInstanceMetadataOptions":          {sim.SettingWrite, 100, 5, (*Server).modifyMetadata},
	"MonitorInstances":                       {sim.SettingWrite, 50, 5, (*Server).monitor},
	"UnmonitorInstances":                     {sim.SettingWrite, 50, 5, (*Server).monitor},
	"AssociateIamInstanceProfile":            {sim.SettingWrite, 100, 5, (*Server).setProfile},
	"ReplaceIamInstanceProfileAssociation":   {sim.SettingWrite, 50, 5, (*Server).setProfile},

	"StopInstances":                  disrupting("stopped"),
	"RebootInstances":                disrupting("rebooted"),
	"CreateReplaceRootVolumeTask":    disrupting("rebooted with a new root volume"),
	"DetachVolume":                   disrupting("a volume was detached"),
	"DetachNetworkInterface":         disrupting("an interface was detached"),
	"DisassociateIamInstanceProfile": disrupting("the instance profile was taken off"),
}

// judgesDryRun holds the actions whose answer to a dry run depends on the request's resources or tags.
var judgesDryRun = map[string]bool{"RunInstances": true, "CreateTags": true, "DeleteTags": true}

// lacksDryRun holds the actions that have no such parameter (SDK).
var lacksDryRun = map[string]bool{"AssignIpv6Addresses": true, "AssociateIamInstanceProfile": true, "ReplaceIamInstanceProfileAssociation": true}

// ServeHTTP answers one call.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	values, err := url.ParseQuery(string(body))
	name := values.Get("Action")
	a, known := actions[name]
	if err != nil || !known {
		a = action{sim.Other, 100, 20, func(*Server, request) (any, *apiError) {
			return nil, refuse("InvalidAction", "The action %s is not valid for this web service.", name)
		}}
	}
	// The call that turns off the source check is part of every launch, and so counts as no change of settings.
	if name == "ModifyNetworkInterfaceAttribute" && values.Has("SecurityGroupId.1") {
		a.kind = sim.SettingWrite
	}
	dryRun := values.Get("DryRun") == "true" && !lacksDryRun[name]
	if dryRun {
		a.kind = DryRun
	}
	s.world.Serve(w, sim.Handler{
		Call:   sim.Call{Kind: a.kind, Action: name},
		Quotas: []sim.Quota{{Name: name, Burst: a.burst, PerSecond: a.perSecond}},
		Refuse: func(w http.ResponseWriter, fault sim.Fault, _ time.Duration) { injected(name, fault).write(w, name) },
		Apply: func(w http.ResponseWriter, state *sim.State, stale bool) {
			if name != assumeRole && !s.signed(r, body) {
				(&apiError{http.StatusUnauthorized, "AuthFailure", "AWS was not able to validate the provided access credentials"}).write(w, name)
				return
			}
			if s.deniedActions[name] || s.deniedPermissions["ec2:"+name] {
				injected(name, sim.Denied).write(w, name)
				return
			}
			call := request{form{values}, state, stale, s.placeOf(r)}
			if refusal := s.evaluate(call); refusal != nil {
				refusal.write(w, name)
				return
			}
			if dryRun && !judgesDryRun[name] {
				wouldSucceed().write(w, name)
				return
			}
			reply, refusal := a.apply(s, call)
			if refusal != nil {
				refusal.write(w, name)
				return
			}
			writeXML(w, http.StatusOK, name+"Response", reply)
		},
	})
}

func writeXML(w http.ResponseWriter, status int, root string, body any) {
	w.Header().Set("Content-Type", "text/xml;charset=UTF-8")
	w.WriteHeader(status)
	if err := xml.NewEncoder(w).EncodeElement(body, xml.StartElement{Name: xml.Name{Local: root}}); err != nil {
		panic(err)
	}
}

type apiError struct {
	status  int
	Code    string
	Message string
}

func refuse(code, format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

// injected sends no Retry-After with a throttle, as EC2 sends none.
func injected(action string, fault sim.Fault) *apiError {
	switch {
	case fault == sim.ServerError:
		return &apiError{http.StatusInternalServerError, "InternalError", "An internal error has occurred"}
	case fault == sim.Throttle && action == assumeRole:
		return refuse("Throttling", "Rate exceeded")
	case fault == sim.Throttle:
		return &apiError{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
	case action == assumeRole:
		// STS can give this answer to a good token (SDK, in its web identity provider).
		return badToken()
	}
	return unauthorized(action, "*")
}

func unauthorized(action, resource string) *apiError {
	return lacksPermission("ec2:"+action, "arn:aws:ec2:"+Region+":"+account+":"+resource)
}

// lacksPermission has the reported wording, which ends in a blob that differs each time.
func lacksPermission(permission, arn string) *apiError {
	return &apiError{http.StatusForbidden, "UnauthorizedOperation", fmt.Sprintf(
		"You are not authorized to perform this operation. User: arn:aws:iam::%[1]s:user/driver is not authorized to perform: %[2]s "+
			"on resource: %[3]s because no identity-based policy allows the %[2]s action. "+
			"Encoded authorization failure message: %[4]s", account, permission, arn, newID("blob"))}
}

func (e *apiError) write(w http.ResponseWriter, action string) {
	if action == assumeRole || action == callerIdentity {
		writeXML(w, e.status, "ErrorResponse", struct {
			Error     *apiError
			RequestID string `xml:"RequestId"`
		}{e, newID("request")})
		return
	}
	writeXML(w, e.status, "Response", struct {
		Error     *apiError `xml:"Errors>Error"`
		RequestID string
	}{e, newID("request")})
}

func (s *Server) resourceID(prefix string) string {
	return fmt.Sprintf("%s-0%016x", prefix, s.world.NewID())
}

// newID is for what names no resource, such as a request.
func newID(prefix string) string {
	return fmt.Sprintf("%s-0%016x", prefix, rand.Uint64())
}

// form reads the query protocol, in which lists are numbered from 1.
type form struct{ url.Values }

func (f form) list(name string) (values []string) {
	for i := 1; f.Has(name + "." + strconv.Itoa(i)); i++ {
		values = append(values, f.Get(name+"."+strconv.Itoa(i)))
	}
	return values
}

// members returns the prefixes of a list's structures, each of which must have the given field.
func (f form) members(name, field string) (prefixes []string) {
	for i := 1; ; i++ {
		prefix := name + "." + strconv.Itoa(i) + "."
		if !f.Has(prefix + field) {
			return prefixes
		}
		prefixes = append(prefixes, prefix)
	}
}

// number returns 0 for an absent parameter.
func (f form) number(name string) int {
	n, _ := strconv.Atoi(f.Get(name))
	return n
}
