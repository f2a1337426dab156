// Package azuretags holds Azure's tag rules. It needs no SDK.
package azuretags

import (
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// MCM finds a cluster's resources by tag keys that start with these.
const (
	ClusterKeyPrefix = "kubernetes.io-cluster-"
	RoleKeyPrefix    = "kubernetes.io-role-"
)

// Rules are Azure's tag rules.
var Rules = &tags.Rules{
	Provider:        "Azure",
	MaxTags:         50,
	MaxKey:          512,
	MaxValue:        256,
	FoldCase:        true,
	DisksInherit:    true,
	MapKey:          mapKey,
	CheckCharacters: checkCharacters,
	ReservedKey:     reserved,
	FindsVM:         findsVM,
	EchoKey:         func(key string) string { return strings.ToLower(mapKey(key)) },
}

// These are in lower case, as keys are compared.
var (
	reservedKeys     = []string{"cm-resource-parent", "excludemdeautoprovisioning", "legacyvmnva", "writeacceleratorenabled", tags.VolumeUIDKey}
	reservedPrefixes = []string{
		"kubernetes.io-created-for-", "k8s-azure-",
		"k8s.io_cluster-autoscaler_", "machineset.azure.extensions.gardener.cloud", "aks-managed-", "hidden-",
	}
)

func findsVM(key string) bool {
	key = strings.ToLower(key)
	return key == "name" || strings.HasPrefix(key, ClusterKeyPrefix) || strings.HasPrefix(key, RoleKeyPrefix)
}

func reserved(key string) bool {
	key = strings.ToLower(key)
	return findsVM(key) || slices.Contains(reservedKeys, key) ||
		slices.ContainsFunc(reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

func forbidden(r rune) bool {
	return strings.ContainsRune(`<>%&\?/`, r) || unicode.IsControl(r)
}

func mapKey(key string) string {
	return strings.Map(func(r rune) rune {
		if forbidden(r) {
			return '_'
		}
		return r
	}, key)
}

func checkCharacters(key, value string) error {
	if strings.ContainsFunc(key, forbidden) {
		return errors.New(`the key holds a control character or one of <>%&\?/`)
	}
	// Microsoft's limits do not list this. Resource Manager refuses it in any case, and takes it with spaces around.
	if strings.EqualFold(value, "null") {
		return errors.New(`the value null is reserved on Azure; choose another, or write "" for an empty value`)
	}
	return nil
}
