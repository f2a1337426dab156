package gcp

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/mcm-driver/mcm-driver/pkg/providers/fields"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// The paths of the fields that change in place. Ledgers store them.
const (
	iopsPath        = "disks[].provisionedIops"
	throughputPath  = "disks[].provisionedThroughput"
	metadataPath    = "metadata[]"
	restartPath     = "scheduling.automaticRestart"
	maintenancePath = "scheduling.onHostMaintenance"
)

// The requests that change them, as in settings.Call.
const updateDiskAPI, setMetadataAPI, setSchedulingAPI = "disks.update", "instances.setMetadata", "instances.setScheduling"

// byDefault stands in a list for an entry that the class leaves to Google.
const byDefault = "default"

type row = fields.Row[spec, machineState]

var settingsTable = &fields.Table[spec, machineState]{Overlay: overlay, Rows: []row{
	iops.row(),
	throughput.row(),
	{Path: metadataPath, Way: settings.InPlace, Shared: true, Hidden: true, Want: (*spec).wantedMetadata, Have: (*machineState).metadataItem,
		Note: "Startup, shutdown and sysprep scripts, user data and SSH keys are neither compared nor changed"},
	schedulingRow(restartPath, func(s *spec) string { return fields.Flag(s.Scheduling.AutomaticRestart) },
		func(s *computepb.Scheduling) string { return fields.Flag(cmp.Or(s.AutomaticRestart, new(true))) }),
	schedulingRow(maintenancePath, func(s *spec) string { return s.Scheduling.OnHostMaintenance }, (*computepb.Scheduling).GetOnHostMaintenance),

	fixed("zone", func(s *spec) string { return s.Zone }, func(m *machineState, _ string) string { return m.zone }),
	fixed("machineType", func(s *spec) string { return s.MachineType }, func(m *machineState, _ string) string { return path.Base(m.vm.GetMachineType()) }),
	fixed("minCpuPlatform", func(s *spec) string { return strings.ToLower(s.MinCPUPlatform) },
		func(m *machineState, _ string) string {
			return strings.ToLower(cmp.Or(m.vm.GetMinCpuPlatform(), "Automatic"))
		}),
	fixed("gpu", (*spec).gpus, (*machineState).gpus),
	fixedFlag("canIpForward", func(s *spec) *bool { return s.CanIPForward }, (*computepb.Instance).GetCanIpForward),
	fixedFlag("scheduling.preemptible", func(s *spec) *bool { return s.Scheduling.Preemptible },
		func(vm *computepb.Instance) bool { return vm.GetScheduling().GetPreemptible() }),
	fixedFlag("advancedMachineFeatures", (*spec).nestedVirtualization,
		func(vm *computepb.Instance) bool {
			return vm.GetAdvancedMachineFeatures().GetEnableNestedVirtualization()
		}),
	fixed("serviceAccounts[].scopes", func(s *spec) string {
		return scopes(s.ServiceAccounts, func(a accountSpec) []string { return a.Scopes })
	},
		func(m *machineState, _ string) string {
			return scopes(m.vm.ServiceAccounts, (*computepb.ServiceAccount).GetScopes)
		}),
	nicRow("network", func(n nicSpec) string { return n.Network }, (*computepb.NetworkInterface).GetNetwork),
	nicRow("subnetwork", func(n nicSpec) string { return n.Subnetwork }, (*computepb.NetworkInterface).GetSubnetwork),
	nicRow("disableExternalIP", func(n nicSpec) string { return fields.Flag(n.DisableExternalIP) },
		func(n *computepb.NetworkInterface) string { return strconv.FormatBool(len(n.AccessConfigs) == 0) }),
	{Path: "disks[].type", Way: settings.ByReplacement, Want: func(s *spec) map[string]string { return fields.One(s.diskTypes()) },
		Have: func(m *machineState, want settings.Want) settings.Have { return m.diskTypes(want.Value) }},
	fixed("disks[].interface", (*spec).localSSDs, (*machineState).localSSDs),
	diskRow("autoDelete", "", func(d diskSpec) string { return fields.Flag(d.AutoDelete) }, func(d *diskState, _ string) string { return strconv.FormatBool(d.autoDelete) }),
	diskRow("encryption.kmsKeyName", "", diskSpec.kmsKey, func(d *diskState, _ string) string { return d.kmsKey }),
	diskRow("sizeGb", "A larger disk will do", func(d diskSpec) string { return fields.Number(d.SizeGB) }, func(d *diskState, want string) string {
		least, _ := strconv.ParseInt(want, 10, 64)
		return fields.Number(min(d.sizeGB, least))
	}),
	{Path: "shieldedInstanceConfiguration", Way: settings.ByReplacement, Want: (*spec).shielding, Have: (*machineState).shielding,
		Note: "Not `vtpm: false` or `integrityMonitoring: false`, which upstream never sent"},

	{Path: "labels", Also: []string{"tags", "disks[].labels"}, Note: "They change as tags"},
	{Path: "disks[].image", Note: "Gardener changes them without rolling the pool", Also: []string{
		"disks[].storagePool", "serviceAccounts[].email", "networkInterfaces[].stackType", "networkInterfaces[].ipv6accessType",
		"networkInterfaces[].useAliasIPs", "networkInterfaces[].ipCidrRange", "networkInterfaces[].subnetworkRangeName",
	}},
	{Path: "apiVersion", Note: "No reason to replace a VM", Also: []string{
		"region", "description", "deletionProtection", "disks[].boot", "disks[].encryption.kmsKeyServiceAccount",
	}},
}}

// fixed is a row with one field that only a new VM can get. have is also given the wanted value.
func fixed(path string, want func(*spec) string, have func(*machineState, string) string) row {
	return row{Path: path, Way: settings.ByReplacement,
		Want: func(s *spec) map[string]string { return fields.One(want(s)) },
		Have: func(m *machineState, want settings.Want) settings.Have {
			return settings.Have{Value: have(m, want.Value)}
		},
	}
}

func fixedFlag(path string, want func(*spec) *bool, have func(*computepb.Instance) bool) row {
	return fixed(path, func(s *spec) string { return fields.Flag(want(s)) }, func(m *machineState, _ string) string { return strconv.FormatBool(have(m.vm)) })
}

func schedulingRow(path string, want func(*spec) string, have func(*computepb.Scheduling) string) row {
	return row{Path: path, Way: settings.InPlace, Note: "Google refuses some changes on E2, preemptible and GPU machines",
		Want: func(s *spec) map[string]string { return fields.One(want(s)) },
		Have: func(m *machineState, _ settings.Want) settings.Have {
			return settings.Have{Value: have(cmp.Or(m.vm.Scheduling, &computepb.Scheduling{})), Call: m.call(setSchedulingAPI)}
		},
	}
}

// nicRow compares one field of all interfaces as a list, and so their number too.
func nicRow(field string, want func(nicSpec) string, have func(*computepb.NetworkInterface) string) row {
	return fixed("networkInterfaces[]."+field, func(s *spec) string {
		if !slices.ContainsFunc(s.NetworkInterfaces, func(n nicSpec) bool { return want(n) != "" }) {
			return ""
		}
		return list(s.NetworkInterfaces, want, "")
	}, func(m *machineState, wanted string) string { return list(m.vm.NetworkInterfaces, have, wanted) })
}

// diskRow has one field for each persistent disk.
func diskRow(field, note string, want func(diskSpec) string, have func(d *diskState, want string) string) row {
	return row{Path: "disks[]." + field, Way: settings.ByReplacement, Note: note,
		Want: func(s *spec) map[string]string { return s.byDisk(want) },
		Have: func(m *machineState, want settings.Want) settings.Have {
			d := m.disk(want.Item)
			if d == nil {
				return settings.Have{}
			}
			return settings.Have{Value: have(d, want.Value), Err: d.err}
		},
	}
}

// list joins the values of some items, each without the link that Google puts before a name. Where the wanted list leaves
// the choice to Google, any value will do.
func list[Item any](items []Item, valueOf func(Item) string, wanted string) string {
	values, wants := make([]string, len(items)), strings.Split(wanted, ", ")
	for i, item := range items {
		if values[i] = path.Base(cmp.Or(valueOf(item), byDefault)); i < len(wants) && wants[i] == byDefault {
			values[i] = byDefault
		}
	}
	return strings.Join(values, ", ")
}

func scopes[Account any](accounts []Account, scopesOf func(Account) []string) string {
	var names []string
	for _, account := range accounts {
		for _, scope := range scopesOf(account) {
			names = append(names, path.Base(scope))
		}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}

func (s *spec) nestedVirtualization() *bool {
	if s.AdvancedMachineFeatures == nil {
		return nil
	}
	return s.AdvancedMachineFeatures.EnableNestedVirtualization
}

func (s *spec) gpus() string {
	if s.GPU == nil {
		return ""
	}
	return fmt.Sprint(s.GPU.Count, " ", s.GPU.AcceleratorType)
}

func (m *machineState) gpus(string) string {
	return list(m.vm.GuestAccelerators, func(gpu *computepb.AcceleratorConfig) string {
		return fmt.Sprint(gpu.GetAcceleratorCount(), " ", path.Base(gpu.GetAcceleratorType()))
	}, "")
}

func (s *spec) shielding() map[string]string {
	wanted, config := map[string]string{}, cmp.Or(s.Shielded, &shieldedSpec{})
	for item, value := range map[string]*bool{"secureBoot": config.SecureBoot, "vtpm": config.VTPM, "integrityMonitoring": config.IntegrityMonitoring} {
		if value != nil && (*value || item == "secureBoot") {
			wanted[item] = fields.Flag(value)
		}
	}
	return wanted
}

func (m *machineState) shielding(want settings.Want) settings.Have {
	config := m.vm.GetShieldedInstanceConfig()
	on := map[string]bool{"secureBoot": config.GetEnableSecureBoot(), "vtpm": config.GetEnableVtpm(), "integrityMonitoring": config.GetEnableIntegrityMonitoring()}
	return settings.Have{Value: strconv.FormatBool(on[want.Item])}
}

func (s *spec) localSSDs() string {
	ssds := slices.DeleteFunc(slices.Clone(s.Disks), func(d diskSpec) bool { return d.Type != scratch })
	return list(ssds, func(d diskSpec) string { return d.Interface }, "")
}

// localSSDs leaves out those beyond the wanted number, since some machine types bring their own.
func (m *machineState) localSSDs(want string) string {
	return list(m.ssds[:min(len(m.ssds), strings.Count(want, ",")+1)], func(bus string) string { return bus }, "")
}
