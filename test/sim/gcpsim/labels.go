package gcpsim

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// The limits and characters are those of Google's pages on labels and on network tags.
const maxLabels, maxNetworkTags = 64, 64

var (
	labelKey   = regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]{0,62}$`)
	labelValue = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]{0,63}$`)
	// rfc1035 is the form of names and network tags.
	rfc1035 = regexp.MustCompile(`^[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?$`)
)

func (s *Server) setInstanceLabels(r *request) (object, *Failure) {
	vm, failure := s.instance(r)
	if failure != nil {
		return nil, failure
	}
	return nil, s.setLabels(r, "instances", vm.Resource)
}

func (s *Server) setDiskLabels(r *request) (object, *Failure) {
	d, failure := s.disk(r)
	if failure != nil {
		return nil, failure
	}
	return nil, s.setLabels(r, "disks", d.Resource)
}

// setLabels replaces the whole set, as the API reference says.
func (s *Server) setLabels(r *request, collection string, resource *sim.Resource) *Failure {
	if r.state.Denied(resource.ID) {
		return s.deniedOn(r, "compute."+collection+".setLabels", collection)
	}
	var body struct {
		Labels           map[string]string
		LabelFingerprint string
	}
	if err := json.Unmarshal(r.body, &body); err != nil {
		return invalid("resource", "", err.Error())
	}
	return s.accept(r, tagWrite{
		resource: resource,
		current:  func() bool { return body.LabelFingerprint == labelFingerprint(resource.Tags) },
		conflict: "Labels fingerprint either invalid or resource labels have changed",
		refusal:  checkLabels(r.state, "labels", resource.Tags, body.Labels),
		store: func() {
			labels := ownCopy(body.Labels)
			maps.Copy(labels, r.state.Rewritten(changedLabels(resource.Tags, body.Labels)))
			resource.SetTags(labels)
		},
	})
}

func (s *Server) setNetworkTags(r *request) (object, *Failure) {
	vm, failure := s.instance(r)
	if failure != nil {
		return nil, failure
	}
	if r.state.Denied(vm.ID) {
		return nil, s.deniedOn(r, "compute.instances.setTags", "instances")
	}
	var body networkTags
	if err := json.Unmarshal(r.body, &body); err != nil {
		return nil, invalid("resource", "", err.Error())
	}
	return nil, s.accept(r, tagWrite{
		resource: vm.Resource,
		current:  func() bool { return body.Fingerprint == fingerprint(vm.NetworkTags) },
		conflict: "Supplied fingerprint does not match current metadata fingerprint.",
		refusal:  checkNetworkTags(r.state, vm.NetworkTags, body.Items),
		store: func() {
			// This becomes the VM's last change, so a stale read misses it and no label.
			vm.SetTags(vm.Tags)
			vm.formerNetworkTags, vm.networkTagsVersion, vm.NetworkTags = vm.NetworkTags, vm.Version, body.Items
		},
	})
}

// tagWrite is a request to replace a resource's labels, network tags or metadata.
type tagWrite struct {
	resource *sim.Resource
	// current reports whether the request's fingerprint is the resource's, and conflict is the message if not.
	current  func() bool
	conflict string
	refusal  *Failure
	store    func()
}

// accept checks a write and sets the request's effect. That the fingerprint is checked again when the write takes
// effect is assumed, from reports of operations that fail with CONDITION_NOT_MET.
func (s *Server) accept(r *request, w tagWrite) *Failure {
	inOperation := &Failure{Status: http.StatusPreconditionFailed, Reason: "CONDITION_NOT_MET", Message: w.conflict, InOperation: true}
	switch {
	case !w.current() && s.controls.conflictsInOperations:
		return inOperation
	case !w.current():
		return &Failure{Status: http.StatusPreconditionFailed, Reason: "conditionNotMet", Message: w.conflict}
	case w.refusal != nil:
		return w.refusal
	}
	state := r.state
	r.effect = func() *Failure {
		if state.Get(w.resource.ID) != w.resource {
			return &Failure{Status: http.StatusNotFound, Reason: "RESOURCE_NOT_FOUND", Message: notFound(w.resource.ID).Message, InOperation: true}
		}
		if !w.current() {
			return inOperation
		}
		w.store()
		return nil
	}
	return nil
}

// changedLabels returns what a write adds or changes. Tests may plant any key as another writer's, and it must be
// able to stay.
func changedLabels(old, labels map[string]string) map[string]string {
	changed := ownCopy(labels)
	maps.DeleteFunc(changed, func(key, value string) bool {
		before, had := old[key]
		return had && before == value
	})
	return changed
}

func checkLabels(state *sim.State, field string, old, labels map[string]string) *Failure {
	if len(labels) > maxLabels {
		return invalid(field, "", "At most 64 labels are allowed.")
	}
	changed := changedLabels(old, labels)
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		value := changed[key]
		if !labelKey.MatchString(key) {
			return invalid(field, "", fmt.Sprintf("Label key '%s' violates format constraints.", key))
		}
		if !labelValue.MatchString(value) {
			return invalid(field, "", fmt.Sprintf("Label value '%s' violates format constraints.", value))
		}
	}
	return checkRefusals(state, field, changed)
}

func checkNetworkTags(state *sim.State, old, names []string) *Failure {
	const field = "resource.tags.items"
	if len(names) > maxNetworkTags {
		return invalid(field, "", "At most 64 tags are allowed.")
	}
	added := map[string]string{}
	for i, name := range names {
		if !rfc1035.MatchString(name) || slices.Contains(names[:i], name) {
			return invalid(field, name, "Must be unique and a match of regex '"+rfc1035.String()+"'")
		}
		if !slices.Contains(old, name) {
			added[name] = ""
		}
	}
	return checkRefusals(state, field, added)
}

func checkRefusals(state *sim.State, field string, changed map[string]string) *Failure {
	switch key, refusal := state.Refused(changed); refusal {
	case sim.Invalid:
		return invalid(field, key, "The key is not allowed.")
	case sim.Policy:
		return deniedByPolicy("allowedKeys", "The key "+key+" is not allowed.")
	}
	return nil
}

// labelled returns the fields that instances and disks share. Recorded lists carry the fingerprint, as gets do,
// and an empty set has one too.
func labelled(name, link string, labels map[string]string) object {
	view := object{"name": name, "selfLink": link, "labelFingerprint": labelFingerprint(labels)}
	if len(labels) > 0 {
		view["labels"] = labels
	}
	return view
}

func labelFingerprint(labels map[string]string) string {
	pairs := make([]string, 0, len(labels))
	for key, value := range labels {
		pairs = append(pairs, key+"="+value)
	}
	return fingerprint(pairs)
}

// fingerprint depends on content alone, so equal sets share one, as they do in recordings.
func fingerprint(items []string) string {
	hash := sha256.New()
	for _, item := range slices.Sorted(slices.Values(items)) {
		hash.Write([]byte(item + "\n"))
	}
	return base64.StdEncoding.EncodeToString(hash.Sum(nil)[:8])
}

// ownCopy is never nil.
func ownCopy(labels map[string]string) map[string]string {
	result := make(map[string]string, len(labels))
	maps.Copy(result, labels)
	return result
}
