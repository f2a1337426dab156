package awssim

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const maxUserData = 16 * 1024

// launchFaults has the API reference's codes and statuses, and reported words.
var launchFaults = map[sim.LaunchFault]*apiError{
	sim.NoCapacity: {http.StatusInternalServerError, "InsufficientInstanceCapacity",
		"We currently do not have sufficient m5.large capacity in the Availability Zone you requested (" + Region + "a)."},
	sim.SubnetFull: refuse("InsufficientFreeAddressesInSubnet",
		"There are not enough free addresses in subnet 'subnet-00000000000000001' to satisfy the requested number of instances."),
	sim.OverQuota: refuse("VcpuLimitExceeded",
		"You have requested more vCPU capacity than your current vCPU limit of 32 allows for the instance bucket that the specified instance type belongs to."),
}

// runInstances binds a client token to its first request, also if that fails for capacity (reported). That the same
// request is then tried afresh is assumed. Whether a refused request binds its token is unknown: see SetChecksTokenLast.
func (s *Server) runInstances(r request) (any, *apiError) {
	tags, refusal := readLaunch(r)
	refusal = cmp.Or(s.authorizeLaunch(r), refusal)
	if r.dryRun() {
		return nil, cmp.Or(refusal, wouldSucceed())
	}
	if refusal != nil && s.checksTokenLast {
		return nil, refusal
	}
	token, parameters := r.Get("ClientToken"), sha256.Sum256([]byte(r.Encode()))
	if token == "" {
		token = newID("token")
	}
	// A token counts within one region and account (developer guide, on idempotency).
	key := fmt.Sprint(r.place, token)
	in := s.byToken[key]
	switch first, bound := s.requests[key]; {
	case in != nil && s.instances[in.ID] == nil:
		return nil, refuse("IdempotentInstanceTerminated", "The client token belongs to an instance that has been terminated")
	case bound && first != parameters:
		return nil, refuse("IdempotentParameterMismatch", "Arguments on this idempotent request are inconsistent with arguments used in previous request(s).")
	case in != nil:
		return s.reservation(in, false, r.state.Now()), nil
	}
	s.requests[key] = parameters
	if refusal != nil {
		return nil, refusal
	}
	fault := r.state.LaunchFault(tags["instance"]["Name"])
	if refusal := launchFaults[fault]; refusal != nil {
		return nil, refusal
	}
	in = s.launch(r, tags)
	in.token, s.byToken[key] = token, in
	reply := s.reservation(in, false, r.state.Now())
	if fault == sim.DiesAtOnce {
		s.terminate(r.state, in, launchError)
	}
	return reply, nil
}

// authorizeLaunch checks the further permissions of a launch. Tags need ec2:CreateTags (user guide), and the refusal
// for an instance profile names its role (reported). That a dry run checks both is assumed from the SDK, by which
// it checks the permissions that the operation requires.
func (s *Server) authorizeLaunch(r request) *apiError {
	switch {
	case s.deniedPermissions["iam:PassRole"] && (r.Has("IamInstanceProfile.Name") || r.Has("IamInstanceProfile.Arn")):
		return lacksPermission("iam:PassRole", "arn:aws:iam::"+account+":role/nodes")
	case s.deniedPermissions["ec2:CreateTags"] && r.Has("TagSpecification.1.ResourceType"):
		return unauthorized("CreateTags", "instance/*")
	}
	return nil
}

// readLaunch returns the tags for each type of resource, if the request may launch. A tag is required by an IAM
// condition on aws:RequestTag, whose refusal does not name it (user guide).
func readLaunch(r request) (map[string]map[string]string, *apiError) {
	if refusal := cmp.Or(checkLaunch(r.form), checkSettings(r)); refusal != nil {
		return nil, refusal
	}
	tags := map[string]map[string]string{}
	for _, at := range r.members("TagSpecification", "ResourceType") {
		set, refusal := readTags(r, at+"Tag")
		if refusal != nil {
			return nil, refusal
		}
		if userTags(set) > maxTags {
			return nil, tooManyTags()
		}
		tags[r.Get(at+"ResourceType")] = r.state.Rewritten(set)
	}
	if r.state.Lacks(tags["instance"]) != "" {
		return nil, unauthorized("RunInstances", "instance/*")
	}
	return tags, nil
}

// checkLaunch has reported words for the size of user data and for an architecture that is not the image's.
func checkLaunch(f form) *apiError {
	userData, err := base64.StdEncoding.DecodeString(f.Get("UserData"))
	switch {
	case f.Get("ImageId") != Image:
		return noImage(f.Get("ImageId"))
	case f.Get("MinCount") != "1" || f.Get("MaxCount") != "1":
		return refuse("InvalidParameterValue", "The simulator launches one instance at a time")
	case len(f.Get("ClientToken")) > 64:
		return refuse("InvalidParameterValue", "The client token is longer than 64 characters")
	case err != nil:
		return refuse("InvalidParameterValue", "Invalid BASE64 encoding of user data.")
	case len(userData) > maxUserData:
		return refuse("InvalidParameterValue", "User data is limited to %d bytes", maxUserData)
	case strings.HasPrefix(f.Get("InstanceType"), "m6g."):
		return refuse("InvalidParameterValue",
			"The requested instance type's architecture (arm64) does not match the architecture in the manifest for %s (x86_64)", Image)
	case !f.Has("NetworkInterface.1.SubnetId"):
		return refuse("VPCIdNotSpecified", "No default VPC for this user")
	}
	for _, at := range f.members("BlockDeviceMapping", "DeviceName") {
		if f.Has(at+"Ebs.VolumeSize") && (f.Has(at+"VirtualName") || f.Has(at+"NoDevice")) {
			return refuse("InvalidBlockDeviceMapping", "A mapping takes one of Ebs, VirtualName and NoDevice")
		}
		if f.Has(at+"Ebs.KmsKeyId") && f.Get(at+"Ebs.Encrypted") != "true" {
			return refuse("InvalidParameterDependency", "The parameter KmsKeyId requires the parameter Encrypted to be set.")
		}
	}
	return nil
}

func checkSettings(r request) *apiError {
	refusal := checkMetadata(r, "MetadataOptions.")
	for _, at := range r.members("BlockDeviceMapping", "DeviceName") {
		if r.Has(at + "Ebs.VolumeSize") {
			refusal = cmp.Or(refusal, checkNewVolume(r, at))
		}
	}
	return refusal
}

func noImage(id string) *apiError {
	return refuse("InvalidAMIID.NotFound", "The image id '[%s]' does not exist", id)
}

func (s *Server) launch(r request, tags map[string]map[string]string) *instance {
	in := s.addInstance(r.state, r.place, tags["instance"])
	in.fixed = readFixed(r.form)
	in.attributes.latest = attributes{
		metadata: defaultMetadata.with(r.form, "MetadataOptions."), monitored: r.Get("Monitoring.Enabled") == "true", profile: readProfile(r.form),
	}
	disk := sim.Resource{Kind: sim.Disk, Machine: in.Machine, Tags: tags["volume"]}
	for _, at := range r.members("BlockDeviceMapping", "DeviceName") {
		if r.Has(at + "Ebs.VolumeSize") {
			s.attach(r.state, in, disk, part{device: r.Get(at + "DeviceName"), keep: r.Get(at+"Ebs.DeleteOnTermination") == "false", volume: volume{
				size: r.number(at + "Ebs.VolumeSize"), encrypted: r.Get(at+"Ebs.Encrypted") == "true", snapshot: r.Get(at + "Ebs.SnapshotId"),
				first: readPerformance(r.form, at+"Ebs.").withDefaults(),
			}})
		}
	}
	if !slices.ContainsFunc(in.parts, func(p *part) bool { return p.device == rootDevice }) {
		s.attach(r.state, in, disk, part{device: rootDevice, volume: plainVolume})
	}
	for _, at := range r.members("NetworkInterface", "SubnetId") {
		s.attach(r.state, in, sim.Resource{Kind: sim.NIC, Machine: in.Machine, Tags: tags["network-interface"]}, part{
			card: r.number(at + "NetworkCardIndex"), index: r.number(at + "DeviceIndex"),
			interfaceType: r.Get(at + "InterfaceType"), description: r.Get(at + "Description"),
			keep: r.Get(at+"DeleteOnTermination") == "false", groups: lagging[[]string]{latest: r.list(at + "SecurityGroupId")},
		})
	}
	return in
}
