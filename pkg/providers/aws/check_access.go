package aws

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// checkName is the machine name and the tag key in the check's requests.
	checkName = "mcm-driver-check"
	// checkPatience is how long one test may wait for a rate limit.
	checkPatience = time.Minute
)

var errDryRunIgnored = errors.New("the endpoint does not support DryRun, so there is no harmless way to test it")

// regionCheck tests one set of credentials in one region.
type regionCheck struct {
	*account
	classes []checkedClass
	results *access.Results
	// ignoresDryRun is set once the endpoint has carried out a dry run. No other is sent after that.
	ignoresDryRun bool
}

type checkedClass struct {
	*v1alpha1.MachineClass
	*spec
}

// CheckAccess tests the permissions in each region that the classes name. A class that cannot be read, or a region
// that does not answer, is part of the report as long as there is another that can be tested.
func (p *Provider) CheckAccess(ctx context.Context, req driver.AccessRequest) (*driver.AccessReport, error) {
	var (
		results  access.Results
		checks   []*regionCheck
		firstErr error
	)
	for _, class := range req.Classes {
		s, c, err := p.connect(class, req.Secret, (*spec).checkLookup)
		if err != nil {
			results.AddRead(driver.Read{Name: "MachineClass " + tags.Quote(class.Name), Uses: access.Uses(forLifecycle.Uses, forTagging.Uses), Err: err})
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		i := slices.IndexFunc(checks, func(check *regionCheck) bool { return check.region == s.Region })
		if i < 0 {
			i, checks = len(checks), append(checks, &regionCheck{account: p.newAccount(c, s.Region, checkPatience), results: &results})
		}
		checks[i].classes = append(checks[i].classes, checkedClass{class, s})
	}
	tested := false
	for _, check := range checks {
		err := check.run(ctx, req)
		check.addNeeds(err)
		tested, firstErr = tested || err == nil, cmp.Or(firstErr, err)
	}
	if !tested {
		return nil, firstErr
	}
	return results.Report(grant), nil
}

// run returns an error if the region could not be tested at all.
func (c *regionCheck) run(ctx context.Context, req driver.AccessRequest) error {
	if err := c.firstContact(ctx); err != nil {
		return err
	}
	machine := c.findMachine(ctx, req.Machines)
	rootDevices := c.testReads(ctx, machine)
	// The dry runs go from the least to the most harmful, in case the endpoint carries one out.
	c.testTagWrites(ctx, "", machine)
	c.testTagWrites(ctx, onVolumes, c.findVolume(ctx, req.Volumes))
	c.testSourceCheck(ctx, machine)
	c.testLaunches(ctx, rootDevices, machine)
	c.testTermination(ctx, machine)
	return nil
}

// firstContact finds out with a read whether the login works, and whether the endpoint supports DryRun. An
// EC2-compatible API that ignores the parameter would otherwise launch and terminate instances.
func (c *regionCheck) firstContact(ctx context.Context) error {
	err := c.dryRun(ctx, describeInstances, func(ctx context.Context) error {
		_, err := c.client.api.DescribeInstances(ctx, &ec2.DescribeInstancesInput{DryRun: new(true), MaxResults: new(int32(5))})
		return err
	})
	f, failed := errors.AsType[*failure](err)
	switch {
	case errors.Is(err, errDryRunIgnored) || isDenial(err):
		return nil
	case !failed:
		return err
	case f.loginRefused:
		return driver.Refusal(driver.PermissionDenied, f.Error())
	}
	return f.as(codes.Unavailable)
}

// request makes one paced call. The check has a metric of its own, since its calls do none of the usual work.
func (c *regionCheck) request(ctx context.Context, op operation, send func(context.Context) error) error {
	op.Metric = "access_check"
	return c.call(ctx, op.Operation, send)
}

// dryRun makes a call that has DryRun set, and returns nil if EC2 says that it would have been allowed.
func (c *regionCheck) dryRun(ctx context.Context, op operation, send func(context.Context) error) error {
	if c.ignoresDryRun {
		return errDryRunIgnored
	}
	err := c.request(ctx, op, func(ctx context.Context) error {
		err := send(ctx)
		if c.ignoresDryRun = err == nil; wouldSucceed(err) {
			return nil
		}
		return err
	})
	if c.ignoresDryRun {
		return errDryRunIgnored
	}
	return err
}

// record reports the outcome of one test. note says what the test was, where the answer may depend on that.
func (c *regionCheck) record(permission, scope string, err error, note string) {
	result := driver.Permission{Name: permission, Scope: c.region + scope, Access: driver.Unanswered}
	switch {
	case err == nil:
		result.Access, result.Detail = driver.Granted, note
	case errors.Is(err, errDryRunIgnored):
		result.Access, result.Detail = driver.NotTestable, err.Error()
	case isDenial(err):
		if result.Access, result.Detail = driver.Denied, err.Error(); note != "" {
			result.Detail += " (" + note + ")"
		}
	default:
		result.Detail = driver.AsError(err).Message
	}
	c.results.AddPermission(result)
}

// addNeeds gives each permission of the table its uses, and an entry if no test was sent for it. regionErr is the
// error of run.
func (c *regionCheck) addNeeds(regionErr error) {
	for _, n := range allNeeds() {
		entry := driver.Permission{Name: n.Permission, Scope: c.region + n.scope, Uses: n.Uses, Access: driver.NotTestable, Detail: n.untested}
		switch {
		case n.applies != nil && !c.anyClass(n.applies):
			entry.Uses, entry.Detail = nil, "no class needs it"
		case regionErr != nil:
			entry.Access, entry.Detail = driver.Unanswered, driver.AsError(regionErr).Message
		}
		c.results.AddPermission(entry)
	}
}

func (c *regionCheck) anyClass(applies func(*spec) bool) bool {
	return slices.ContainsFunc(c.classes, func(class checkedClass) bool { return applies(class.spec) })
}

// findMachine returns the resources of one machine in the region, the instance first, or nil.
func (c *regionCheck) findMachine(ctx context.Context, machines []driver.Subject) []driver.Resource {
	machines = slices.DeleteFunc(slices.Clone(machines), func(m driver.Subject) bool {
		return m.ProviderID == "" || !slices.ContainsFunc(c.classes, func(class checkedClass) bool {
			return bytes.Equal(class.ProviderSpec.Raw, m.Class.ProviderSpec.Raw)
		})
	})
	var best []driver.Resource
	for i, o := range c.Observe(ctx, machines[:min(len(machines), maxFilterValues)]) {
		// A read that fails does not keep the writes from being tested on the instance that the Machine names.
		if id, err := instanceID(machines[i].ProviderID); err == nil && o.Err != nil && driver.AsError(o.Err).Reason != driver.VMNotFound {
			o.Resources = []driver.Resource{{Kind: driver.VM, Name: id}}
		}
		if len(o.Resources) > len(best) {
			best = o.Resources
		}
	}
	return best
}

// findVolume returns one persistent volume that the driver would tag, or nil.
func (c *regionCheck) findVolume(ctx context.Context, volumes []driver.Subject) []driver.Resource {
	volumes = slices.DeleteFunc(slices.Clone(volumes), func(v driver.Subject) bool { _, ok := volumeID(v.Volume); return !ok })
	searched := map[string]bool{}
	for _, class := range c.classes {
		cluster := &volumeAccount{c.account, class.keysWith(awstags.ClusterKeyPart)}
		if searched[cluster.Place()] {
			continue
		}
		searched[cluster.Place()] = true
		for _, o := range cluster.Observe(ctx, volumes[:min(len(volumes), maxFilterValues)]) {
			if o.Err == nil {
				return o.Resources
			}
		}
	}
	return nil
}
