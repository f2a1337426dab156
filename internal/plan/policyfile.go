package plan

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/registration"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// maxPolicyFile leaves room for the Extensions of a landscape, and kubectl's copies of them.
const maxPolicyFile = manifest.MaxYAMLBytes

// manifestHead is how a manifest starts, and no policy does.
var manifestHead = regexp.MustCompile(`(?m)^(apiVersion|kind):`)

// PolicyFile is the operator's policy as a file gives it: alone, in its Secret, or in gardener-operator's Extension.
type PolicyFile struct {
	// origin names the file, and the object if there is one.
	origin string
	// read is what a sidecar would make of the text. It is unreadable if the text has overrides, or uses the variables
	// of the Gardener extension.
	read *tags.Policy
	// landscape is what Shoots get.
	landscape *shootpolicy.Landscape
	// registration is nil unless the file is an Extension.
	registration *registration.Registration

	// For a policy that stands alone, refusedByExtension says why the extension would not take it, and
	// refusedAsValue why gardener-operator would not take its text as it is.
	refusedByExtension, refusedAsValue error

	used bool
}

// ReadPolicyFile reads a policy, its Secret or the Extension. An error names the field and the line.
func ReadPolicyFile(file string, from io.Reader) (*PolicyFile, error) {
	text, err := io.ReadAll(io.LimitReader(from, maxPolicyFile+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if len(text) > maxPolicyFile {
		return nil, fmt.Errorf("%s: it is larger than %d MiB, and a policy has a limit of %d KiB", file, maxPolicyFile>>20, policyfile.MaxLandscapeBytes>>10)
	}
	// A policy has no apiVersion and kind, so it never reads as a manifest.
	switch objects, err := manifest.Read(file, bytes.NewReader(text)); {
	case errors.Is(err, manifest.ErrUnknownAnchor), err != nil && manifestHead.Match(text):
		return nil, err
	case len(objects) > 0:
		return policyAmong(file, objects, text)
	}
	policy, err := policyAlone(file, string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: the policy is unreadable: %w", file, err)
	}
	return policy, nil
}

// policyAlone takes a text that is good for the extension or for a Secret, since the file does not say which it is for.
func policyAlone(file, text string) (*PolicyFile, error) {
	p := &PolicyFile{origin: file, read: policyfile.Read(text), refusedAsValue: registration.CheckPolicyText(text, 1)}
	if p.landscape, p.refusedByExtension = shootpolicy.ParseLandscape(text); p.refusedByExtension == nil {
		return p, nil
	}
	spec, err := policyfile.ParseSpec(text, slices.Sorted(maps.Keys(shootpolicy.Shoot{}.Variables()))...)
	if err == nil {
		// Build refuses a bad setting whoever the policy is for, and need not say so twice.
		if p.landscape = shootpolicy.Unchecked(spec); errors.Is(p.refusedByExtension, shootpolicy.ErrBadSetting) {
			p.refusedByExtension = nil
		}
		return p, nil
	}
	// The two errors differ if the text sets a variable such as project, which only a Secret may, or has overrides.
	if strings.HasPrefix(fieldOf(p.refusedByExtension), "variables.") && fieldOf(err) != "" && fieldOf(err) != "overrides" {
		return nil, err
	}
	return nil, p.refusedByExtension
}

func fieldOf(err error) string {
	if mistake, ok := errors.AsType[*policyfile.Mistake](err); ok {
		return mistake.Field
	}
	return ""
}

func policyAmong(file string, objects []manifest.Object, text []byte) (*PolicyFile, error) {
	extensions := registration.Find(objects)
	secrets := slices.DeleteFunc(objects, func(o manifest.Object) bool { return !isPolicySecret(o) })
	if len(extensions)+len(secrets) != 1 {
		return nil, fmt.Errorf("%s: it must hold a policy, one Secret named %s, or the Extension (operator.gardener.cloud/v1alpha1) that registers %s; it has %d such Secrets and %d Extensions",
			file, tags.PolicySecret, shootpolicy.ExtensionType, len(secrets), len(extensions))
	}
	if len(secrets) == 1 {
		policy, err := policyIn(secrets[0])
		if err != nil {
			return nil, err
		}
		return policy, policy.unreadable()
	}
	r, err := registration.Read(extensions[0], text)
	if err != nil {
		return nil, err
	}
	return &PolicyFile{origin: fmt.Sprintf("%s: %s", file, extensions[0]), read: policyfile.Read(r.Policy), landscape: r.Landscape, registration: r}, nil
}

func isPolicySecret(object manifest.Object) bool {
	return object.Group() == "" && object.Kind == kindSecret && object.Name == tags.PolicySecret
}

func policyIn(secret manifest.Object) (*PolicyFile, error) {
	var body struct {
		Data       map[string]string `json:"data"`
		StringData map[string]string `json:"stringData"`
	}
	if err := secret.Decode(&body); err != nil {
		return nil, err
	}
	if len(secret.Repeated) > 0 {
		return nil, secret.Errorf("%s", repeated(secret.Repeated[0]))
	}
	text, isPlain := body.StringData[tags.PolicyKey]
	if !isPlain {
		decoded, err := base64.StdEncoding.DecodeString(body.Data[tags.PolicyKey])
		if err != nil {
			return nil, secret.Errorf("data[%q] is not base64; put plain text under stringData", tags.PolicyKey)
		}
		text = string(decoded)
	}
	read := policyfile.Read(text)
	return &PolicyFile{origin: fmt.Sprintf("%s: %s, key %s", secret.File, secret, tags.PolicyKey), read: read, landscape: shootpolicy.Unchecked(read.Spec)}, nil
}

func (p *PolicyFile) unreadable() error {
	if err := p.read.Err(); err != nil {
		return fmt.Errorf("%s: the policy is unreadable: %w", p.origin, err)
	}
	return nil
}

// Standalone returns the policy for Machines that belong to no Shoot. It fails if the policy needs a Shoot's facts.
func (p *PolicyFile) Standalone() (*tags.Policy, error) {
	if p.landscape.HasOverrides() {
		return nil, fmt.Errorf("%s: the policy has overrides, which only a Shoot can match", p.origin)
	}
	if err := p.unreadable(); err != nil {
		return nil, fmt.Errorf("%w; outside a Shoot, set the extension's variables under variables", err)
	}
	return p.read, nil
}

// Landscape returns the policy for Shoots.
func (p *PolicyFile) Landscape() *shootpolicy.Landscape {
	return p.landscape
}

// RefusedByExtension says why the Gardener extension would not take the policy, or is nil.
func (p *PolicyFile) RefusedByExtension() error {
	if p.refusedByExtension == nil {
		return nil
	}
	return fmt.Errorf("%s: the extension %s would refuse this policy: %w", p.origin, shootpolicy.ExtensionType, p.refusedByExtension)
}

// AllowNetworkTags returns the patterns of the flag if it has any, and else those that an Extension gives the sidecars.
// p may be nil.
func (p *PolicyFile) AllowNetworkTags(ofFlag []string) []string {
	if len(ofFlag) > 0 || p == nil || p.registration == nil {
		return ofFlag
	}
	return p.registration.AllowNetworkTags
}

// String names the file, and the object if there is one.
func (p *PolicyFile) String() string {
	return p.origin
}
