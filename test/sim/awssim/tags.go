package awssim

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// The limits on tags are the user guide's, and that on resources is the SDK's.
const (
	maxTags      = 50
	maxKey       = 128
	maxValue     = 256
	maxResources = 1000
)

func reserved(key string) bool {
	return strings.HasPrefix(strings.ToLower(key), "aws:")
}

func userTags(tags map[string]string) (n int) {
	for key := range tags {
		if !reserved(key) {
			n++
		}
	}
	return n
}

func tooManyTags() *apiError {
	return refuse("TagLimitExceeded", "The maximum number of Tags for a resource has been reached.")
}

func checkKey(key string) *apiError {
	switch {
	case key == "" || utf8.RuneCountInString(key) > maxKey:
		return refuse("InvalidParameterValue", "Tag key must have 1 to %d characters", maxKey)
	case reserved(key):
		return refuse("InvalidParameterValue", "Tag keys starting with 'aws:' are reserved for internal use")
	}
	return nil
}

// readTags returns a list of tags to be set, if all may be. The codes and texts are assumed.
func readTags(r request, name string) (map[string]string, *apiError) {
	tags := map[string]string{}
	for _, at := range r.members(name, "Key") {
		key, value := r.Get(at+"Key"), r.Get(at+"Value")
		if refusal := checkKey(key); refusal != nil {
			return nil, refusal
		}
		if _, repeated := tags[key]; repeated {
			return nil, refuse("InvalidParameterValue", "Duplicate tag key '%s' specified.", key)
		}
		if !r.Has(at+"Value") || utf8.RuneCountInString(value) > maxValue {
			return nil, refuse("InvalidParameterValue", "Tag value is required and is limited to %d characters", maxValue)
		}
		tags[key] = value
	}
	switch key, refusal := r.state.Refused(tags); refusal {
	case sim.Invalid:
		return nil, refuse("InvalidParameterValue", "'%s' is not a valid tag key.", key)
	case sim.Policy:
		return nil, refuse("TagPolicyViolation", "The tag policy does not allow the specified value for the following tag key: '%s'.", key)
	}
	return tags, nil
}

// notFound names the missing IDs of the first one's type. The texts for instances are reported, the codes for the
// rest are moto's, and that all missing IDs of a type are named is assumed for those.
func notFound(ids ...string) *apiError {
	kind, _, _ := strings.Cut(ids[0], "-")
	ids = slices.DeleteFunc(ids, func(id string) bool { return !strings.HasPrefix(id, kind) })
	named := strings.Join(ids, ", ")
	switch {
	case kind == "i" && len(ids) > 1:
		return refuse("InvalidInstanceID.NotFound", "The instance IDs '%s' do not exist", named)
	case kind == "i":
		return refuse("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", named)
	case kind == "vol":
		return refuse("InvalidVolume.NotFound", "The volume '%s' does not exist.", named)
	case kind == "eni":
		return refuse("InvalidNetworkInterfaceID.NotFound", "The networkInterface ID '%s' does not exist", named)
	}
	return refuse("InvalidID", "The ID '%s' is not valid", named)
}

var arnTypes = map[sim.Kind]string{sim.VM: "instance/", sim.Disk: "volume/", sim.NIC: "network-interface/"}

// authorize returns the IDs of a tag write, if the caller may write them all. A refusal names one resource (reported).
func authorize(r request) ([]string, *apiError) {
	ids := r.list("ResourceId")
	if len(ids) == 0 || len(ids) > maxResources {
		return nil, refuse("InvalidParameterValue", "A request takes 1 to %d resource IDs", maxResources)
	}
	for _, id := range ids {
		if resource := r.state.Get(id); resource != nil && r.state.Denied(id) {
			return nil, unauthorized(r.Get("Action"), arnTypes[resource.Kind]+id)
		}
	}
	return ids, nil
}

func (r request) dryRun() bool {
	return r.Get("DryRun") == "true"
}

// wouldSucceed is the answer to an allowed DryRun (SDK).
func wouldSucceed() *apiError {
	return &apiError{http.StatusPreconditionFailed, "DryRunOperation", "Request would have succeeded, but DryRun flag is set."}
}

// retag edits the tags of all these resources, or of none (reported). EC2 has no operation to poll: a write that
// takes effect late is answered like any other, and a new resource can be unknown to it (developer guide, on
// eventual consistency).
func (s *Server) retag(state *sim.State, ids []string, edit func(map[string]string)) (any, *apiError) {
	if s.tooLarge != nil && len(ids) > s.writeLimit {
		return nil, s.tooLarge
	}
	missing := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return state.Get(id) != nil && !state.Get(id).Hidden })
	if len(missing) > 0 {
		return nil, notFound(missing...)
	}
	edited := func(resource *sim.Resource) map[string]string {
		tags := make(map[string]string, len(resource.Tags)+1)
		maps.Copy(tags, resource.Tags)
		edit(tags)
		return tags
	}
	for _, id := range ids {
		if resource := state.Get(id); userTags(edited(resource)) > max(maxTags, userTags(resource.Tags)) {
			return nil, tooManyTags()
		}
	}
	state.Commit(func() {
		for _, id := range ids {
			if resource := state.Get(id); resource != nil {
				resource.SetTags(edited(resource))
			}
		}
	})
	return done{true}, nil
}

func (s *Server) createTags(r request) (any, *apiError) {
	ids, refusal := authorize(r)
	if refusal != nil {
		return nil, refusal
	}
	set, refusal := readTags(r, "Tag")
	switch {
	case r.dryRun() && (refusal == nil || !s.dryRunChecksTags):
		return nil, wouldSucceed()
	case refusal != nil:
		return nil, refusal
	case len(set) == 0:
		return nil, refuse("MissingParameter", "The request must contain the parameter tagSet")
	}
	// EC2 itself rewrites no value. This stands for automation that does so the moment a tag is written.
	stored := r.state.Rewritten(set)
	return s.retag(r.state, ids, func(tags map[string]string) { maps.Copy(tags, stored) })
}

// deleteTags follows the SDK: a key without a value goes whatever it holds, a given value must match, even an
// empty one, and a request that names no tag deletes them all.
func (s *Server) deleteTags(r request) (any, *apiError) {
	ids, refusal := authorize(r)
	if refusal != nil {
		return nil, refusal
	}
	if r.dryRun() {
		return nil, wouldSucceed()
	}
	named := r.members("Tag", "Key")
	for _, at := range named {
		if refusal := checkKey(r.Get(at + "Key")); refusal != nil {
			return nil, refusal
		}
	}
	return s.retag(r.state, ids, func(tags map[string]string) {
		if len(named) == 0 {
			maps.DeleteFunc(tags, func(key, _ string) bool { return !reserved(key) })
		}
		for _, at := range named {
			if key := r.Get(at + "Key"); !r.Has(at+"Value") || r.Get(at+"Value") == tags[key] {
				delete(tags, key)
			}
		}
	})
}
