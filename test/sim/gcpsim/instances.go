package gcpsim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// instanceBody is the part of an insert request that has an effect here.
type instanceBody struct {
	Name               string
	MachineType        string
	Labels             map[string]string
	Tags               networkTags
	Metadata           *metadata
	DeletionProtection bool
	Scheduling         scheduling
	Disks              []diskBody
	NetworkInterfaces  []nicBody
	ServiceAccounts    []struct {
		Email  string
		Scopes []string
	}

	CanIPForward            bool
	MinCPUPlatform          string
	GuestAccelerators       []gpuBody
	ShieldedInstanceConfig  map[string]bool
	AdvancedMachineFeatures struct{ EnableNestedVirtualization bool }
}

type gpuBody struct {
	AcceleratorType  string
	AcceleratorCount int
}

type nicBody struct {
	Network, Subnetwork string
	AccessConfigs       []struct{}
}

type networkTags struct {
	Items       []string
	Fingerprint string
}

type diskBody struct {
	Type, Interface   string
	Boot, AutoDelete  bool
	InitializeParams  diskParams
	DiskEncryptionKey struct{ KMSKeyName string }
}

type diskParams struct {
	Labels                             map[string]string
	SourceImage, StoragePool, DiskType string

	DiskSizeGB, ProvisionedIOPS, ProvisionedThroughput int64 `json:",string"`
}

type instance struct {
	*sim.Resource
	zone                  string
	status, statusMessage string
	created, stopped      time.Time
	body                  instanceBody
	request               []byte
	attachments           []attachment
	metadata              lagging[metadata]
	scheduling            lagging[scheduling]

	// formerNetworkTags were replaced by the change that made networkTagsVersion.
	formerNetworkTags  []string
	networkTagsVersion int
}

// attachment is an entry of an instance's disks. A local SSD has no disk.
type attachment struct {
	disk, deviceName string
	// location is the disk's zone or region, if that may differ from the VM's zone.
	location         string
	boot, autoDelete bool
	// bus is the interface of a local SSD.
	bus string
}

func (s *Server) instance(r *request) (*instance, *Failure) {
	if !rfc1035.MatchString(r.name) {
		return nil, invalid("instance", r.name, "Must be a match of regex '"+rfc1035.String()+"'")
	}
	if vm := s.instances.byName[r.name]; vm != nil && vm.zone == r.zone {
		return vm, nil
	}
	return nil, notFound(s.path(r.zone, "instances", r.name))
}

// getInstance is assumed never to be stale.
func (s *Server) getInstance(r *request) (object, *Failure) {
	vm, failure := s.instance(r)
	if failure != nil {
		return nil, failure
	}
	return s.masked(r, s.viewInstance(r, vm, false))
}

// listInstances can lag or not, as the World says. No recording shows a lag, and no document rules it out.
func (s *Server) listInstances(r *request) (object, *Failure) {
	return s.list(r, s.instances.sorted, func(name string) object {
		if vm := s.instances.byName[name]; vm != nil && vm.zone == r.zone && !vm.Hidden {
			return s.viewInstance(r, vm, r.stale)
		}
		return nil
	})
}

func (s *Server) viewInstance(r *request, vm *instance, stale bool) object {
	view := labelled(vm.body.Name, s.link(vm.zone, "instances", vm.body.Name), vm.View(stale))
	names := vm.NetworkTags
	if stale && vm.Version > 0 && vm.Version == vm.networkTagsVersion {
		names = vm.formerNetworkTags
	}
	var disks []object
	// That the indexes close up after a detachment is assumed.
	for index, a := range vm.attachments {
		entry := object{"type": "SCRATCH", "index": index, "deviceName": a.deviceName, "boot": a.boot, "autoDelete": a.autoDelete, "interface": cmp.Or(a.bus, "SCSI")}
		if a.disk != "" {
			entry["type"], entry["source"] = "PERSISTENT", s.link(cmp.Or(a.location, vm.zone), "disks", a.disk)
		}
		disks = append(disks, entry)
	}
	view["status"], view["disks"] = vm.status, disks
	view["creationTimestamp"] = vm.created.Format(timeLayout)
	if !vm.stopped.IsZero() {
		view["lastStopTimestamp"] = vm.stopped.Format(timeLayout)
	}
	if vm.statusMessage != "" {
		view["statusMessage"] = vm.statusMessage
	}
	view["tags"] = object{"items": names, "fingerprint": fingerprint(names)}
	view["scheduling"] = vm.scheduling.shownTo(r).view()
	if r.asksFor("metadata") {
		view["metadata"] = vm.metadata.shownTo(r).view()
	}
	if r.asksFor(hardwareFields...) {
		s.addHardware(vm, view)
	}
	return view
}

func (s *Server) insertInstance(r *request) (object, *Failure) {
	var body instanceBody
	if err := json.Unmarshal(r.body, &body); err != nil {
		return nil, invalid("resource", "", err.Error())
	}
	if failure := cmp.Or(checkInstance(r.state, body), checkNewDisks(r.state, body.Disks), s.checkLaunchPermissions(body), s.checkNamesFree(r.zone, body)); failure != nil {
		return nil, failure
	}
	r.name, body.Labels = body.Name, r.state.Rewritten(body.Labels)
	fault := r.state.LaunchFault(body.Name)
	if failure := s.noRoom(fault, r.zone); failure != nil {
		if s.controls.exhaustedWith429 {
			failure.Status = http.StatusTooManyRequests
		}
		return nil, failure
	}
	for i, d := range body.Disks {
		body.Disks[i].InitializeParams.Labels = r.state.Rewritten(d.InitializeParams.Labels)
	}
	vm := s.launch(r.state, r.zone, body)
	if fault == sim.DiesAtOnce {
		vm.die()
	}
	vm.request = r.body
	return nil, nil
}

func checkInstance(state *sim.State, body instanceBody) *Failure {
	switch {
	case !rfc1035.MatchString(body.Name):
		return invalid("resource.name", body.Name, "Must be a match of regex '"+rfc1035.String()+"'")
	case body.MachineType == "":
		return invalid("resource.machineType", "", "A machine type is required.")
	case len(body.Disks) == 0 || !body.Disks[0].Boot:
		return invalid("resource.disks", "", "The first disk must be the boot disk.")
	case len(body.NetworkInterfaces) == 0:
		return invalid("resource.networkInterfaces", "", "At least one network interface is required.")
	}
	for i, d := range body.Disks {
		field := fmt.Sprintf("resource.disks[%d].initializeParams.labels", i)
		if d.Type == "SCRATCH" && len(d.InitializeParams.Labels) > 0 {
			return invalid(field, "", "A local SSD cannot have labels.")
		}
		if failure := checkLabels(state, field, nil, d.InitializeParams.Labels); failure != nil {
			return failure
		}
	}
	return cmp.Or(checkLabels(state, "resource.labels", nil, body.Labels), checkNetworkTags(state, nil, body.Tags.Items), checkRequiredLabels(state, body.Labels))
}

func (s *Server) checkNamesFree(zone string, body instanceBody) *Failure {
	if s.instances.byName[body.Name] != nil {
		return alreadyExists(s.path(zone, "instances", body.Name))
	}
	if s.disks.byName[body.Name] != nil {
		return alreadyExists(s.path(zone, "disks", body.Name))
	}
	return nil
}

func (s *Server) launch(state *sim.State, zone string, body instanceBody) *instance {
	vm := &instance{zone: zone, status: "RUNNING", created: time.Now(), body: body, Resource: state.Add(sim.Resource{
		ID: "instances/" + body.Name, Kind: sim.VM, Machine: body.Name, Tags: ownCopy(body.Labels), NetworkTags: body.Tags.Items,
	})}
	vm.scheduling.now, vm.metadata.now = body.Scheduling.withDefaults(), metadata{}.next(cmp.Or(body.Metadata, &metadata{}).Items)
	ssds := 0
	for index, d := range attachOrder(body.Disks) {
		if d.Type == "SCRATCH" {
			vm.attachments = append(vm.attachments, attachment{deviceName: fmt.Sprint("local-ssd-", ssds), autoDelete: true, bus: d.Interface})
			ssds++
			continue
		}
		// A recorded boot disk is named as its VM. The names of data disks are assumed.
		name, n := body.Name, index
		if s.controls.disksNumberedInOrder {
			n -= ssds
		}
		for ; s.disks.byName[name] != nil; n++ {
			name = fmt.Sprint(body.Name, "-", n)
		}
		s.addDisk(state, zone, name, body.Name, d.InitializeParams.Labels).diskShape = shapeOf(d)
		vm.attachments = append(vm.attachments, attachment{disk: name, deviceName: fmt.Sprint("persistent-disk-", index), boot: d.Boot, autoDelete: d.AutoDelete})
	}
	s.instances.add(body.Name, vm)
	return vm
}

// attachOrder moves local SSDs ahead of data disks, as the output in the upstream provider's notes on testing
// encrypted disks shows.
func attachOrder(disks []diskBody) []diskBody {
	rank := func(d diskBody) int {
		switch {
		case d.Boot:
			return 0
		case d.Type == "SCRATCH":
			return 1
		}
		return 2
	}
	return slices.SortedStableFunc(slices.Values(disks), func(a, b diskBody) int { return rank(a) - rank(b) })
}

func (s *Server) deleteInstance(r *request) (object, *Failure) {
	vm, failure := s.instance(r)
	if failure != nil {
		return nil, failure
	}
	if vm.body.DeletionProtection {
		return nil, &Failure{Status: http.StatusBadRequest, Reason: "invalidResourceUsage",
			Message: "Invalid resource usage: 'Resource cannot be deleted if it's protected against deletion.'."}
	}
	s.terminate(r.state, vm, func(a attachment) bool { return a.autoDelete })
	return nil, nil
}

func (s *Server) terminate(state *sim.State, vm *instance, goesToo func(attachment) bool) {
	for _, a := range vm.attachments {
		if a.disk != "" && goesToo(a) {
			s.removeDisk(state, a.disk)
		}
	}
	state.Delete(vm.ID)
	s.instances.remove(vm.body.Name)
}
