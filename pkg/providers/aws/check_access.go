package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/smithy-go"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// checkName is the machine name in the check's reads, and the tag key where nothing asks for one.
	checkName = "mcm-driver-check"
	// checkPatience is how long one test may wait for a rate limit.
	checkPatience = time.Minute
	// maxSamples is how many machines or volumes are read to find one that exists.
	maxSamples = 10
)

var errDryRunIgnored = errors.New("the endpoint does not support DryRun, so there is no harmless way to test it")

// check is one test of a set of credentials.
type check struct {
	provider *Provider
	secret   *corev1.Secret
	regions  []*regionCheck
	results  access.Results
	grants   grants
}

// regionCheck is the part of a check that concerns one region.
type regionCheck struct {
	*check
	*account
	pools []*checkedPool
	// ignoresDryRun is set once the endpoint has carried out a dry run. No other is sent after that.
	ignoresDryRun bool
	// keyRefused remembers the tests of single tags.
	keyRefused map[singleTag]bool
}

// checkedPool is one or more pools that send the same requests.
type checkedPool struct {
	driver.AccessPool
	*spec
	names []string
	// requests is equal for the pools that send the same.
	requests string
	// sample holds the resources of one machine, the instance first. It is empty if the region has none.
	sample []driver.Resource
}

// NewAccessCheck returns a check that sends each kind of read, and each write as a dry run.
func (p *Provider) NewAccessCheck(secret *corev1.Secret) driver.AccessCheck {
	return &check{provider: p, secret: secret}
}

func (k *check) Add(pool driver.AccessPool) error {
	s, client, err := k.provider.connect(pool.Class, k.secret, (*spec).checkLookup)
	if err != nil {
		return err
	}
	in, err := s.runInput(pool.Next, "", nil, pool.Plan.Launch(checkName))
	if err != nil {
		return err
	}
	launch, err := digestOf(in)
	if err != nil {
		return err
	}
	requests := fmt.Sprintf("%s %s %v %q", launch, pool.Class.ProviderSpec.Raw, pool.Settings,
		[]map[string]string{pool.Plan.Tags(tags.Instance, nil), pool.Plan.Tags(tags.Disk, nil), pool.Plan.Tags(tags.NIC, nil)})

	i := slices.IndexFunc(k.regions, func(c *regionCheck) bool { return c.region == s.Region })
	if i < 0 {
		region := &regionCheck{check: k, account: k.provider.newAccount(client, s.Region, checkPatience), keyRefused: map[singleTag]bool{}}
		i, k.regions = len(k.regions), append(k.regions, region)
	}
	c := k.regions[i]
	if i := slices.IndexFunc(c.pools, func(p *checkedPool) bool { return p.requests == requests }); i >= 0 {
		c.pools[i].names, c.pools[i].Machines = append(c.pools[i].names, pool.Name), append(c.pools[i].Machines, pool.Machines...)
	} else {
		c.pools = append(c.pools, &checkedPool{AccessPool: pool, spec: s, names: []string{pool.Name}, requests: requests})
	}
	return nil
}

// Run makes a region that does not answer part of the report, as long as there is another that can be tested.
func (k *check) Run(ctx context.Context, volumes []driver.AccessVolume) (*driver.AccessReport, error) {
	var firstErr error
	tested := false
	for _, c := range k.regions {
		err := c.run(ctx, volumes)
		c.addNeeds(err)
		tested, firstErr = tested || err == nil, cmp.Or(firstErr, err)
	}
	if !tested {
		return nil, firstErr
	}
	return k.results.Report(k.grants.policy), nil
}

// run returns an error if the region could not be tested at all.
func (c *regionCheck) run(ctx context.Context, volumes []driver.AccessVolume) error {
	if err := c.firstContact(ctx); err != nil {
		return err
	}
	c.findSamples(ctx)
	rootDevices := c.testReads(ctx, c.pools[0].sample)
	// The dry runs go from the least to the most harmful, in case the endpoint carries one out.
	writes := slices.Concat(c.machineWrites(), c.volumeWrites(ctx, volumes))
	c.testTagWrites(ctx, createTags, writes)
	c.testTagWrites(ctx, deleteTags, writes)
	c.testSourceChecks(ctx)
	c.testSettings(ctx)
	c.testLaunches(ctx, rootDevices)
	c.testTerminations(ctx)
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

// encodedDenial is a denial with the message that tells an administrator which statement or condition caused it. A
// failure leaves that out, because it differs each time.
type encodedDenial struct {
	error
	message string
}

func (d encodedDenial) Unwrap() error { return d.error }

var encodedMessage = regexp.MustCompile(`Encoded authorization failure message: ([\w-]+)`)

// request makes one paced call. The check has a metric of its own, since its calls do none of the usual work.
func (c *regionCheck) request(ctx context.Context, op operation, send func(context.Context) error) error {
	op.Metric = "access_check"
	var encoded []string
	err := c.call(ctx, op.Operation, func(ctx context.Context) error {
		err := send(ctx)
		if answer, ok := errors.AsType[smithy.APIError](err); ok {
			encoded = encodedMessage.FindStringSubmatch(answer.ErrorMessage())
		}
		return err
	})
	if isDenial(err) && encoded != nil {
		return encodedDenial{err, encoded[1]}
	}
	return err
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

// addNeeds gives each permission of the table its uses, and a result if no test was sent for it. regionErr is the
// error of run.
func (c *regionCheck) addNeeds(regionErr error) {
	for _, n := range allNeeds() {
		entry := driver.Permission{Name: n.Permission, Scope: c.region + n.scope, Uses: n.Uses, Access: driver.NotTestable, Detail: n.untested, Remedy: n.remedy}
		for _, pool := range c.pools {
			if n.applies != nil && n.applies(pool.spec) || n.wanted != nil && slices.ContainsFunc(pool.Settings, n.wanted) {
				entry.Pools = append(entry.Pools, pool.names...)
			}
		}
		switch entry.Pools = slices.Compact(slices.Sorted(slices.Values(entry.Pools))); {
		case n.wanted != nil && len(entry.Pools) == 0:
			continue
		case n.applies != nil && len(entry.Pools) == 0:
			entry.Uses, entry.Detail, entry.Remedy = nil, "no class needs it", ""
		case regionErr != nil:
			entry.Access, entry.Detail, entry.Remedy = driver.Unanswered, driver.AsError(regionErr).Message, ""
		}
		c.results.AddNeed(entry)
	}
}

// findSamples reads one machine of each pool. A pool that has none gets another's, to send its own tags to.
func (c *regionCheck) findSamples(ctx context.Context) {
	var machines []driver.Subject
	var owners []*checkedPool
	for _, pool := range c.pools {
		for _, m := range pool.Machines[:min(len(pool.Machines), maxSamples)] {
			machines, owners = append(machines, m), append(owners, pool)
		}
	}
	var spare []driver.Resource
	for i, o := range c.Observe(ctx, machines) {
		// A read that fails does not keep the writes from being tested on the instance that the Machine names.
		if id, err := instanceID(machines[i].ProviderID); err == nil && o.Err != nil && driver.AsError(o.Err).Reason != driver.VMNotFound {
			o.Resources = []driver.Resource{{Kind: driver.Instance, Name: id}}
		}
		if len(o.Resources) > len(owners[i].sample) {
			owners[i].sample, spare = o.Resources, o.Resources
		}
	}
	for _, pool := range c.pools {
		if len(pool.sample) == 0 {
			pool.sample = spare
		}
	}
}
