package gcp

import (
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// instance returns the body of the request that creates a VM.
func (s *spec) instance(project, name, userData string, launch tags.Launch) *computepb.Instance {
	vm := &computepb.Instance{
		Name:               &name,
		MachineType:        new("zones/" + s.Zone + "/machineTypes/" + s.MachineType),
		MinCpuPlatform:     optional(s.MinCPUPlatform),
		Description:        optional(s.Description),
		CanIpForward:       optional(isTrue(s.CanIPForward)),
		DeletionProtection: optional(s.DeletionProtection),
		Labels:             launch.Tags(tags.Instance, nil),
		Tags:               &computepb.Tags{Items: launch.NetworkTags()},
		Metadata:           s.metadata(userData),
		Scheduling: &computepb.Scheduling{
			// Always sent: the class's default is false and Compute Engine's is true.
			AutomaticRestart:  new(isTrue(s.Scheduling.AutomaticRestart)),
			OnHostMaintenance: &s.Scheduling.OnHostMaintenance,
			Preemptible:       optional(isTrue(s.Scheduling.Preemptible)),
		},
	}
	for _, disk := range s.Disks {
		vm.Disks = append(vm.Disks, disk.attached(s.Zone, launch))
	}
	for _, nic := range s.NetworkInterfaces {
		vm.NetworkInterfaces = append(vm.NetworkInterfaces, nic.networkInterface(project, s.Region))
	}
	for _, account := range s.ServiceAccounts {
		vm.ServiceAccounts = append(vm.ServiceAccounts, &computepb.ServiceAccount{Email: optional(account.Email), Scopes: account.Scopes})
	}
	if s.GPU != nil {
		vm.GuestAccelerators = []*computepb.AcceleratorConfig{{
			AcceleratorType:  new("projects/" + project + "/zones/" + s.Zone + "/acceleratorTypes/" + s.GPU.AcceleratorType),
			AcceleratorCount: &s.GPU.Count,
		}}
	}
	if s.Shielded != nil {
		vm.ShieldedInstanceConfig = s.Shielded.config()
	}
	if features := s.AdvancedMachineFeatures; features != nil {
		vm.AdvancedMachineFeatures = &computepb.AdvancedMachineFeatures{EnableNestedVirtualization: optional(isTrue(features.EnableNestedVirtualization))}
	}
	return vm
}

func (s *spec) metadata(userData string) *computepb.Metadata {
	key := "startup-script"
	if strings.HasPrefix(userData, "#cloud-config") {
		key = userDataKey
	}
	// The SDK refuses text that is not UTF-8. This replaces each invalid byte with U+FFFD, as the upstream provider does.
	items := []*computepb.Items{{Key: &key, Value: new(string([]rune(userData)))}}
	for _, item := range s.Metadata {
		items = append(items, &computepb.Items{Key: optional(item.Key), Value: item.Value})
	}
	return &computepb.Metadata{Items: items}
}

func (d diskSpec) attached(zone string, launch tags.Launch) *computepb.AttachedDisk {
	disk := &computepb.AttachedDisk{AutoDelete: optional(d.AutoDelete == nil || *d.AutoDelete)}
	if e := d.Encryption; e != nil {
		disk.DiskEncryptionKey = &computepb.CustomerEncryptionKey{
			KmsKeyName:           new(strings.TrimSpace(e.KMSKeyName)),
			KmsKeyServiceAccount: optional(strings.TrimSpace(e.KMSKeyServiceAccount)),
		}
	}
	diskTypes := "zones/" + zone + "/diskTypes/"
	if d.Type == scratch {
		disk.Type, disk.Interface = new(scratch), &d.Interface
		disk.InitializeParams = &computepb.AttachedDiskInitializeParams{DiskType: prefixed(diskTypes, "local-ssd")}
		return disk
	}
	disk.Type, disk.Boot = new("PERSISTENT"), optional(d.Boot)
	disk.InitializeParams = &computepb.AttachedDiskInitializeParams{
		DiskType:              prefixed(diskTypes, d.Type),
		DiskSizeGb:            optional(d.SizeGB),
		SourceImage:           optional(d.Image),
		Labels:                launch.Tags(tags.Disk, d.Labels),
		ProvisionedIops:       optional(d.ProvisionedIOPS),
		ProvisionedThroughput: optional(d.ProvisionedThroughput),
		StoragePool:           optional(d.StoragePool),
	}
	return disk
}

func (n nicSpec) networkInterface(project, region string) *computepb.NetworkInterface {
	nic := &computepb.NetworkInterface{
		Network:    prefixed("projects/"+project+"/global/networks/", n.Network),
		Subnetwork: prefixed("regions/"+region+"/subnetworks/", n.Subnetwork),
	}
	if !isTrue(n.DisableExternalIP) {
		nic.AccessConfigs = []*computepb.AccessConfig{{}}
	}
	if n.UseAliasIPs || n.StackType == dualStack {
		nic.StackType, nic.Ipv6AccessType = optional(n.StackType), optional(n.IPv6AccessType)
		nic.AliasIpRanges = []*computepb.AliasIpRange{{IpCidrRange: optional(n.IPCIDRRange), SubnetworkRangeName: optional(n.SubnetworkRangeName)}}
	}
	return nic
}

func (s *shieldedSpec) config() *computepb.ShieldedInstanceConfig {
	config := &computepb.ShieldedInstanceConfig{EnableIntegrityMonitoring: s.IntegrityMonitoring, EnableSecureBoot: s.SecureBoot, EnableVtpm: s.VTPM}
	// Integrity monitoring is on by default and depends on the vTPM.
	if s.IntegrityMonitoring == nil && s.VTPM != nil && !*s.VTPM {
		config.EnableIntegrityMonitoring = new(false)
	}
	return config
}

// optional leaves a zero value out of the request, since the SDK sends whatever is not nil.
func optional[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func prefixed(prefix, name string) *string {
	if name == "" {
		return nil
	}
	return new(prefix + name)
}
