package gcp

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
)

// checkPatience is how long one request of a permission check may wait for a rate limit.
const checkPatience = 90 * time.Second

var _ driver.AccessProvider = (*Provider)(nil)

// check is one test of a set of credentials.
type check struct {
	provider *Provider
	secret   *corev1.Secret
	pools    []checkedPool
	// volumes holds the first class's zone, and the pacers.
	volumes *volumeAccount
	project iamResource
	results access.Results
	// vm, disk and volume exist in the project, if their path is set. They are asked about what the project does not grant.
	vm, disk, volume iamResource
	// servedReads and deniedReads are what the check's own reads showed about their permissions. The latter has Google's words.
	servedReads map[string]bool
	deniedReads map[string]string
	images      map[string]error
	bindings    bindings
	// cutOff is the first error which says that Google cannot be reached, or has refused the login.
	cutOff error
}

type checkedPool struct {
	driver.AccessPool
	spec *spec
	// vms are the first few of its VMs that are in the Secret's project.
	vms []sample
}

// NewAccessCheck returns a check that sends each kind of read, and asks testIamPermissions about every permission in the
// table of operations.
func (p *Provider) NewAccessCheck(secret *corev1.Secret) driver.AccessCheck {
	return &check{provider: p, secret: secret, servedReads: map[string]bool{}, deniedReads: map[string]string{}, images: map[string]error{}}
}

func (c *check) Add(pool driver.AccessPool) error {
	s, err := launchSpec(pool.Class.ProviderSpec.Raw)
	if err != nil {
		return err
	}
	volumes, err := c.provider.volumeAccount(pool.Class, c.secret, checkPatience)
	if err != nil {
		return err
	}
	if c.volumes == nil {
		c.volumes, c.project = volumes, projectResource(volumes.home.project)
	}
	checked := checkedPool{AccessPool: pool, spec: s}
	for _, m := range pool.Machines {
		z, _ := volumes.home.zoneOf(m.Name, m.ProviderID)
		if z.project == c.project.project && resourceName.MatchString(m.Name) && len(checked.vms) < maxSamples {
			checked.vms = append(checked.vms, sample{in: c.provider.openZone(z, checkPatience), name: m.Name})
		}
	}
	c.pools = append(c.pools, checked)
	return nil
}

func (c *check) Run(ctx context.Context, volumes []driver.AccessVolume) (*driver.AccessReport, error) {
	home, zones := c.volumes.home, map[string]bool{}
	var vms []sample
	for _, pool := range c.pools {
		if vms = append(vms, pool.vms...); zones[pool.spec.Zone] {
			continue
		}
		c.listZone(ctx, c.provider.openZone(home.client.zone(pool.spec.Zone), checkPatience))
		if len(zones) == 0 && c.cutOff != nil {
			return nil, driver.AsError(c.cutOff)
		}
		zones[pool.spec.Zone] = true
	}
	c.readMachines(ctx, vms)
	c.readVolumes(ctx, volumes)
	c.testPermissions(ctx)
	return c.results.Report(func(denied []driver.Permission) string { return grantCommands(c.project.project, home.email, denied) }), nil
}
