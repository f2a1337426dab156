package gcp

import (
	"regexp"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// scratch is the disk type of a local SSD.
	scratch     = "SCRATCH"
	dualStack   = "IPV4_IPV6"
	userDataKey = "user-data"
)

// placement holds the only fields needed to find a class's VMs, so that a mistake in another cannot block a deletion.
type placement struct {
	Zone string   `json:"zone"`
	Tags []string `json:"tags"`
}

func (p placement) checkZone() error {
	if !resourceName.MatchString(p.Zone) {
		return driver.Errorf(codes.Internal, "providerSpec.zone has the invalid value %s and must be the name of a zone", tags.Quote(p.Zone))
	}
	return nil
}

// spec is a MachineClass's providerSpec. A flag that is compared with running VMs is a pointer, since one that is not
// set is not managed.
type spec struct {
	placement
	APIVersion         string            `json:"apiVersion"`
	Region             string            `json:"region"`
	MachineType        string            `json:"machineType"`
	MinCPUPlatform     string            `json:"minCpuPlatform"`
	Description        string            `json:"description"`
	CanIPForward       *bool             `json:"canIpForward"`
	DeletionProtection bool              `json:"deletionProtection"`
	Labels             map[string]string `json:"labels"`
	Disks              []diskSpec        `json:"disks"`
	NetworkInterfaces  []nicSpec         `json:"networkInterfaces"`
	Shielded           *shieldedSpec     `json:"shieldedInstanceConfiguration"`

	Metadata []struct {
		Key   string  `json:"key"`
		Value *string `json:"value"`
	} `json:"metadata"`
	Scheduling struct {
		AutomaticRestart  *bool  `json:"automaticRestart"`
		OnHostMaintenance string `json:"onHostMaintenance"`
		Preemptible       *bool  `json:"preemptible"`
	} `json:"scheduling"`
	ServiceAccounts []accountSpec `json:"serviceAccounts"`
	GPU             *struct {
		AcceleratorType string `json:"acceleratorType"`
		Count           int32  `json:"count"`
	} `json:"gpu"`
	AdvancedMachineFeatures *struct {
		EnableNestedVirtualization *bool `json:"enableNestedVirtualization"`
	} `json:"advancedMachineFeatures"`
}

type accountSpec struct {
	Email  string   `json:"email"`
	Scopes []string `json:"scopes"`
}

type diskSpec struct {
	Type                  string            `json:"type"`
	Labels                map[string]string `json:"labels"`
	AutoDelete            *bool             `json:"autoDelete"`
	Boot                  bool              `json:"boot"`
	Interface             string            `json:"interface"`
	Image                 string            `json:"image"`
	SizeGB                int64             `json:"sizeGb"`
	ProvisionedIOPS       int64             `json:"provisionedIops"`
	ProvisionedThroughput int64             `json:"provisionedThroughput"`
	StoragePool           string            `json:"storagePool"`
	Encryption            *struct {
		KMSKeyName           string `json:"kmsKeyName"`
		KMSKeyServiceAccount string `json:"kmsKeyServiceAccount"`
	} `json:"encryption"`
}

type nicSpec struct {
	Network             string `json:"network"`
	Subnetwork          string `json:"subnetwork"`
	DisableExternalIP   *bool  `json:"disableExternalIP"`
	StackType           string `json:"stackType"`
	IPv6AccessType      string `json:"ipv6accessType"`
	UseAliasIPs         bool   `json:"useAliasIPs"`
	IPCIDRRange         string `json:"ipCidrRange"`
	SubnetworkRangeName string `json:"subnetworkRangeName"`
}

type shieldedSpec struct {
	IntegrityMonitoring *bool `json:"integrityMonitoring"`
	SecureBoot          *bool `json:"secureBoot"`
	VTPM                *bool `json:"vtpm"`
}

func isTrue(flag *bool) bool {
	return flag != nil && *flag
}

// resourceName is what a VM or a zone can be called. It is safe in a URL path and in a filter, and it excludes numbers,
// which the API would take for IDs.
var resourceName = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)
