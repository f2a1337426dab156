package awssim

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

var _ sim.SettingsCloud = (*Server)(nil)

// nodesGroup is the security group that every Spec has. It is no entry.
const nodesGroup = "sg-00000000000000001"

// lagging is a value whose changes reads show late (developer guide, on eventual consistency).
type lagging[T any] struct {
	latest T
	// earlier holds what reads still show, oldest first.
	earlier []outdated[T]
}

type outdated[T any] struct {
	value T
	until time.Time
}

func (l *lagging[T]) shown(now time.Time) T {
	for _, old := range l.earlier {
		if now.Before(old.until) {
			return old.value
		}
	}
	return l.latest
}

func (l *lagging[T]) set(state *sim.State, value T) {
	if lag := state.SettingTimes().Lag; lag > 0 {
		l.earlier = append(l.earlier, outdated[T]{l.latest, state.Now().Add(lag)})
	}
	l.latest = value
}

// put makes an edit that every read shows at once, without revealing any other.
func (l *lagging[T]) put(edit func(*T)) {
	edit(&l.latest)
	for i := range l.earlier {
		edit(&l.earlier[i].value)
	}
}

// SettingsSpec has two gp3 disks with explicit IOPS and throughput. An entry is the security group sg-<name>.
func (s *Server) SettingsSpec(cluster string, entries ...string) []byte {
	groups := []string{nodesGroup}
	for _, name := range entries {
		groups = append(groups, "sg-"+name)
	}
	list, err := json.Marshal(groups)
	if err != nil {
		panic(err)
	}
	return []byte(strings.NewReplacer(
		`["`+nodesGroup+`"]`, string(list),
		`"volumeType":"gp3"`, `"volumeType":"gp3","iops":3000,"throughput":125`,
	).Replace(string(s.Spec(cluster, nil))))
}

// TwoValues leaves out the disks' types, since only gp3 has a throughput, and http-tokens, which has no third value
// for a VM to start with.
func (s *Server) TwoValues() map[string][2]string {
	return map[string][2]string{
		"root-disk-iops": {"4000", "6000"}, "root-disk-throughput": {"200", "300"},
		"data-disk-iops": {"5000", "7000"}, "data-disk-throughput": {"250", "350"},
		"http-hop-limit": {"3", "4"},
	}
}

// Setting answers for the first data disk, if there are several.
func (s *Server) Setting(machine, name string) (value string) {
	s.world.Do(func(state *sim.State) {
		in := s.runningInstance(machine)
		if in == nil {
			return
		}
		value = in.attributes.latest.settings()[name]
		if disks := in.disksOf(name); len(disks) > 0 {
			value = disks[0].inEffect(state.Now()).settings(disks[0].device)[name]
		}
	})
	return value
}

// PutSetting does nothing for a machine that has no instance.
func (s *Server) PutSetting(machine, name, value string) {
	number, _ := strconv.Atoi(value)
	edit := func(p *performance) {
		switch name[strings.LastIndex(name, "-")+1:] {
		case "type":
			*p = performance{Type: value}.withDefaults()
		case "iops":
			p.IOPS = number
		case "throughput":
			p.Throughput = number
		}
	}
	s.world.Do(func(*sim.State) {
		in := s.runningInstance(machine)
		switch {
		case in == nil:
		case name == "http-tokens":
			in.attributes.put(func(a *attributes) { a.metadata.Tokens = value })
		case name == "http-hop-limit":
			in.attributes.put(func(a *attributes) { a.metadata.HopLimit = number })
		case len(in.disksOf(name)) == 0:
			panic(fmt.Sprintf("machine %s has no setting %s", machine, name))
		default:
			for _, disk := range in.disksOf(name) {
				edit(&disk.volume.first)
				for i := range disk.volume.modifications {
					edit(&disk.volume.modifications[i].from)
					edit(&disk.volume.modifications[i].to)
				}
			}
		}
	})
}

// Entries lists the primary interface's security groups, but for the one that every Spec has.
func (s *Server) Entries(machine string) (names []string) {
	s.world.Do(func(*sim.State) {
		if nic := s.primaryInterface(machine); nic != nil {
			for _, id := range nic.groups.latest {
				if id != nodesGroup {
					names = append(names, strings.TrimPrefix(id, "sg-"))
				}
			}
		}
	})
	slices.Sort(names)
	return names
}

// PutEntry adds a security group to the primary interface, as Firewall Manager does, or takes one off.
func (s *Server) PutEntry(machine, name string, present bool) {
	s.world.Do(func(*sim.State) {
		if nic := s.primaryInterface(machine); nic != nil {
			nic.groups.put(func(groups *[]string) {
				*groups = slices.DeleteFunc(slices.Clone(*groups), func(id string) bool { return id == "sg-"+name })
				if present {
					*groups = append(*groups, "sg-"+name)
				}
			})
		}
	})
}

// Forget makes a security group's ID, or an instance profile's name, unknown to the calls that change an instance.
func (s *Server) Forget(idOrName string) {
	s.world.Do(func(*sim.State) { s.forgotten[idOrName] = true })
}

// RemoveProfile takes the instance profile off a machine, as another writer would.
func (s *Server) RemoveProfile(machine string) {
	s.world.Do(func(*sim.State) { s.liveInstance(machine).attributes.put(func(a *attributes) { a.profile = "" }) })
}

// FailModifications makes the volume modifications that start from now on end as failed, or ends that.
func (s *Server) FailModifications(fail bool) {
	s.world.Do(func(*sim.State) { s.failsModifications = fail })
}

func (s *Server) primaryInterface(machine string) *part {
	if in := s.runningInstance(machine); in != nil {
		for _, p := range in.parts {
			if p.Kind == sim.NIC && p.card == 0 && p.index == 0 {
				return p
			}
		}
	}
	return nil
}

// disksOf returns the machine's own disks that a setting is about.
func (in *instance) disksOf(setting string) (disks []*part) {
	for _, p := range in.parts {
		if p.Kind == sim.Disk && p.Machine != "" && strings.HasPrefix(setting, diskPrefix(p.device)) {
			disks = append(disks, p)
		}
	}
	return disks
}

func diskPrefix(device string) string {
	if device == rootDevice {
		return "root-disk-"
	}
	return "data-disk-"
}

// refusedSetting plays World.RefuseSetting, in the words that EC2 is reported to use for any parameter.
func refusedSetting(state *sim.State, values map[string]string) *apiError {
	for _, parameter := range [][2]string{
		{"root-disk-type", "volumeType"}, {"root-disk-iops", "iops"}, {"root-disk-throughput", "throughput"},
		{"data-disk-type", "volumeType"}, {"data-disk-iops", "iops"}, {"data-disk-throughput", "throughput"},
		{"http-tokens", "httpTokens"}, {"http-hop-limit", "httpPutResponseHopLimit"},
	} {
		if value := values[parameter[0]]; state.RefusesSetting(parameter[0], value) {
			return invalidValue(value, parameter[1])
		}
	}
	return nil
}

func invalidValue(value, parameter string) *apiError {
	return refuse("InvalidParameterValue", "Value (%s) for parameter %s is invalid.", value, parameter)
}

// note records an accepted request with its parameters.
func (r request) note(resource *sim.Resource, empty bool) {
	var values []string
	for name := range r.Values {
		if name != "Action" && name != "Version" && r.Get(name) != resource.ID && name != "AssociationId" {
			values = append(values, name+"="+r.Get(name))
		}
	}
	slices.Sort(values)
	r.state.NoteSettingChange(sim.SettingChange{
		Machine: resource.Machine, Action: r.Get("Action"), Resource: resource.ID, Values: strings.Join(values, " "), Empty: empty,
	})
}

// disrupting accepts a call that stops or reboots an instance or detaches something (SDK), and only records it.
func disrupting(what string) action {
	return action{sim.SettingWrite, 50, 5, func(s *Server, r request) (any, *apiError) {
		for _, id := range r.resourceIDs() {
			if p := s.parts[id]; p != nil && p.owner != nil {
				id = p.owner.ID
			}
			if in := s.instances[id]; in != nil {
				r.state.Disrupt(in.Machine, what)
				return done{true}, nil
			}
		}
		return nil, refuse("MissingParameter", "The request names no instance")
	}}
}

// resourceIDs returns the instances, volumes and interfaces that a request names. The simulator's IDs of attachments
// and associations end like those of their interfaces and instances.
func (r request) resourceIDs() []string {
	ids := slices.Concat(r.list("ResourceId"), r.list("InstanceId"), r.Values["InstanceId"], r.Values["NetworkInterfaceId"], r.Values["VolumeId"])
	if id, ok := strings.CutPrefix(r.Get("AttachmentId"), "eni-attach-"); ok {
		ids = append(ids, "eni-"+id)
	}
	if id, ok := strings.CutPrefix(r.Get("AssociationId"), associationPrefix); ok {
		ids = append(ids, "i-"+id[min(len(id), associationDigits):])
	}
	return ids
}

func textOf(number int) string {
	if number == 0 {
		return ""
	}
	return strconv.Itoa(number)
}
