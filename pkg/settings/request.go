package settings

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Request is what a pool and the policy ask for on one cloud.
type Request struct {
	// Values holds each valid setting that wins. ByPolicy names those of them that are the policy's.
	Values   map[string]string
	ByPolicy map[string]bool
	// FollowClass says that running VMs follow the class's own fields too.
	FollowClass bool
	Mistakes    []Mistake
	Policy      *tags.Policy
}

// Mistake is an entry that is left out.
type Mistake struct {
	// Key is the label or annotation or, with InPolicy, the path in the policy.
	Key               string
	InLabel, InPolicy bool
	// Overruled says that the entry is valid, and that the policy has another value.
	Overruled bool
	// Why ends with the remedy.
	Why string
}

// Entry names the entry for a message.
func (m Mistake) Entry() string {
	switch {
	case m.InPolicy:
		return "the policy's " + tags.Quote(m.Key)
	case m.InLabel:
		return "label " + tags.Quote(m.Key)
	}
	return "annotation " + tags.Quote(m.Key)
}

func (m Mistake) String() string {
	return m.Entry() + ": " + m.Why
}

// Read collects the settings of a nodeTemplate and of the policy, which may be nil. provider is the MachineClass's.
func Read(provider string, labels, annotations map[string]string, policy *tags.Policy) Request {
	cloud := strings.ToLower(provider)
	r := Request{Values: map[string]string{}, ByPolicy: map[string]bool{}, Policy: policy}
	if policy != nil {
		r.readPolicy(cloud, policy.Spec.Settings)
	}
	for _, key := range keysAboutSettings(labels) {
		r.Mistakes = append(r.Mistakes, Mistake{Key: key, InLabel: true, Why: "settings are annotations; use the annotation " + tags.Quote(likelyKey(cloud, key))})
	}
	for _, key := range keysAboutSettings(annotations) {
		if why := r.readAnnotation(cloud, key, annotations[key]); why != "" {
			r.Mistakes = append(r.Mistakes, Mistake{Key: key, Why: why})
		}
	}
	return r
}

// CheckPolicy returns the mistakes in a policy's settings, for all clouds.
func CheckPolicy(byCloud map[string]map[string]string) (mistakes []Mistake) {
	for _, cloud := range Clouds {
		r := Request{Values: map[string]string{}, ByPolicy: map[string]bool{}}
		r.readPolicy(cloud, byCloud)
		mistakes = append(mistakes, slices.DeleteFunc(r.Mistakes, func(m Mistake) bool { return slices.Contains(mistakes, m) })...)
	}
	return mistakes
}

// Asks reports whether the pool has anything to do with settings. If not, it costs nothing and has no condition.
func (r Request) Asks() bool {
	return r.FollowClass || len(r.Values)+len(r.Mistakes) > 0
}

func keysAboutSettings(entries map[string]string) (keys []string) {
	for key := range entries {
		if tags.IsAboutSettings(key) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (r *Request) readPolicy(cloud string, byCloud map[string]map[string]string) {
	for _, other := range slices.Sorted(maps.Keys(byCloud)) {
		if !slices.Contains(Clouds, other) {
			r.Mistakes = append(r.Mistakes, Mistake{Key: "settings." + other, InPolicy: true, Why: "unknown cloud; the clouds are " + strings.Join(Clouds, ", ")})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byCloud[cloud])) {
		if value, why := parse(cloud, name, byCloud[cloud][name]); why == "" {
			r.Values[name], r.ByPolicy[name] = value, true
		} else {
			r.Mistakes = append(r.Mistakes, Mistake{Key: "settings." + cloud + "." + name, InPolicy: true, Why: why})
		}
	}
}

func (r *Request) readAnnotation(cloud, key, text string) (why string) {
	if key == tags.FollowClassAnnotation {
		value, why := oneOf(key, "true", "false").read(text)
		r.FollowClass = value == "true"
		return why
	}
	name, ok := strings.CutPrefix(key, tags.SettingPrefix)
	if !ok {
		return "it looks misspelt; use " + tags.Quote(likelyKey(cloud, key))
	}
	value, why := parse(cloud, name, text)
	switch {
	case why != "":
		return why
	case !r.ByPolicy[name]:
		r.Values[name] = value
	case r.Values[name] != value:
		r.Mistakes = append(r.Mistakes, Mistake{Key: key, Overruled: true, Why: "the policy sets it to " + tags.Quote(r.Values[name]) + "; remove the entry"})
	}
	return ""
}

func parse(cloud, name, text string) (value, why string) {
	if setting, ok := find(cloud, name); ok {
		return setting.read(text)
	}
	known := "the settings on " + cloud + " are " + strings.Join(names(cloud), ", ")
	if len(catalog[cloud]) == 0 {
		known = "there are none on " + tags.Quote(cloud)
	}
	for _, other := range Clouds {
		if _, ok := find(other, name); ok {
			return "", "it is a setting of " + other + "; " + known
		}
	}
	if likely := tags.Closest(name, names(cloud)); likely != "" {
		return "", "unknown setting; did you mean " + tags.Quote(likely) + "?"
	}
	return "", "unknown setting; " + known
}

func (s Setting) read(text string) (value, why string) {
	if value, ok := s.parse(strings.TrimSpace(text)); ok {
		return value, ""
	}
	return "", "it is " + tags.Quote(text) + " and must be " + s.Values
}

// likelyKey returns the annotation that a key which is about settings stands for.
func likelyKey(cloud, key string) string {
	name := key[strings.LastIndexByte(key, '/')+1:]
	if tags.Closest(name, []string{"follow-class"}) != "" {
		return tags.FollowClassAnnotation
	}
	if likely := tags.Closest(name, names(cloud)); likely != "" {
		name = likely
	}
	return tags.SettingPrefix + name
}

// Digest stands for all that a machine's settings depend on. A reader who has only a Node can still compare its first
// part. classDigest comes from ClassDigest.
func Digest(provider string, labels, annotations map[string]string, classDigest string, policy *tags.Policy) tags.Digest {
	digest := tags.Digest{Pool: PoolDigest(labels, annotations), Class: classDigest}
	if r := Read(provider, nil, nil, policy); r.Asks() || policy.Err() != nil {
		// fmt prints a map in key order.
		digest.Policy = short(fmt.Sprintf("%q %d %s", r.Values, len(r.Mistakes), policy.ErrDigest()))
	}
	return digest
}

// PoolDigest returns the nodeTemplate's part of a Digest.
func PoolDigest(labels, annotations map[string]string) string {
	var text strings.Builder
	for _, entries := range []map[string]string{labels, annotations} {
		for _, key := range keysAboutSettings(entries) {
			fmt.Fprintf(&text, "%q%q", key, entries[key])
		}
		text.WriteByte('\n')
	}
	return short(text.String())
}

// ClassDigest returns the class's part of a Digest. It leaves out the class's tags, which Gardener rewrites with each edit of a label.
func ClassDigest(providerSpec []byte) string {
	var members map[string]any
	// The provider reports a spec that is not JSON.
	_ = json.Unmarshal(providerSpec, &members)
	dropTags(members)
	text, _ := json.Marshal(members)
	return short(string(text))
}

func dropTags(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			dropTags(item)
		}
	case map[string]any:
		maps.DeleteFunc(value, func(name string, member any) bool {
			dropTags(member)
			return strings.EqualFold(name, "tags") || strings.EqualFold(name, "labels")
		})
	}
}

func short(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:4])
}
