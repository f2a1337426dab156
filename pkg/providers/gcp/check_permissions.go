package gcp

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

const (
	actAs    = "iam.serviceAccounts.actAs"
	useImage = "compute.images.useReadOnly"
)

// need is one reason to hold a permission.
type need struct {
	access.Need
	// on returns the resources on which a class needs the permission, or nothing. It is nil if every class needs
	// it on the project.
	on func(s *spec, project string) []iamResource
	// paths, if set, limits it to the pools that have one of these fields changed in place.
	paths []string
}

// usesBy leaves settings out for a pool that asks for none. If nothing is left, the pool does not need the permission.
func (n need) usesBy(pool driver.AccessPool) []driver.Use {
	if slices.ContainsFunc(pool.Settings, func(want settings.Want) bool { return n.paths == nil || slices.Contains(n.paths, want.Path) }) {
		return n.Uses
	}
	return slices.DeleteFunc(slices.Clone(n.Uses), func(use driver.Use) bool { return use == driver.ForSettings })
}

// launchNeeds are the permissions that instances.insert takes besides its own, depending on the VM's fields.
var launchNeeds = []need{
	atLaunch("compute.disks.create", "", nil),
	// The user data is a metadata item.
	atLaunch("compute.instances.setMetadata", "", nil),
	atLaunch(setInstanceLabels.Permission, "`labels` is set", onProjectIf(func(s *spec) bool { return len(s.Labels) > 0 })),
	atLaunch(setNetworkTags.Permission, "`tags` is set", onProjectIf(func(s *spec) bool { return len(s.Tags) > 0 })),
	atLaunch(setDiskLabels.Permission, "A disk's `labels` has a reserved key, as in Gardener's classes", onProjectIf((*spec).disksNeedLabels)),
	atLaunch("compute.instances.setServiceAccount", "`serviceAccounts` is set", onProjectIf(func(s *spec) bool { return len(s.ServiceAccounts) > 0 })),
	atLaunch(actAs, "`serviceAccounts` is set", (*spec).serviceAccounts),
	atLaunch(useImage, "A disk has an `image`", (*spec).images),
	atLaunch("compute.storagePools.use", "A disk has a `storagePool`", (*spec).storagePools),
	atLaunch("compute.subnetworks.use", "", func(s *spec, project string) []iamResource {
		return s.subnetworks(project, func(nicSpec) bool { return true })
	}),
	atLaunch("compute.subnetworks.useExternalIp", "A network interface lacks `disableExternalIP: true`", func(s *spec, project string) []iamResource {
		return s.subnetworks(project, func(nic nicSpec) bool { return !isTrue(nic.DisableExternalIP) })
	}),
}

func atLaunch(permission, when string, on func(*spec, string) []iamResource) need {
	return need{access.Need{Permission: permission, Uses: forLifecycle, When: when}, on, nil}
}

// settingsNeeds are the permissions that the changes of a running VM take.
var settingsNeeds = []need{
	toChange(updateDisk.Permission, "IOPS or throughput is set", nil, iopsPath, throughputPath),
	toChange(setMetadata.Permission, "`follow-class`, with `metadata`", nil, metadataPath),
	toChange(actAs, "`follow-class`, with `metadata` and `serviceAccounts`", (*spec).serviceAccounts, metadataPath),
	toChange(setScheduling.Permission, "`follow-class`", nil, restartPath, maintenancePath),
}

func toChange(permission, when string, on func(*spec, string) []iamResource, paths ...string) need {
	return need{access.Need{Permission: permission, Uses: forSettings, When: when}, on, paths}
}

// needs returns every reason to hold a permission.
func needs() []need {
	all := slices.Concat(launchNeeds, settingsNeeds)
	for _, op := range operations {
		if len(op.uses) > 0 {
			all = append(all, need{Need: access.Need{Permission: op.Permission, Uses: op.uses}})
		}
	}
	return all
}

// iamResource is something on which a permission can be granted.
type iamResource struct {
	// path is the resource's name in Google's APIs, as in "projects/example/global/images/linux".
	path string
	// project is the one whose grants the resource inherits, or empty if its name does not say.
	project string
	// test is the operation that asks the resource itself. It is nil if there is none, or if path is not fit for a URL.
	test *operation
}

func projectResource(project string) iamResource {
	return iamResource{path: "projects/" + project, project: project, test: &testOnProject}
}

func onProjectIf(needed func(*spec) bool) func(*spec, string) []iamResource {
	return func(s *spec, project string) []iamResource {
		if needed(s) {
			return []iamResource{projectResource(project)}
		}
		return nil
	}
}

// A class's text gets into a URL or a command only if it matches one of these.
var (
	serviceAccountEmail = regexp.MustCompile(`^[a-z0-9][-_.a-z0-9]*@[-.a-z0-9]+$`)
	computePath         = regexp.MustCompile(`^projects/([a-z0-9][-a-z0-9.:]*)/(global|(?:zones|regions)/[-a-z0-9]+)/[a-zA-Z]+/(family/)?[-a-z0-9]+$`)
)

// computeResource reads a link to a Compute Engine resource: a URL, a path, or a path within the project.
func computeResource(link, project string) iamResource {
	r := iamResource{path: "projects/" + project + "/" + link}
	if _, path, full := strings.Cut(link, "projects/"); full {
		r.path = "projects/" + path
	}
	parts := computePath.FindStringSubmatch(r.path)
	if parts == nil {
		return r
	}
	switch r.project = parts[1]; {
	case parts[3] != "":
		// A family of images has no policy of its own.
	case parts[2] == "global":
		r.test = &testOnGlobalResource
	default:
		r.test = &testOnLocalResource
	}
	return r
}

func (s *spec) serviceAccounts(project string) (resources []iamResource) {
	for _, account := range s.ServiceAccounts {
		r := iamResource{path: "projects/-/serviceAccounts/" + account.Email}
		if serviceAccountEmail.MatchString(account.Email) {
			r.test = &testOnServiceAccount
		}
		if account.Email == "default" || strings.HasSuffix(account.Email, "@"+project+".iam.gserviceaccount.com") {
			r.project = project
		}
		resources = append(resources, r)
	}
	return resources
}

func (s *spec) images(project string) []iamResource {
	return s.diskLinks(project, func(disk diskSpec) string { return disk.Image })
}

func (s *spec) storagePools(project string) []iamResource {
	return s.diskLinks(project, func(disk diskSpec) string { return disk.StoragePool })
}

func (s *spec) diskLinks(project string, linkOf func(diskSpec) string) (resources []iamResource) {
	for _, disk := range s.Disks {
		if link := linkOf(disk); link != "" && disk.Type != scratch {
			resources = append(resources, computeResource(link, project))
		}
	}
	return resources
}

func (s *spec) subnetworks(project string, counts func(nicSpec) bool) (resources []iamResource) {
	for _, nic := range s.NetworkInterfaces {
		if counts(nic) {
			// A network that needs no subnetwork to be named has one of its own name in each region.
			link := "projects/" + project + "/regions/" + s.Region + "/subnetworks/" + cmp.Or(nic.Subnetwork, nic.Network)
			resources = append(resources, computeResource(link, project))
		}
	}
	return resources
}
