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
	return nil, s.setLabels(r, vm.Resource)
}

func (s *Server) setDiskLabels(r *request) (object, *Failure) {
	d, failure := s.disk(r)
	if failure != nil {
		return nil, failure
	}
	return nil, s.setLabels(r, d.Resource)
}

func (s *Server) setLabels(r *request, resource *sim.Resource) *Failure {
	var body struct {
		Labels           map[string]string
		LabelFingerprint string
	}
	if err := json.Unmarshal(r.body, &body); err != nil {
		return invalid("resource", "", err.Error())
	}
	if body.LabelFingerprint != labelFingerprint(resource.Tags) {
		return s.conflict("Labels fingerprint either invalid or resource labels have changed")
	}
	if failure := checkLabels(r.state, "labels", resource.Tags, body.Labels); failure != nil {
		return failure
	}
	resource.SetTags(ownCopy(body.Labels))
	return nil
}

func (s *Server) setNetworkTags(r *request) (object, *Failure) {
	vm, failure := s.instance(r)
	if failure != nil {
		return nil, failure
	}
	var body networkTags
	if err := json.Unmarshal(r.body, &body); err != nil {
		return nil, invalid("resource", "", err.Error())
	}
	if body.Fingerprint != fingerprint(vm.NetworkTags) {
		return nil, s.conflict("Supplied fingerprint does not match current metadata fingerprint.")
	}
	if failure := checkNetworkTags(r.state, vm.NetworkTags, body.Items); failure != nil {
		return nil, failure
	}
	// This is now the VM's last change, so a stale read misses it and no label.
	vm.SetTags(vm.Tags)
	vm.formerNetworkTags, vm.networkTagsVersion, vm.NetworkTags = vm.NetworkTags, vm.Version, body.Items
	return nil, nil
}

func (s *Server) conflict(message string) *Failure {
	if s.controls.conflictsInOperations {
		return &Failure{Status: http.StatusPreconditionFailed, Reason: "CONDITION_NOT_MET", Message: message, InOperation: true}
	}
	return &Failure{Status: http.StatusPreconditionFailed, Reason: "conditionNotMet", Message: message}
}

func checkLabels(state *sim.State, field string, old, labels map[string]string) *Failure {
	if len(labels) > maxLabels {
		return invalid(field, "", "At most 64 labels are allowed.")
	}
	changed := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		value := labels[key]
		// Tests may plant any key as another writer's, and it must be able to stay.
		if before, had := old[key]; had && before == value {
			continue
		}
		if !labelKey.MatchString(key) {
			return invalid(field, "", fmt.Sprintf("Label key '%s' violates format constraints.", key))
		}
		if !labelValue.MatchString(value) {
			return invalid(field, "", fmt.Sprintf("Label value '%s' violates format constraints.", value))
		}
		changed[key] = value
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
		// Only the message tells this from a stale fingerprint.
		return &Failure{Status: http.StatusPreconditionFailed, Reason: "conditionNotMet",
			Message: fmt.Sprintf(`Operation denied by org policy: ["customConstraints/custom.allowedKeys": "The key %s is not allowed."]`, key)}
	}
	return nil
}

// labelled returns the fields that instances and disks share.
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

// fingerprint depends on content alone, so equal sets share one.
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
