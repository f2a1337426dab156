package gcpsim

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// The limits and the form of a key are from the API reference.
const maxMetadataValue, maxMetadata = 256 << 10, 512 << 10

var metadataKey = regexp.MustCompile(`^[-_a-zA-Z0-9]{1,128}$`)

// userDataKeys are those under which a launch puts the Secret's user data.
var userDataKeys = []string{"startup-script", "user-data"}

type metadata struct {
	Items       []metadataItem
	Fingerprint string
}

type metadataItem struct{ Key, Value string }

// next replaces all items. As the API reference says, the fingerprint changes with every request.
func (m metadata) next(items []metadataItem) metadata {
	parts := []string{m.Fingerprint}
	for _, item := range items {
		parts = append(parts, item.Key+"="+item.Value)
	}
	return metadata{Items: items, Fingerprint: fingerprint(parts)}
}

func (m metadata) byKey() map[string]string {
	values := make(map[string]string, len(m.Items))
	for _, item := range m.Items {
		values[item.Key] = item.Value
	}
	return values
}

func (m metadata) view() object {
	view := object{"kind": "compute#metadata", "fingerprint": m.Fingerprint}
	var items []object
	for _, item := range m.Items {
		items = append(items, object{"key": item.Key, "value": item.Value})
	}
	if items != nil {
		view["items"] = items
	}
	return view
}

// check assumes the worst case: a refusal quotes what it refuses, which may be all the items.
func (m metadata) check() *Failure {
	size := 0
	for i, item := range m.Items {
		switch size += len(item.Key) + len(item.Value); {
		case !metadataKey.MatchString(item.Key):
			return invalid(fmt.Sprintf("resource.items[%d].key", i), item.Key, "Must be a match of regex '"+metadataKey.String()+"'")
		case len(item.Value) > maxMetadataValue:
			return invalid(fmt.Sprintf("resource.items[%d].value", i), item.Value, "The value is too large.")
		}
	}
	if size > maxMetadata || len(m.byKey()) < len(m.Items) {
		return invalid("resource", string(must(json.Marshal(m))), "The metadata is too large, or has a key twice.")
	}
	return nil
}

// setMetadata replaces the whole set, as the API reference says. Google's guide to custom metadata asks for the right
// to act as the VM's service account. The form of that refusal is as users report it for a launch.
func (s *Server) setMetadata(r *request) (object, *Failure) {
	vm, failure := s.instance(r)
	switch {
	case failure != nil:
		return nil, failure
	case r.state.Denied(vm.ID):
		return nil, s.deniedOn(r, "compute.instances.setMetadata", "instances")
	case len(vm.body.ServiceAccounts) > 0 && s.controls.denied["iam.serviceAccounts.actAs"]:
		failure = badRequest("The user does not have access to service account '%s'. Ask a project owner to grant you the iam.serviceAccountUser role.",
			vm.body.ServiceAccounts[0].Email)
		failure.Reason, failure.InOperation = "SERVICE_ACCOUNT_ACCESS_DENIED", true
		return nil, failure
	}
	var body metadata
	if err := json.Unmarshal(r.body, &body); err != nil {
		return nil, invalid("resource", "", err.Error())
	}
	state := r.state
	return nil, s.accept(r, tagWrite{
		resource: vm.Resource,
		current:  func() bool { return body.Fingerprint == vm.metadata.now.Fingerprint },
		conflict: "Supplied fingerprint does not match current metadata fingerprint.",
		refusal:  body.check(),
		store:    func() { vm.storeMetadata(state, body) },
	})
}

// storeMetadata counts a change of the user data as a disruption, since the VM's next boot would run something else.
func (vm *instance) storeMetadata(state *sim.State, body metadata) {
	before, after := vm.metadata.now.byKey(), body.byKey()
	var values []string
	for key, value := range after {
		if !slices.Contains(userDataKeys, key) {
			values = append(values, key+"="+value)
		}
	}
	slices.Sort(values)
	for _, key := range userDataKeys {
		if before[key] != after[key] {
			state.Disrupt(vm.Machine, "its "+key+" was changed")
		}
	}
	vm.metadata.set(state, vm.metadata.now.next(body.Items))
	state.NoteSettingChange(sim.SettingChange{
		Machine: vm.Machine, Action: "instances.setMetadata", Resource: vm.ID, Values: strings.Join(values, " "), Empty: maps.Equal(before, after),
	})
}
