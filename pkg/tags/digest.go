package tags

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Digest is a hash of the requested tags. Every condition message ends in one, so that a reader can tell whether the
// condition is about an earlier edit. Each source has its own part, because a reader may not have access to all of
// them: a Node shows only the pool's entries, and the policy is in a Secret.
type Digest struct {
	Pool, Class string
	// Policy is empty if the policy's Secret is missing.
	Policy string
}

var digestPattern = regexp.MustCompile(`\(tags ([0-9a-f]{8})-([0-9a-f]{8})(?:-([0-9a-f]{8}))?\)$`)

// String returns the digest as it appears at the end of a condition's message.
func (d Digest) String() string {
	if d.Policy == "" {
		return "(tags " + d.Pool + "-" + d.Class + ")"
	}
	return "(tags " + d.Pool + "-" + d.Class + "-" + d.Policy + ")"
}

// DigestIn returns the digest at the end of a message, or the zero Digest.
func DigestIn(message string) Digest {
	match := digestPattern.FindStringSubmatch(message)
	if match == nil {
		return Digest{}
	}
	return Digest{Pool: match[1], Class: match[2], Policy: match[3]}
}

// NewDigest returns the Digest for a pool's request, the ClassDigest of its class, and the policy. Pausing the pool or
// the policy does not change it.
func NewDigest(request Request, classDigest string, policy *Policy) Digest {
	digest := Digest{Pool: request.Digest(), Class: classDigest}
	if policy != nil {
		sum := sha256.Sum256([]byte(policy.digest + request.Pool))
		digest.Policy = fmt.Sprintf("%x", sum[:4])
	}
	return digest
}

// Digest returns the pool's part of a Digest.
func (r Request) Digest() string {
	hash := sha256.New()
	for _, e := range r.Entries {
		_, _ = fmt.Fprintf(hash, "%d %q %q %q\n", e.Source, e.Origin, e.Value, e.Why.digestInput())
		// A map's keys do not show their kind, as the names of labels and annotations do.
		if e.Source == FromMap {
			hash.Write([]byte(e.Kind))
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:4])
}

// digestInput is empty for an entry without a mistake. It leaves out the finding's words, which two versions of the
// driver need not share.
func (f *Finding) digestInput() string {
	if f == nil {
		return ""
	}
	return fmt.Sprintf("%s %d %s", f.Code, f.Count, f.Text)
}

// ClassDigest returns the class's part of a Digest. It hashes every member of the providerSpec that is called tags or
// labels, at any depth, so that it works without knowing the cloud.
func ClassDigest(providerSpec []byte) string {
	var spec any
	// A spec that is not JSON counts as having no tags. The provider reports the error.
	_ = json.Unmarshal(providerSpec, &spec)
	text, _ := json.Marshal(tagMembers(spec))
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%x", sum[:4])
}

func tagMembers(value any) []any {
	var found []any
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			found = append(found, tagMembers(item)...)
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			if strings.EqualFold(name, "tags") || strings.EqualFold(name, "labels") {
				found = append(found, value[name])
			} else {
				found = append(found, tagMembers(value[name])...)
			}
		}
	}
	return found
}
