// Package tags decides which tags a machine or a persistent volume should carry. It reads the requested tags, adds the
// operator's policy, maps them by one cloud's Rules and compares them with what a resource has. It does no I/O.
//
// A Plan is the tags that are wanted. A Ledger lists the values that this driver has asked the cloud for, which are the
// only ones that it may remove. A value in the ledger is called ours, and any other is foreign. A value that is no
// longer requested is called dropped.
//
// A pool is the machines that share a nodeTemplate. A pass is one round of reading resources, comparing them with the
// plan and writing the differences. A plan is in doubt when some of its input was refused or cannot be read. A key that
// seems to be dropped may then be missing by mistake, so its removal is held back.
package tags

import (
	"slices"
	"strings"
)

// These are the prefixes of the kinds vm and network, for use in constants. The methods of Kind return those of any
// kind.
const (
	VMPathPrefix        = "provider.gardener.cloud/tag/vm/"
	VMDomainPrefix      = "vm.tag.provider.gardener.cloud/"
	NetworkPathPrefix   = "provider.gardener.cloud/tag/network/"
	NetworkDomainPrefix = "network.tag.provider.gardener.cloud/"
)

const (
	// MapAnnotation holds tags of the kind vm as a JSON or YAML map.
	MapAnnotation = "provider.gardener.cloud/vm-tags"
	// SyncAnnotation stops writes to existing VMs while it is set to PausedValue.
	SyncAnnotation = "provider.gardener.cloud/tag-sync"
	// PausedValue is the only valid value of SyncAnnotation.
	PausedValue = "paused"
	// LedgerAnnotation holds the Ledger of a Machine or a PersistentVolume.
	LedgerAnnotation = "provider.gardener.cloud/owned-tags"
	// StatusAnnotation holds the outcome for a PersistentVolume. It starts with the reason.
	StatusAnnotation = "provider.gardener.cloud/tag-status"
	// PoolLabel is the nodeTemplate label whose value a policy can use as ${pool}.
	PoolLabel = "worker.gardener.cloud/pool"
	// InitialTaintsAnnotation and NodeLabelsAnnotation ask for no tag. They are named here so that their
	// misspellings are caught too.
	NodeLabelsAnnotation    = "provider.gardener.cloud/node-labels"
	InitialTaintsAnnotation = "provider.gardener.cloud/initial-taints"
)

// The operator's policy is this key of this Secret, in the Machines' namespace. It is a Secret because Gardener lets
// the sidecar watch Secrets but not ConfigMaps.
const (
	PolicySecret = "mcm-driver-policy"
	PolicyKey    = "policy.yaml"
)

// NoticeKey is an optional second key of that Secret. Its text is added to each machine's condition, and changes no tag.
const NoticeKey = "notice"

// Input limits, far above what any cloud accepts.
const (
	// MaxEntries bounds the entries of each source.
	MaxEntries = 256
	// MaxMapBytes bounds the size of each map annotation.
	MaxMapBytes = 64 << 10
	// MaxRequestedBytes bounds all tags of a pool and its class together, so that they fit a ledger.
	MaxRequestedBytes = 80 << 10
)

// prefix is the start of the labels and annotations that ask for one kind of tag.
type prefix struct {
	text string
	kind Kind
}

// prefixes and annotations list every label and annotation that the driver reads.
var prefixes, annotations = func() (prefixes []prefix, annotations []string) {
	for _, kind := range Kinds {
		prefixes = append(prefixes, prefix{kind.DomainPrefix(), kind}, prefix{kind.PathPrefix(), kind})
		annotations = append(annotations, kind.MapAnnotation())
	}
	return append(prefixes, prefix{NetworkDomainPrefix, Network}, prefix{NetworkPathPrefix, Network}),
		append(annotations, SyncAnnotation, InitialTaintsAnnotation, NodeLabelsAnnotation)
}()

const ourDomain = "provider.gardener.cloud"

// otherKeys are the keys in our domain that ask for nothing: the driver sets them, or a Node registers with them.
var otherKeys = []string{
	LedgerAnnotation, SettingsLedgerAnnotation, StatusAnnotation, ourDomain + "/synced-tags",
	ourDomain + "/capacity-type", ourDomain + "/zone-id",
	ourDomain + "/uninitialized", ourDomain + "/created-with-taints", ourDomain + "/initial-taints-applied",
}

// gardenersSubdomain is the API group of Gardener's local provider.
const gardenersSubdomain = "local." + ourDomain

// isUnknown reports whether a key that the driver does not read is in its domain all the same.
func isUnknown(key string) bool {
	host, _, _ := strings.Cut(key, "/")
	host = strings.ToLower(host)
	return (host == ourDomain || strings.HasSuffix(host, "."+ourDomain)) && host != gardenersSubdomain && !slices.Contains(otherKeys, key)
}

func isAboutNodes(annotation string) bool {
	return annotation == InitialTaintsAnnotation || annotation == NodeLabelsAnnotation
}

// Source says where an entry was asked for. When several sources set a key, the one with the lowest number wins.
type Source int

// The sources, strongest first. Their numbers are hashed into each Digest, so they must not change.
const (
	FromEnforced Source = iota - 1
	FromMap
	FromAnnotation
	FromLabel
	FromClass
	FromDefaults
)

func (s Source) String() string {
	return [...]string{"enforced", "vm-tags", "annotation", "label", "class", "defaults"}[s-FromEnforced]
}

// author returns the Author that the ledger records for entries from this source.
func (s Source) author() Author {
	switch s {
	case FromEnforced:
		return ByEnforced
	case FromClass:
		return ByClass
	case FromDefaults:
		return ByDefault
	}
	return ByPool
}

// rank orders sources by their authors. All of a pool's sources have the same rank, so that among them the narrower
// kind wins.
func (s Source) rank() Source {
	if s.author() == ByPool {
		return FromMap
	}
	return s
}
