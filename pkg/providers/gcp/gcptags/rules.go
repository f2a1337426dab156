// Package gcptags holds Compute Engine's rules for labels and network tags. It needs no SDK.
package gcptags

import (
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// MCM finds a cluster's VMs by network tags that contain these.
const (
	ClusterTagPart = "kubernetes-io-cluster-"
	RoleTagPart    = "kubernetes-io-role-"
)

// Rules are Compute Engine's rules. Keys are mapped as Gardener maps worker labels, so that a key has one
// spelling whether it comes from the pool or from the class.
var Rules = &tags.Rules{
	Provider:        "GCP",
	MaxTags:         64,
	MaxKey:          63,
	MaxValue:        63,
	MapKey:          mapKey,
	MapValue:        mapValue,
	CheckCharacters: checkLabel,
	Identity: func(key string) bool {
		return key == "name" || key == "k8s-cluster-name" || strings.HasPrefix(key, "goog-")
	},
	EchoKey:   mapKey,
	ReadClass: readClass,
	Network: &tags.Rules{
		Provider:        "GCP",
		MaxTags:         64,
		MaxKey:          63,
		CheckCharacters: checkNetworkTag,
		Identity: func(name string) bool {
			return strings.Contains(name, ClusterTagPart) || strings.Contains(name, RoleTagPart)
		},
	},
}

var (
	labelKey   = regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`)
	labelValue = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`)
	networkTag = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`)
)

func mapKey(key string) string {
	return strings.TrimLeft(mapValue(key), "0123456789_-")
}

func mapValue(value string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, strings.ToLower(value))
}

func checkLabel(key, value string) error {
	if !labelKey.MatchString(key) || !labelValue.MatchString(value) {
		return errors.New("a label holds only lower-case letters, digits, _ and -, and its key starts with a letter")
	}
	return nil
}

func checkNetworkTag(name, _ string) error {
	if !networkTag.MatchString(name) {
		return errors.New("a network tag holds only lower-case letters, digits and inner hyphens, and starts with a letter; rename it")
	}
	return nil
}

func readClass(providerSpec []byte) (tags.Class, error) {
	var spec struct {
		Labels map[string]string `json:"labels"`
		Tags   []string          `json:"tags"`
	}
	err := json.Unmarshal(providerSpec, &spec)
	return tags.Class{Tags: spec.Labels, Network: spec.Tags}, err
}
