package tags

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// PolicySpec is the policy as it is written. The jsonschema tags are the descriptions that editors show.
type PolicySpec struct {
	Enforced  KindTags                     `json:"enforced,omitzero" yaml:"enforced,omitempty" jsonschema:"Tags that win over every pool and class entry. A pool's pause does not hold them back."`
	Defaults  KindTags                     `json:"defaults,omitzero" yaml:"defaults,omitempty" jsonschema:"Tags that every pool and class entry can override."`
	Required  map[string]string            `json:"required,omitempty" yaml:"required,omitempty" jsonschema:"Keys that must reach the VM and each disk, with a regular expression that the whole value must match. An empty expression allows any value that is not empty."`
	Ignored   []string                     `json:"ignored,omitempty" yaml:"ignored,omitempty" jsonschema:"Someone else's keys, which are never written and never removed. * matches any text."`
	ClaimKeys []string                     `json:"claimKeys,omitempty" yaml:"claimKeys,omitempty" jsonschema:"Keys that a PersistentVolumeClaim may ask for. * matches any text."`
	Variables Variables                    `json:"variables,omitempty" yaml:"variables,omitempty" jsonschema:"Names that the policy's values can use as ${name}, besides pool and namespace."`
	Settings  map[string]map[string]string `json:"settings,omitempty" yaml:"settings,omitempty" jsonschema:"Settings by cloud (aws, azure, gcp). They win over every pool's, and a pool's pause does not hold them back."`
	Paused    bool                         `json:"paused,omitempty" yaml:"paused,omitempty" jsonschema:"Compare and report, and write nothing to existing resources."`
}

// Variables are a policy's own variables. Their values can come from other people, such as a project's members.
type Variables map[string]string

// MarshalYAML puts a value of several lines in quotes. The library would write a block, and cannot read one back that
// starts with a tab.
func (v Variables) MarshalYAML() (any, error) {
	written := map[string]any{}
	for name, value := range v {
		written[name] = value
		if strings.Contains(value, "\n") {
			written[name] = &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: value}
		}
	}
	return written, nil
}

// KindTags is one section of a policy. A narrower kind wins over vm.
type KindTags struct {
	VM       map[string]string `json:"vm,omitempty" yaml:"vm,omitempty" jsonschema:"Tags for the VM and its own disks and NICs."`
	Instance map[string]string `json:"instance,omitempty" yaml:"instance,omitempty" jsonschema:"Tags for the VM alone."`
	Disk     map[string]string `json:"disk,omitempty" yaml:"disk,omitempty" jsonschema:"Tags for the VM's own disks."`
	NIC      map[string]string `json:"nic,omitempty" yaml:"nic,omitempty" jsonschema:"Tags for the VM's own NICs. GCP has none and skips them."`
	Volume   map[string]string `json:"volume,omitempty" yaml:"volume,omitempty" jsonschema:"Tags for persistent volumes. Their values can use ${claim} and ${claimNamespace}, but not ${pool}."`
}

// Of returns the field for a kind, or nil for Network.
func (k *KindTags) Of(kind Kind) *map[string]string {
	return map[Kind]*map[string]string{VM: &k.VM, Instance: &k.Instance, Disk: &k.Disk, NIC: &k.NIC, Volume: &k.Volume}[kind]
}

// Marshal returns the policy as YAML.
func (s PolicySpec) Marshal() string {
	// Maps and lists of strings always encode.
	text, _ := yaml.Marshal(s)
	return string(text)
}

// Policy is a policy that has been read. A nil *Policy stands for a missing Secret, and its methods can be called.
type Policy struct {
	// Text is what was read. If it is unreadable, Spec is empty.
	Text string
	Spec PolicySpec

	err      error
	required map[string]*regexp.Regexp
	digest   string
}

// NewPolicy returns a readable policy. required holds the compiled expressions of spec.Required, which prefer the
// longest match. Package policyfile makes all three from a file.
func NewPolicy(text string, spec PolicySpec, required map[string]*regexp.Regexp) *Policy {
	return (&Policy{Text: text, Spec: spec, required: required}).withDigest()
}

// UnreadablePolicy returns the policy for a text that cannot be read.
func UnreadablePolicy(text string, err error) *Policy {
	return (&Policy{Text: text, err: err}).withDigest()
}

func (p *Policy) withDigest() *Policy {
	forMachines := p.Spec
	forMachines.Enforced.Volume, forMachines.Defaults.Volume, forMachines.ClaimKeys, forMachines.Paused = nil, nil, nil, false
	forMachines.Settings = nil
	canonical, _ := json.Marshal(forMachines)
	p.digest = fmt.Sprintf("%x", sha256.Sum256(append(canonical, p.ErrDigest()...)))
	return p
}

// Err says why the policy is unreadable, or is nil.
func (p *Policy) Err() error {
	if p == nil {
		return nil
	}
	return p.err
}

// ErrDigest stands for Err in a digest. An unreadable policy goes in by its text, because the error's words can differ
// between two versions of the driver. Stored digests depend on the result for a readable one.
func (p *Policy) ErrDigest() string {
	if p.Err() == nil {
		return "<nil>"
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(p.Text)))
}

// InForce reports whether there is a readable policy. Without one, the tags that a policy has set stay as they are.
func (p *Policy) InForce() bool {
	return p != nil && p.err == nil
}

// Paused reports whether the operator has paused all writes to existing resources.
func (p *Policy) Paused() bool {
	return p != nil && p.Spec.Paused
}

// TagsVolumes reports whether the policy turns the tagging of persistent volumes on.
func (p *Policy) TagsVolumes() bool {
	return p != nil && len(p.Spec.Enforced.Volume)+len(p.Spec.Defaults.Volume)+len(p.Spec.ClaimKeys) > 0
}

// SameForMachines reports whether two policies differ only in comments, layout or what they say about volumes.
func (p *Policy) SameForMachines(other *Policy) bool {
	if p == nil || other == nil {
		return p == other
	}
	return p.digest == other.digest && p.Paused() == other.Paused() && maps.EqualFunc(p.Spec.Settings, other.Spec.Settings, maps.Equal)
}
