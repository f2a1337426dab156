package gcp

import (
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// instance returns the body of the request that creates a VM.
func (s *spec) instance(project, name, userData string, launch tags.Launch) *compute.Instance {
	vm := &compute.Instance{
		Name:               name,
		MachineType:        "zones/" + s.Zone + "/machineTypes/" + s.MachineType,
		MinCpuPlatform:     s.MinCPUPlatform,
		Description:        s.Description,
		CanIpForward:       s.CanIPForward,
		DeletionProtection: s.DeletionProtection,
		Labels:             launch.Tags(tags.Instance, nil),
		Tags:               &compute.Tags{Items: launch.NetworkTags()},
		Metadata:           s.metadata(userData),
		Scheduling: &compute.Scheduling{
			// Always sent: the class's default is false and Compute Engine's is true.
			AutomaticRestart:  &s.Scheduling.AutomaticRestart,
			OnHostMaintenance: s.Scheduling.OnHostMaintenance,
			Preemptible:       s.Scheduling.Preemptible,
		},
	}
	for _, disk := range s.Disks {
		vm.Disks = append(vm.Disks, disk.attached(s.Zone, launch))
	}
	for _, nic := range s.NetworkInterfaces {
		vm.NetworkInterfaces = append(vm.NetworkInterfaces, nic.networkInterface(project, s.Region))
	}
	for _, account := range s.ServiceAccounts {
		vm.ServiceAccounts = append(vm.ServiceAccounts, &compute.ServiceAccount{Email: account.Email, Scopes: account.Scopes})
	}
	if s.GPU != nil {
		vm.GuestAccelerators = []*compute.AcceleratorConfig{{
			AcceleratorType:  "projects/" + project + "/zones/" + s.Zone + "/acceleratorTypes/" + s.GPU.AcceleratorType,
			AcceleratorCount: int64(s.GPU.Count),
		}}
	}
	if s.Shielded != nil {
		vm.ShieldedInstanceConfig = s.Shielded.config()
	}
	if features := s.AdvancedMachineFeatures; features != nil {
		vm.AdvancedMachineFeatures = &compute.AdvancedMachineFeatures{EnableNestedVirtualization: features.EnableNestedVirtualization}
	}
	return vm
}

func (s *spec) metadata(userData string) *compute.Metadata {
	key := "startup-script"
	if strings.HasPrefix(userData, "#cloud-config") {
		key = userDataKey
	}
	items := []*compute.MetadataItems{{Key: key, Value: &userData}}
	for _, item := range s.Metadata {
		items = append(items, &compute.MetadataItems{Key: item.Key, Value: item.Value})
	}
	return &compute.Metadata{Items: items}
}

func (d diskSpec) attached(zone string, launch tags.Launch) *compute.AttachedDisk {
	disk := &compute.AttachedDisk{AutoDelete: d.AutoDelete == nil || *d.AutoDelete}
	if e := d.Encryption; e != nil {
		disk.DiskEncryptionKey = &compute.CustomerEncryptionKey{
			KmsKeyName:           strings.TrimSpace(e.KMSKeyName),
			KmsKeyServiceAccount: strings.TrimSpace(e.KMSKeyServiceAccount),
		}
	}
	diskTypes := "zones/" + zone + "/diskTypes/"
	if d.Type == scratch {
		disk.Type, disk.Interface = scratch, d.Interface
		disk.InitializeParams = &compute.AttachedDiskInitializeParams{DiskType: prefixed(diskTypes, "local-ssd")}
		return disk
	}
	disk.Type, disk.Boot = "PERSISTENT", d.Boot
	disk.InitializeParams = &compute.AttachedDiskInitializeParams{
		DiskType:              prefixed(diskTypes, d.Type),
		DiskSizeGb:            d.SizeGB,
		SourceImage:           d.Image,
		Labels:                launch.Tags(tags.Disk, d.Labels),
		ProvisionedIops:       d.ProvisionedIOPS,
		ProvisionedThroughput: d.ProvisionedThroughput,
		StoragePool:           d.StoragePool,
	}
	return disk
}

func (n nicSpec) networkInterface(project, region string) *compute.NetworkInterface {
	nic := &compute.NetworkInterface{
		Network:    prefixed("projects/"+project+"/global/networks/", n.Network),
		Subnetwork: prefixed("regions/"+region+"/subnetworks/", n.Subnetwork),
	}
	if !n.DisableExternalIP {
		nic.AccessConfigs = []*compute.AccessConfig{{}}
	}
	if n.UseAliasIPs || n.StackType == dualStack {
		nic.StackType, nic.Ipv6AccessType = n.StackType, n.IPv6AccessType
		nic.AliasIpRanges = []*compute.AliasIpRange{{IpCidrRange: n.IPCIDRRange, SubnetworkRangeName: n.SubnetworkRangeName}}
	}
	return nic
}

func (s *shieldedSpec) config() *compute.ShieldedInstanceConfig {
	monitoring := s.IntegrityMonitoring
	// Integrity monitoring is on by default and depends on the vTPM.
	if monitoring == nil && s.VTPM != nil && !*s.VTPM {
		monitoring = new(false)
	}
	config := &compute.ShieldedInstanceConfig{}
	// The SDK leaves out a false unless it is told the field's name.
	send := func(value *bool, field string) bool {
		if value != nil {
			config.ForceSendFields = append(config.ForceSendFields, field)
		}
		return value != nil && *value
	}
	config.EnableIntegrityMonitoring = send(monitoring, "EnableIntegrityMonitoring")
	config.EnableSecureBoot = send(s.SecureBoot, "EnableSecureBoot")
	config.EnableVtpm = send(s.VTPM, "EnableVtpm")
	return config
}

func prefixed(prefix, name string) string {
	if name == "" {
		return ""
	}
	return prefix + name
}
