package awssim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// What the simulated account offers. Every instance lands in ZoneID.
const (
	Region = "eu-west-1"
	ZoneID = "euw1-az1"
	Image  = "ami-12c6146b"
	// UserData holds MCM's placeholder.
	UserData = "#!/bin/bash\necho '<<BOOTSTRAP_TOKEN>>' > /run/bootstrap-token\n"
)

var _ sim.Cloud = (*Server)(nil)

// Infrastructure is what a class refers to.
type Infrastructure struct {
	Subnet, SecurityGroup, InstanceProfile string
}

// Spec returns a providerSpec as Gardener writes it, for a VM with two disks and a NIC.
func (i Infrastructure) Spec(cluster string, classTags map[string]string) []byte {
	tags := map[string]string{"kubernetes.io/cluster/" + cluster: "1", "kubernetes.io/role/node": "1"}
	maps.Copy(tags, classTags)
	tagsJSON, err := json.Marshal(tags)
	if err != nil {
		panic(err)
	}
	return fmt.Appendf(nil, `{"ami":%q,"region":%q,"machineType":"m5.large","iam":{"name":%q},"srcAndDstChecksEnabled":false,`+
		`"blockDevices":[`+
		`{"deviceName":"/root","ebs":{"volumeSize":50,"volumeType":"gp3","encrypted":true,"deleteOnTermination":true}},`+
		`{"deviceName":"/dev/sdf","ebs":{"volumeSize":100,"volumeType":"gp3","encrypted":true,"deleteOnTermination":true}}],`+
		`"networkInterfaces":[{"subnetID":%q,"securityGroupIDs":[%q]}],`+
		`"instanceMetadataOptions":{"httpTokens":"required","httpPutResponseHopLimit":2},"tags":%s}`,
		Image, Region, i.InstanceProfile, i.Subnet, i.SecurityGroup, tagsJSON)
}

// World returns the account's resources, counts and faults.
func (s *Server) World() *sim.World { return s.world }

// Provider returns the value for MachineClass.provider.
func (s *Server) Provider() string { return "AWS" }

// Spec returns a providerSpec for this account.
func (s *Server) Spec(cluster string, classTags map[string]string) []byte {
	return Infrastructure{"subnet-00000000000000001", nodesGroup, "nodes"}.Spec(cluster, classTags)
}

// Secret returns the valid access key, and user data.
func (s *Server) Secret() (data map[string][]byte) {
	s.world.Do(func(*sim.State) {
		data = map[string][]byte{
			"accessKeyID": []byte(s.static.AccessKeyID), "secretAccessKey": []byte(s.static.SecretAccessKey), "userData": []byte(UserData),
		}
	})
	return data
}

// SecretOfOtherAccount is like Secret, with an access key of OtherAccount.
func (s *Server) SecretOfOtherAccount() (data map[string][]byte) {
	s.world.Do(func(*sim.State) {
		key := s.issue("")
		s.otherKeyID = key.AccessKeyID
		data = map[string][]byte{"accessKeyID": []byte(key.AccessKeyID), "secretAccessKey": []byte(key.SecretAccessKey), "userData": []byte(UserData)}
	})
	return data
}

// WebIdentity returns the role that STS grants, and the token that it takes now.
func (s *Server) WebIdentity() (role, token string) {
	s.world.Do(func(*sim.State) { token = s.webToken })
	return roleARN, token
}

// SecretValues returns all secret keys and tokens so far.
func (s *Server) SecretValues() (values []string) {
	s.world.Do(func(*sim.State) { values = slices.Clone(s.secrets) })
	return values
}

// RotateCredentials replaces the access key and the web identity token, and revokes all sessions.
func (s *Server) RotateCredentials() {
	s.world.Do(func(*sim.State) { s.rotate() })
}

// Args is empty: the environment redirects AWS.
func (s *Server) Args() []string { return nil }

// Env points a driver process at the simulator.
func (s *Server) Env() []string { return []string{"AWS_ENDPOINT_URL=" + s.http.URL} }

// Options point a provider at the simulator.
func (s *Server) Options() providers.Options {
	return providers.Options{Endpoint: s.http.URL}
}

// RemoveVM terminates a machine's instances so long ago that EC2 no longer lists them.
func (s *Server) RemoveVM(machine string) {
	s.world.Do(func(state *sim.State) {
		for _, in := range s.byName[machine] {
			s.terminate(state, in, userShutdown)
			delete(s.instances, in.ID)
		}
		delete(s.byName, machine)
	})
}

// CrashVM terminates a machine's instances for an internal error. EC2 goes on listing them, with that reason.
func (s *Server) CrashVM(machine string) {
	s.world.Do(func(state *sim.State) {
		for _, in := range s.byName[machine] {
			s.terminate(state, in, launchError)
		}
	})
}

// AttachVolume attaches a volume as the EBS CSI driver does under Gardener, which gives it the cluster's key too.
func (s *Server) AttachVolume(machine string) string {
	return s.attachForeign(machine, func(in *instance) (sim.Resource, part) {
		claim := newID("pvc")
		tags := map[string]string{"ebs.csi.aws.com/cluster": "true", "CSIVolumeName": claim, "Name": "dynamic-" + claim}
		for key := range in.Tags {
			if strings.HasPrefix(key, "kubernetes.io/cluster/") {
				tags[key] = "owned"
			}
		}
		return sim.Resource{Kind: sim.Disk, Tags: tags}, part{device: in.nextDevice(), keep: true, volume: plainVolume}
	})
}

// AttachVolumeByHand attaches a volume without tags as the given device, and returns its ID.
func (s *Server) AttachVolumeByHand(machine, device string) string {
	return s.attachForeign(machine, func(*instance) (sim.Resource, part) {
		return sim.Resource{Kind: sim.Disk}, part{device: device, keep: true, volume: plainVolume}
	})
}

// AttachInterface attaches a network interface as the VPC CNI plugin does, and returns its ID.
func (s *Server) AttachInterface(machine string) string {
	return s.attachForeign(machine, func(in *instance) (sim.Resource, part) {
		return sim.Resource{Kind: sim.NIC, Tags: map[string]string{"node.k8s.amazonaws.com/instance_id": in.ID}},
			part{index: in.nextIndex(), description: "aws-K8S-" + in.ID}
	})
}

// AttachInterfaceByHand attaches a network interface without tags or a description, and returns its ID.
func (s *Server) AttachInterfaceByHand(machine string) string {
	return s.attachForeign(machine, func(in *instance) (sim.Resource, part) {
		return sim.Resource{Kind: sim.NIC}, part{index: in.nextIndex(), keep: true}
	})
}

func (in *instance) nextIndex() int {
	return slices.MaxFunc(in.parts, func(a, b *part) int { return a.index - b.index }).index + 1
}

func (s *Server) attachForeign(machine string, describe func(*instance) (sim.Resource, part)) (id string) {
	s.world.Do(func(state *sim.State) {
		in := s.liveInstance(machine)
		resource, p := describe(in)
		p.attachedAfter = bootTime + time.Since(in.launchTime)
		id = s.attach(state, in, resource, p)
	})
	return id
}

func (s *Server) liveInstance(machine string) *instance {
	in := s.runningInstance(machine)
	if in == nil {
		panic("machine " + machine + " has no instance")
	}
	return in
}

// runningInstance returns nil if a machine has none.
func (s *Server) runningInstance(machine string) *instance {
	if i := slices.IndexFunc(s.byName[machine], func(in *instance) bool { return !in.terminated }); i >= 0 {
		return s.byName[machine][i]
	}
	return nil
}

// DenyAction takes away, or gives back, the right to call one action, such as CreateTags. Tagging at launch stays
// allowed, as under a policy with an ec2:CreateAction condition (user guide).
func (s *Server) DenyAction(action string, denied bool) {
	s.world.Do(func(*sim.State) { s.deniedActions[action] = denied })
}

// DenyPermission takes away, or gives back, a permission in IAM's spelling, such as iam:PassRole. Unlike DenyAction,
// it also denies ec2:CreateTags at launch. KMS is not simulated.
func (s *Server) DenyPermission(name string, denied bool) {
	s.world.Do(func(*sim.State) { s.deniedPermissions[name] = denied })
}

// SetDryRunChecksTags chooses whether a DryRun of CreateTags applies tag policies and the rules for keys. The SDK
// promises only a check of rights, which is the default.
func (s *Server) SetDryRunChecksTags(checks bool) {
	s.world.Do(func(*sim.State) { s.dryRunChecksTags = checks })
}

// SetChecksTokenLast makes RunInstances refuse a request for its tags or fields before it looks at the client token,
// which such a request then does not bind. By default the token comes first.
func (s *Server) SetChecksTokenLast(last bool) {
	s.world.Do(func(*sim.State) { s.checksTokenLast = last })
}

// SetPageSize makes pages shorter than the caller asks for, as EC2 may.
func (s *Server) SetPageSize(size int) {
	s.world.Do(func(*sim.State) { s.pageSize = size })
}

// Lag is what reads do not show yet (developer guide, on eventual consistency).
type Lag struct {
	// Interfaces leaves an instance's network interfaces out of DescribeInstances, which the upstream provider expects.
	Interfaces bool
	// Prefixes leaves out the IPv6 prefixes that were assigned (reported).
	Prefixes bool
	// Pending shows the metadata options, monitoring and the instance profile as not applied yet (SDK).
	Pending bool
}

// SetLag chooses what reads leave out from now on.
func (s *Server) SetLag(lag Lag) {
	s.world.Do(func(*sim.State) { s.lag = lag })
}

// ReuseDNSName gives the next instance this private DNS name. EC2 derives the name from the instance's address, which
// an earlier instance may have had (user guide).
func (s *Server) ReuseDNSName(name string) {
	s.world.Do(func(*sim.State) { s.privateDNSName = name })
}

// LimitWrites refuses tag writes to more resources than this, with ResourceCountExceeded or with a server error. Both are
// reported for sizes that the SDK allows. The threshold is unknown, and the words are assumed.
func (s *Server) LimitWrites(resources int, asServerError bool) {
	refusal := refuse("ResourceCountExceeded", "You have exceeded the number of resources allowed in a single request of this type")
	if asServerError {
		refusal = injected("CreateTags", sim.ServerError)
	}
	s.world.Do(func(*sim.State) { s.writeLimit, s.tooLarge = resources, refusal })
}

// Close stops the simulator.
func (s *Server) Close() {
	s.http.CloseClientConnections()
	s.http.Close()
}
