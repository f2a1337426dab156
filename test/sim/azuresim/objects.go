package azuresim

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// object is a VM, disk or NIC.
type object struct {
	*sim.Resource
	// key is the ID in lower case.
	key      string
	location string
	// holder is the VM that a disk or NIC is attached to. lun is -1 but for data disks.
	holder       *object
	lun          int
	deleteWithVM bool
	// unlanded counts the tag writes that are accepted and held, and slowGets the gets that will still show Updating.
	unlanded, slowGets int
	shape

	VM
	parts []*object
	// revision counts a VM's changes other than of tags.
	revision  int
	osProfile string
	build     build
	// shown is the model that reads show, and applied what the VM really has. They differ during an update, and after one has failed.
	shown, applied model
	updates        []*update
}

// VM is what a test may change about a VM.
type VM struct {
	// Priority is empty, Regular, Low, Spot or SpotPlus.
	Priority string
	// ProvisioningState is Updating while another operation, such as a disk's attachment, holds the VM.
	ProvisioningState string
	// Failure is why the ProvisioningState is Failed.
	Failure Failure
	// PowerState is running, stopped and so on. It is empty for a VM that never got a host, and Microsoft says that
	// it can be missing for a moment from any other.
	PowerState string
	// AgentReady says that the guest's agent reports.
	AgentReady bool
	SecureBoot bool
	// Throttled says that others keep the VM's own update bucket empty.
	Throttled bool
}

const subscriptionID = "/subscriptions/" + Subscription

func resourceID(group string, kind sim.Kind, name string) string {
	return subscriptionID + "/resourceGroups/" + group + "/providers/" + resourceTypes[kind] + "/" + name
}

func (o *object) name() string  { return path.Base(o.ID) }
func (o *object) group() string { return strings.Split(o.ID, "/")[4] }
func (o *object) etag() string  { return fmt.Sprintf(`"%d"`, 1+o.Version+o.revision) }

func (s *Server) object(id string) *object {
	return s.objects[strings.ToLower(id)]
}

func byKey(o *object, key string) int {
	return strings.Compare(o.key, key)
}

func (s *Server) add(state *sim.State, r sim.Resource, location string) *object {
	o := &object{Resource: state.Add(r), key: strings.ToLower(r.ID), lun: -1, VM: VM{ProvisioningState: "Succeeded", PowerState: "running"},
		location: strings.ToLower(strings.ReplaceAll(location, " ", ""))}
	s.objects[o.key] = o
	list := path.Dir(o.key)
	at, _ := slices.BinarySearchFunc(s.listed[list], o.key, byKey)
	s.listed[list] = slices.Insert(s.listed[list], at, o)
	if r.Kind == sim.VM {
		s.vms[r.Machine] = o
	}
	return o
}

// remove deletes an object, and with a VM the parts that are marked for it.
func (s *Server) remove(state *sim.State, o *object) {
	for _, part := range slices.Clone(o.parts) {
		if part.detach(); part.deleteWithVM {
			s.remove(state, part)
		}
	}
	o.detach()
	state.Delete(o.ID)
	delete(s.objects, o.key)
	list := path.Dir(o.key)
	if at, ok := slices.BinarySearchFunc(s.listed[list], o.key, byKey); ok {
		s.listed[list] = slices.Delete(s.listed[list], at, at+1)
	}
	if s.vms[o.Machine] == o {
		delete(s.vms, o.Machine)
	}
}

func (o *object) attach(part *object, lun int, deleteWithVM bool) {
	part.holder, part.lun, part.deleteWithVM = o, lun, deleteWithVM
	o.parts = append(o.parts, part)
	o.revision++
}

func (o *object) detach() {
	if vm := o.holder; vm != nil {
		vm.parts = slices.DeleteFunc(vm.parts, func(part *object) bool { return part == o })
		vm.revision++
		o.holder = nil
	}
}

func (o *object) state() string {
	if o.unlanded > 0 || o.slowGets > 0 || o.updating() {
		return "Updating"
	}
	return o.ProvisioningState
}

// render follows the recorded gets: a VM has a numbered ETag, a NIC a weak one, and a disk none.
func (o *object) render(tags map[string]string, provisioningState string) fields {
	properties := fields{"provisioningState": provisioningState}
	body := fields{"id": o.ID, "name": o.name(), "type": resourceTypes[o.Kind], "location": o.location, "properties": properties}
	if len(tags) > 0 {
		body["tags"] = tags
	}
	if o.Kind == sim.NIC {
		body["etag"] = "W/" + o.etag()
		properties["enableAcceleratedNetworking"] = o.accelerated
		properties["ipConfigurations"] = []fields{{"properties": fields{"primary": true, "subnet": fields{"id": o.subnet}}}}
		if o.holder != nil {
			properties["virtualMachine"] = fields{"id": o.holder.ID}
		}
	}
	if o.Kind != sim.VM {
		return body
	}
	body["etag"] = o.etag()
	if o.Priority != "" {
		properties["priority"] = o.Priority
	}
	o.renderBuild(body, properties)
	o.shown.render(body)
	var osDisk fields
	dataDisks, nics := []fields{}, []fields{}
	for _, part := range o.parts {
		// Compute spells the group in upper case in its references.
		id, deleteOption := resourceID(strings.ToUpper(part.group()), part.Kind, part.name()), "Detach"
		if part.deleteWithVM {
			deleteOption = "Delete"
		}
		disk := fields{"name": part.name(), "managedDisk": fields{"id": id}, "deleteOption": deleteOption}
		o.renderDisk(part, disk)
		switch {
		case part.Kind == sim.NIC:
			nics = append(nics, fields{"id": id, "properties": fields{"primary": true, "deleteOption": deleteOption}})
		case part.lun < 0:
			osDisk = disk
		default:
			disk["lun"] = part.lun
			dataDisks = append(dataDisks, disk)
		}
	}
	properties["storageProfile"] = fields{"osDisk": osDisk, "dataDisks": dataDisks, "diskControllerType": o.build.controller}
	properties["networkProfile"] = fields{"networkInterfaces": nics}
	return body
}

// target returns the object at this lower-case path, or answers 404.
func (s *Server) target(c *exchange, key string) *object {
	o := s.objects[key]
	if o == nil {
		c.fail(http.StatusNotFound, "ResourceNotFound",
			fmt.Sprintf("The Resource '%s' under resource group '%s' was not found.", c.PathValue("name"), c.PathValue("group")))
		return nil
	}
	s.advance(c.state, o)
	return o
}

// get is assumed never to be stale: the service that owns the resource answers it.
func (s *Server) get(c *exchange) {
	if o := s.target(c, c.URL.Path); o != nil {
		body := o.render(o.Tags, o.state())
		if o.Kind == sim.VM && c.URL.Query().Get("$expand") == "instanceView" {
			body["properties"].(fields)["instanceView"] = o.instanceView()
		}
		c.reply(http.StatusOK, body)
		o.slowGets = max(0, o.slowGets-1)
	}
}

// list is assumed to be able to lag.
func (s *Server) list(c *exchange) {
	all := s.listed[c.URL.Path]
	start, _ := slices.BinarySearchFunc(all, c.URL.Query().Get("$skiptoken"), byKey)
	end := min(start+s.pageSize, len(all))
	page := []fields{}
	for _, o := range all[start:end] {
		if o.Hidden {
			continue
		}
		s.advance(c.state, o)
		entry := o.render(o.View(c.stale), o.state())
		if missed := o.missedUpdate(c.state, c.stale); missed != nil {
			missed.before.render(entry)
			entry["properties"].(fields)["provisioningState"] = missed.stateBefore
		}
		page = append(page, entry)
	}
	body := fields{"value": page}
	if end < len(all) {
		query := c.URL.Query()
		query.Set("$skiptoken", all[end].key)
		body["nextLink"] = "https://" + c.Host + c.URL.EscapedPath() + "?" + query.Encode()
	}
	c.reply(http.StatusOK, body)
}

func (s *Server) delete(c *exchange) {
	switch o := s.objects[c.URL.Path]; {
	case o == nil:
		c.WriteHeader(http.StatusNoContent)
	case o.holder != nil && o.Kind == sim.NIC:
		c.fail(http.StatusBadRequest, "NicInUse", "Network Interface "+o.ID+" is used by existing resource "+o.holder.ID+".")
	case o.holder != nil:
		c.fail(http.StatusConflict, "OperationNotAllowed", "Disk "+o.name()+" is attached to VM "+o.holder.ID+".")
	default:
		s.remove(c.state, o)
		s.beginOperation(c, o)
		c.WriteHeader(http.StatusAccepted)
	}
}
