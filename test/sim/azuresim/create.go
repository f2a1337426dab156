package azuresim

import (
	"cmp"
	"maps"
	"net/http"
	"path"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// envelope is what every PUT has.
type envelope struct {
	Location string
	Tags     map[string]string
}

// admitPut checks a PUT's location and tags, and lets policies rewrite the tags. existing may be nil.
func (c *exchange) admitPut(e *envelope, existing *object) bool {
	if e.Location == "" {
		c.fail(http.StatusBadRequest, "LocationRequired", "The location property is required for this definition.")
		return false
	}
	var before map[string]string
	if existing != nil {
		before = existing.Tags
	}
	admitted := c.admitTags(before, e.Tags)
	e.Tags = c.state.Rewritten(e.Tags)
	return admitted
}

// putPart creates or replaces a disk or NIC. Network's page on interfaces allows another subnet, which gives the VM another
// address. That it restarts the VM is assumed.
func (s *Server) putPart(c *exchange, e envelope, kind sim.Kind, machine string, made shape, status int) {
	o := s.objects[c.URL.Path]
	if !c.admitPut(&e, o) {
		return
	}
	if o == nil && kind == sim.NIC {
		// The NIC is a launch's first write, and the only one that a full subnet can refuse.
		fault := c.state.LaunchFault(machine)
		if fault == sim.SubnetFull {
			c.failWith(subnetFull)
			return
		}
		s.launchFaults[machine] = fault
	}
	if o == nil {
		o = s.add(c.state, sim.Resource{ID: c.id(), Kind: kind, Machine: machine, Tags: e.Tags}, e.Location)
	} else {
		o.SetTags(e.Tags)
	}
	if o.holder != nil && !strings.EqualFold(o.subnet, made.subnet) {
		c.state.Disrupt(o.holder.Machine, "rebooted for a new subnet")
	}
	if kind == sim.NIC {
		o.shape = made
	}
	s.beginOperation(c, o)
	c.reply(status, o.render(o.Tags, "Updating"))
}

func (s *Server) putNIC(c *exchange) {
	var nic struct {
		envelope
		Properties struct {
			EnableAcceleratedNetworking bool
			IPConfigurations            []struct {
				Properties struct{ Subnet struct{ ID string } }
			}
		}
	}
	if !c.decode(&nic) {
		return
	}
	if configs := nic.Properties.IPConfigurations; len(configs) == 0 || configs[0].Properties.Subnet.ID == "" {
		c.fail(http.StatusBadRequest, "SubnetIsRequired", "A network interface needs an IP configuration with a subnet.")
		return
	}
	made := shape{subnet: nic.Properties.IPConfigurations[0].Properties.Subnet.ID, accelerated: nic.Properties.EnableAcceleratedNetworking}
	s.putPart(c, nic.envelope, sim.NIC, strings.TrimSuffix(path.Base(c.id()), "-nic"), made, http.StatusCreated)
}

func (s *Server) putDisk(c *exchange) {
	var disk envelope
	if !c.decode(&disk) {
		return
	}
	// A disk's name does not show where the machine's ends, but the machine's NIC is there already.
	machine := path.Base(c.id())
	for machine != "" && s.object(resourceID(c.PathValue("group"), sim.NIC, machine+"-nic")) == nil {
		machine = machine[:max(0, strings.LastIndex(machine, "-"))]
	}
	s.putPart(c, disk, sim.Disk, machine, shape{}, http.StatusAccepted)
}

type vmRequest struct {
	envelope
	Plan       *struct{ Name, Product, Publisher string }
	Zones      []string
	Identity   *identityRequest
	Properties struct {
		vmProperties
		NetworkProfile struct {
			NetworkInterfaces []struct {
				ID         string
				Properties struct{ DeleteOption string }
			}
		}
	}
}

type diskRequest struct {
	Name, CreateOption, DeleteOption, Caching string
	Lun, DiskSizeGB                           int
	// StorageAccountType is where a providerSpec has a data disk's type.
	StorageAccountType string
	ManagedDisk        struct {
		ID, StorageAccountType string
		SecurityProfile        struct{ SecurityEncryptionType string }
	}
}

func (p *vmProperties) disks() []diskRequest {
	osDisk := p.StorageProfile.OSDisk
	osDisk.Lun = -1
	return append([]diskRequest{osDisk}, p.StorageProfile.DataDisks...)
}

func (s *Server) putVM(c *exchange) {
	var request vmRequest
	existing := s.objects[c.URL.Path]
	if !c.decode(&request) || !c.admitPut(&request.envelope, existing) {
		return
	}
	if existing != nil {
		s.replaceVM(c, existing, &request)
		return
	}
	if !c.admitNewVM(request.Tags) {
		return
	}
	first, refusal := s.modelAfter(c.state, model{}, &request)
	if refusal = cmp.Or(refusal, s.checkParts(c.PathValue("group"), &request)); refusal != nil {
		c.failWith(*refusal)
		return
	}
	name := path.Base(c.id())
	fault := s.launchFault(c, name)
	if fault == sim.OverQuota {
		c.failWith(overQuota)
		return
	}
	if fault == sim.NoCapacity {
		c.late = &noCapacity
	}
	vm := s.add(c.state, sim.Resource{ID: c.id(), Kind: sim.VM, Machine: name, Tags: request.Tags}, request.Location)
	vm.osProfile = string(request.Properties.OSProfile)
	vm.build, vm.shown, vm.applied = request.Properties.build(request.Zones), first, first
	vm.SecureBoot = request.Properties.SecurityProfile == nil && c.version() >= trustedLaunchVersion
	for _, disk := range request.Properties.disks() {
		part := s.object(disk.ManagedDisk.ID)
		if disk.CreateOption != "Attach" {
			// Users report this copy of the VM's tags (terraform-provider-azurerm#8162), and upstream relies on it to
			// find orphaned disks.
			part = s.add(c.state, sim.Resource{ID: resourceID(vm.group(), sim.Disk, disk.Name), Kind: sim.Disk, Machine: name, Tags: maps.Clone(request.Tags)}, request.Location)
		}
		part.shape = disk.shape()
		vm.attach(part, disk.Lun, disk.DeleteOption == "Delete")
	}
	for _, nic := range request.Properties.NetworkProfile.NetworkInterfaces {
		vm.attach(s.object(nic.ID), -1, nic.Properties.DeleteOption == "Delete")
	}
	vm.endLaunch(c.late, fault)
	s.beginOperation(c, vm)
	c.reply(http.StatusCreated, vm.render(vm.Tags, "Creating"))
}

func (s *Server) checkParts(group string, request *vmRequest) *Failure {
	if plan := request.Plan; plan != nil && !s.agreements[planKey(plan.Publisher, plan.Product, plan.Name)] {
		return &Failure{Status: http.StatusBadRequest, Code: "MarketplacePurchaseEligibilityFailed", Message: "The legal terms of this item have not been accepted."}
	}
	var attached []string
	for _, nic := range request.Properties.NetworkProfile.NetworkInterfaces {
		attached = append(attached, nic.ID)
	}
	if len(attached) == 0 {
		return &Failure{Status: http.StatusBadRequest, Code: "InvalidParameter", Message: "A VM needs a network interface."}
	}
	for _, disk := range request.Properties.disks() {
		if disk.CreateOption == "Attach" {
			attached = append(attached, disk.ManagedDisk.ID)
		} else if s.object(resourceID(group, sim.Disk, disk.Name)) != nil {
			return &Failure{Status: http.StatusConflict, Code: "ConflictingUserInput", Message: "Disk " + disk.Name + " already exists and can only be attached."}
		}
	}
	for _, id := range attached {
		if part := s.object(id); part == nil || part.holder != nil {
			return &Failure{Status: http.StatusBadRequest, Code: "InvalidResourceReference", Message: "Resource " + id + " was not found or is in use."}
		}
	}
	return nil
}

// replaceVM is a PUT on a running VM, with the harm that it does: its tags are replaced, and the volumes
// that it does not list are detached.
func (s *Server) replaceVM(c *exchange, vm *object, request *vmRequest) {
	switch {
	case c.Request.Header.Get("If-None-Match") == "*":
		c.fail(http.StatusPreconditionFailed, "PreconditionFailed", "The resource already exists.")
	case vm.osProfile != string(request.Properties.OSProfile):
		c.fail(http.StatusConflict, "PropertyChangeNotAllowed", "Changing property 'osProfile' is not allowed.")
	default:
		vm.SetTags(request.Tags)
		whole := request.Properties.vmProperties
		whole.StorageProfile.DataDisks = append([]diskRequest{}, whole.StorageProfile.DataDisks...)
		vm.disrupt(c.state, &whole)
		s.beginOperation(c, vm)
		c.reply(http.StatusOK, vm.render(vm.Tags, "Updating"))
	}
}

func getSubnet(c *exchange) {
	c.reply(http.StatusOK, fields{"id": c.id(), "name": c.PathValue("name")})
}

// getImage gives every image a purchase plan, but for those of the publisher "free".
func getImage(c *exchange) {
	properties := fields{}
	if publisher := c.PathValue("publisher"); publisher != "free" {
		properties["plan"] = fields{"publisher": publisher, "product": c.PathValue("offer"), "name": c.PathValue("sku")}
	}
	c.reply(http.StatusOK, fields{"id": c.id(), "name": c.PathValue("name"), "location": c.PathValue("location"), "properties": properties})
}

func planKey(publisher, product, name string) string {
	return strings.ToLower(publisher + "/" + product + "/" + name)
}

func (c *exchange) planKey() string {
	return planKey(c.PathValue("publisher"), c.PathValue("offer"), c.PathValue("name"))
}

func (s *Server) getAgreement(c *exchange) {
	c.reply(http.StatusOK, fields{"id": c.id(), "name": c.PathValue("name"), "properties": fields{
		"publisher": c.PathValue("publisher"), "product": c.PathValue("offer"), "plan": c.PathValue("name"),
		"accepted": s.agreements[c.planKey()], "signature": "signed " + c.planKey(),
	}})
}

func (s *Server) putAgreement(c *exchange) {
	var terms struct {
		Properties struct {
			Accepted  bool
			Signature string
		}
	}
	if !c.decode(&terms) {
		return
	}
	if terms.Properties.Signature != "signed "+c.planKey() {
		c.fail(http.StatusBadRequest, "BadRequest", "The signature of the terms is invalid.")
		return
	}
	s.agreements[c.planKey()] = terms.Properties.Accepted
	s.getAgreement(c)
}
