// Package settings decides what a running VM should be like besides its tags: the performance of its disks, its metadata
// options and so on. It does no I/O.
//
//	Read     collects the settings that a pool and the policy ask for.
//	         A provider lays them over the class, which gives the effective Spec, as a list of fields.
//	Declare  enters those fields in the machine's ledger, which must be stored before any is written.
//	Diff     compares them with what a read has shown, and says which may be written now.
//	Settle   lets go of the ledger's entries that are no longer needed.
package settings

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Setting is one name that a pool or the policy can give a value.
type Setting struct {
	Name string
	// Values completes "it must be …". A class can allow fewer, as by the type of its disks.
	Values string
	// parse returns a value in the one spelling that providers are given.
	parse func(string) (string, bool)
}

// The names of the settings. Those of disks are one of the two prefixes and one of the three suffixes.
const (
	RootDisk, DataDisk         = "root-disk-", "data-disk-"
	DiskType, IOPS, Throughput = "type", "iops", "throughput"

	HTTPTokens, HTTPHopLimit                  = "http-tokens", "http-hop-limit"
	BootDiagnostics, CapacityReservationGroup = "boot-diagnostics", "capacity-reservation-group"
)

// Clouds are the names under which a policy lists settings. Each is a MachineClass's provider in lower case.
var Clouds = []string{"aws", "azure", "gcp"}

var catalog = map[string][]Setting{
	"aws": {
		oneOf(RootDisk+DiskType, "gp2", "gp3", "io1", "io2"),
		number(RootDisk+IOPS, 100, 256_000),
		number(RootDisk+Throughput, 125, 2000),
		oneOf(DataDisk+DiskType, "gp2", "gp3", "io1", "io2", "st1", "sc1"),
		number(DataDisk+IOPS, 100, 256_000),
		number(DataDisk+Throughput, 125, 2000),
		oneOf(HTTPTokens, "required", "optional"),
		number(HTTPHopLimit, 1, 64),
	},
	"azure": {
		oneOf(BootDiagnostics, "true", "false"),
		{
			Name:   CapacityReservationGroup,
			Values: "the group's whole ID, /subscriptions/…/resourceGroups/…/providers/Microsoft.Compute/capacityReservationGroups/…",
			parse: func(text string) (string, bool) {
				return text, len(text) <= longestID && reservationGroupID.MatchString(text)
			},
		},
	},
	"gcp": {
		number(RootDisk+IOPS, 100, 350_000),
		number(RootDisk+Throughput, 10, 2_097_152),
		number(DataDisk+IOPS, 100, 350_000),
		number(DataDisk+Throughput, 10, 2_097_152),
	},
}

// reservationGroupID leaves the length to its caller, since a counted repeat of all letters takes megabytes to compile.
var reservationGroupID = regexp.MustCompile(
	`^(?i)/subscriptions/[\w-]+/resourceGroups/[\pL\pN_.()-]+/providers/Microsoft\.Compute/capacityReservationGroups/[\w.-]+$`)

// longestID is ample for the names that Azure allows.
const longestID = 512

// Of returns the settings of a cloud, which is named as in Clouds.
func Of(cloud string) []Setting {
	return catalog[cloud]
}

func find(cloud, name string) (Setting, bool) {
	if i := slices.IndexFunc(catalog[cloud], func(s Setting) bool { return s.Name == name }); i >= 0 {
		return catalog[cloud][i], true
	}
	return Setting{}, false
}

func names(cloud string) []string {
	var all []string
	for _, s := range catalog[cloud] {
		all = append(all, s.Name)
	}
	return all
}

func oneOf(name string, values ...string) Setting {
	last := len(values) - 1
	return Setting{Name: name, Values: strings.Join(values[:last], ", ") + " or " + values[last], parse: func(text string) (string, bool) {
		return strings.ToLower(text), slices.Contains(values, strings.ToLower(text))
	}}
}

func number(name string, least, most int) Setting {
	return Setting{Name: name, Values: fmt.Sprintf("a whole number from %d to %d", least, most), parse: func(text string) (string, bool) {
		n, err := strconv.Atoi(text)
		return strconv.Itoa(n), err == nil && least <= n && n <= most
	}}
}
