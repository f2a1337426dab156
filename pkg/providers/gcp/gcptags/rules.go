// Package gcptags holds Compute Engine's rules for labels and network tags. It needs no SDK.
package gcptags

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// MCM finds a cluster's VMs by network tags that contain these.
const (
	ClusterTagPart = "kubernetes-io-cluster-"
	RoleTagPart    = "kubernetes-io-role-"
)

// ClusterLabel is the label in which Gardener names the cluster.
const ClusterLabel = "k8s-cluster-name"

// findsVM reports Gardener's labels for the Shoot and the cluster.
func findsVM(key string) bool {
	return key == "name" || key == ClusterLabel
}

// csiKeys are the labels with which the CSI driver tracks a disk's cluster and whether it was ever attached. Its other
// marks are in the disk's description.
var csiKeys = []string{"cluster-id-gke-io", "volume-publish-status-gke-io"}

// Rules are Compute Engine's rules. ASCII, which is all that a worker label can hold, is mapped as Gardener maps
// it, so that a key has one spelling whether it comes from the pool or from the class.
var Rules = &tags.Rules{
	Provider:        "GCP",
	MaxTags:         64,
	MaxKey:          63,
	MaxValue:        63,
	NoNICTags:       true,
	MapKey:          mapKey,
	MapValue:        mapValue,
	CheckCharacters: checkLabel,
	ReservedKey: func(key string) bool {
		return findsVM(key) || key == tags.VolumeUIDKey || slices.Contains(csiKeys, key) || strings.HasPrefix(key, "goog-")
	},
	FindsVM:     findsVM,
	EchoKey:     mapKey,
	DecodeClass: decodeClass,
	ClassFields: []string{"labels", "tags"},
	Network: &tags.Rules{
		Provider:        "GCP",
		MaxTags:         64,
		MaxKey:          63,
		CheckCharacters: checkNetworkTag,
		ReservedKey: func(name string) bool {
			return strings.Contains(name, ClusterTagPart) || strings.Contains(name, RoleTagPart)
		},
	},
}

var (
	labelKey   = regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`)
	labelValue = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`)
	networkTag = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`)
)

// mapKey also drops what stands before the first letter.
func mapKey(key string) string {
	return strings.TrimLeftFunc(mapValue(key), func(r rune) bool { return !isLetter(r) })
}

// mapValue lower-cases a text, and turns each character that a label cannot hold into an underscore. An accent is
// allowed only as part of its letter, so the two are joined first, and again where only the lower case has a joint form.
func mapValue(value string) string {
	return strings.Map(func(r rune) rune {
		if isLetter(r) || unicode.IsNumber(r) || r == '-' {
			return r
		}
		return '_'
	}, norm.NFC.String(strings.ToLower(norm.NFC.String(value))))
}

// isLetter reports a lower-case letter, or one of a script that has no case.
func isLetter(r rune) bool {
	return unicode.In(r, unicode.Ll, unicode.Lo)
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

func decodeClass(providerSpec []byte) (tags.Class, error) {
	var spec struct {
		Labels map[string]string `json:"labels"`
		Tags   []string          `json:"tags"`
		Disks  []struct {
			Type   string            `json:"type"`
			Labels map[string]string `json:"labels"`
		} `json:"disks"`
	}
	err := json.Unmarshal(providerSpec, &spec)
	class := tags.Class{Tags: spec.Labels, Network: spec.Tags}
	for _, disk := range spec.Disks {
		// A local SSD carries no labels.
		if disk.Type != "SCRATCH" {
			class.Disks = append(class.Disks, disk.Labels)
		}
	}
	return class, err
}
