package azuresim

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	tagsSuffix = "/providers/microsoft.resources/tags/default"
	tagsRight  = "Microsoft.Resources/tags/write"

	maxTags, maxKey, maxValue = 50, 512, 256
)

// brokenRule returns the code and words for the first of Azure's rules that a tag set breaks.
func brokenRule(tags map[string]string) (code, words string) {
	if len(tags) > maxTags {
		return "TooManyTags", fmt.Sprintf("Too many tags on the resource. The request has %d and the maximum is %d.", len(tags), maxTags)
	}
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		switch {
		case key == "" || strings.ContainsAny(key, `<>%&\?/`) || strings.ContainsFunc(key, unicode.IsControl):
			return "InvalidTagNameCharacters", "The tag names have reserved characters or control characters: '" + key + "'."
		case utf8.RuneCountInString(key) > maxKey:
			return "InvalidTagNameLength", "A tag name is too long."
		case utf8.RuneCountInString(tags[key]) > maxValue:
			return "InvalidTagValueLength", "The value of tag '" + key + "' is too long."
		case seen[strings.ToLower(key)]:
			return "DuplicateTagNames", "The tag name '" + key + "' is given in two spellings."
		}
		seen[strings.ToLower(key)] = true
	}
	return "", ""
}

// admitTags checks the tag set that a write would leave, or refuses the request.
func (c *exchange) admitTags(before, after map[string]string) bool {
	if code, words := brokenRule(after); code != "" {
		c.fail(http.StatusBadRequest, code, words)
		return false
	}
	changed := maps.Clone(after)
	maps.DeleteFunc(changed, func(key, value string) bool { old, ok := before[key]; return ok && old == value })
	key, refusal := c.state.Refused(changed)
	switch refusal {
	case sim.Invalid:
		c.fail(http.StatusBadRequest, "InvalidTagName", "The tag name '"+key+"' is reserved.")
	case sim.Policy:
		c.fail(http.StatusForbidden, "RequestDisallowedByPolicy", "The resource was disallowed by policy. Policy identifiers: 'Deny tag "+key+"'.")
	}
	return refusal == sim.Accepted
}

// spelling returns key as tags has it, or as it is.
func spelling(tags map[string]string, key string) string {
	for other := range tags {
		if strings.EqualFold(key, other) {
			return other
		}
	}
	return key
}

// updateTags is the Tags API. Its Delete takes the stricter reading, and removes a key only if the value matches.
func (s *Server) updateTags(c *exchange) {
	var request struct {
		Operation  string
		Properties struct{ Tags map[string]string }
	}
	o := s.target(c, strings.TrimSuffix(c.URL.Path, tagsSuffix))
	if o == nil || !c.decode(&request) {
		return
	}
	if !slices.Contains([]string{"Merge", "Delete", "Replace"}, request.Operation) || len(request.Properties.Tags) == 0 {
		c.fail(http.StatusBadRequest, "InvalidRequestContent", "The operation or its set is missing.")
		return
	}
	after := map[string]string{}
	if request.Operation != "Replace" {
		maps.Copy(after, o.Tags)
	}
	for key, value := range request.Properties.Tags {
		if key = spelling(o.Tags, key); request.Operation != "Delete" {
			after[key] = value
		} else if after[key] == value {
			delete(after, key)
		}
	}
	if !c.admitTags(o.Tags, after) {
		return
	}
	o.SetTags(after)
	if s.asyncTags {
		s.beginOperation(c, locationHeader)
		c.WriteHeader(http.StatusAccepted)
		return
	}
	// The reply for a disk still shows the old tags.
	c.reply(http.StatusOK, fields{"id": c.id(), "name": "default", "properties": fields{"tags": o.View(o.Kind == sim.Disk)}})
}

// patch replaces a resource's whole tag set.
func (s *Server) patch(c *exchange) {
	var request struct{ Tags map[string]string }
	var members map[string]json.RawMessage
	o := s.target(c, c.URL.Path)
	if o == nil || !c.decode(&request) || !c.decode(&members) {
		return
	}
	if len(members) != 1 || request.Tags == nil {
		c.fail(http.StatusBadRequest, "InvalidRequestContent", "The simulator patches nothing but tags.")
		return
	}
	if match := c.Request.Header.Get("If-Match"); o.Kind == sim.VM && match != "" && match != o.etag() {
		c.fail(http.StatusPreconditionFailed, "PreconditionFailed", "The ETag does not match.")
		return
	}
	if !c.admitTags(o.Tags, request.Tags) {
		return
	}
	if c.late == nil {
		o.SetTags(request.Tags)
	}
	switch o.Kind {
	case sim.NIC:
		c.reply(http.StatusOK, o.render(false, "Succeeded"))
	case sim.VM:
		s.beginOperation(c, asyncHeader)
		c.reply(http.StatusOK, o.render(false, "Updating"))
	case sim.Disk:
		s.beginOperation(c, asyncHeader)
		c.reply(http.StatusAccepted, o.render(false, "Updating"))
	}
}
