package awssim

import (
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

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

// readTags returns a list of tags to be set, if all may be.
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

func notFound(id string) *apiError {
	switch kind, _, _ := strings.Cut(id, "-"); kind {
	case "i":
		return refuse("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", id)
	case "vol":
		return refuse("InvalidVolume.NotFound", "The volume '%s' does not exist.", id)
	case "eni":
		return refuse("InvalidNetworkInterfaceID.NotFound", "The networkInterface ID '%s' does not exist", id)
	}
	return refuse("InvalidID", "The ID '%s' is not valid", id)
}

// retag edits the tags of all the request's resources, or of none.
func (s *Server) retag(r request, edit func(map[string]string)) (any, *apiError) {
	ids := r.list("ResourceId")
	if len(ids) == 0 || len(ids) > maxResources {
		return nil, refuse("InvalidParameterValue", "A request takes 1 to %d resource IDs", maxResources)
	}
	edited := map[*sim.Resource]map[string]string{}
	for _, id := range ids {
		resource := r.state.Get(id)
		if resource == nil {
			return nil, notFound(id)
		}
		if s.denied[id] {
			return nil, unauthorized(r.Get("Action"), id)
		}
		tags := map[string]string{}
		maps.Copy(tags, resource.Tags)
		edit(tags)
		if userTags(tags) > max(maxTags, userTags(resource.Tags)) {
			return nil, tooManyTags()
		}
		edited[resource] = tags
	}
	for resource, tags := range edited {
		resource.SetTags(tags)
	}
	return done{true}, nil
}

func (s *Server) createTags(r request) (any, *apiError) {
	set, refusal := readTags(r, "Tag")
	if refusal != nil {
		return nil, refusal
	}
	if len(set) == 0 {
		return nil, refuse("MissingParameter", "The request must contain the parameter tagSet")
	}
	return s.retag(r, func(tags map[string]string) { maps.Copy(tags, set) })
}

func (s *Server) deleteTags(r request) (any, *apiError) {
	named := r.members("Tag", "Key")
	for _, at := range named {
		if refusal := checkKey(r.Get(at + "Key")); refusal != nil {
			return nil, refusal
		}
	}
	return s.retag(r, func(tags map[string]string) {
		// Like EC2, a request that names no tag deletes them all.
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
