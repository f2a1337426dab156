package aws

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// testRead is one kind of read that the provider relies on.
type testRead struct {
	name string
	op   operation
	uses []driver.Use
	send func(context.Context) error
}

// testReads sends each kind of read once, which also tests the permissions to read. It returns the root device
// name of each image that it found.
func (c *regionCheck) testReads(ctx context.Context, machine []driver.Resource) (rootDevices map[string]string) {
	rootDevices = map[string]string{}
	// answers holds, for each permission, the outcome that says most about it.
	answers := map[string]error{}
	for _, read := range slices.Concat(c.lifecycleReads(machine, rootDevices), c.tagReads(), c.settingsReads()) {
		err := c.request(ctx, read.op, read.send)
		if earlier, sent := answers[read.op.Permission]; !sent || isDenial(err) || err == nil && !isDenial(earlier) {
			answers[read.op.Permission] = err
		}
		if f, ok := errors.AsType[*failure](err); ok && isDenial(err) {
			err = driver.Refusal(driver.PermissionDenied, f.Error())
		} else if ok && f.aboutRequest() {
			err = driver.Refusal(driver.CloudError, f.Error())
		}
		c.results.AddRead(driver.Read{Name: read.name, Scope: c.region, Uses: read.uses, Err: err})
	}
	for _, permission := range slices.Sorted(maps.Keys(answers)) {
		err := answers[permission]
		// A read that EC2 rejects for another cause is a finding of its own, and shows nothing about the permission.
		if err != nil && !isDenial(err) {
			err = errors.New(driver.AsError(err).Message)
		}
		c.record(test{allow: allow{action: permission}}, err)
	}
	for ami, device := range rootDevices {
		if device == "" {
			c.results.AddRead(driver.Read{Name: imageRead(ami), Scope: c.region, Err: driver.Refusal(driver.CloudError, "EC2 shows no such image with a root device")})
		}
	}
	return rootDevices
}

func imageRead(ami string) string {
	return "the image " + tags.Quote(ami)
}

// lifecycleReads returns reads that fill rootDevices as they are sent.
func (c *regionCheck) lifecycleReads(machine []driver.Resource, rootDevices map[string]string) (reads []testRead) {
	instances := func(name string, in *ec2.DescribeInstancesInput) {
		reads = append(reads, testRead{name, describeInstances, forLifecycle.Uses, func(ctx context.Context) error {
			_, err := c.client.api.DescribeInstances(ctx, in)
			return err
		}})
	}
	instances("instances by name, cluster, role and state", c.pools[0].clusterQuery(filter(nameFilter, checkName)))
	instances("instances by client token", tokenQuery(checkName))
	// An ID list fails unless the instance exists.
	if len(machine) > 0 {
		instances("one instance by its ID", idQuery(machine[0].Name))
	}
	asked := map[string]bool{"": true}
	for _, pool := range c.pools {
		if asked[pool.AMI] {
			continue
		}
		asked[pool.AMI] = true
		reads = append(reads, testRead{imageRead(pool.AMI), describeImages, forLifecycle.Uses, func(ctx context.Context) error {
			out, err := c.client.api.DescribeImages(ctx, imageQuery(pool.AMI))
			if err == nil {
				rootDevices[pool.AMI], _ = rootDeviceOf(pool.AMI, out)
			}
			return err
		}})
	}
	return reads
}

// tagReads returns the first page of each read that the readers of a pass can send.
func (c *regionCheck) tagReads() (reads []testRead) {
	add := func(name string, r *reader, uses []driver.Use, filters ...types.Filter) {
		reads = append(reads, testRead{name, r.op, uses, func(ctx context.Context) error {
			_, _, err := r.describe(ctx, filters, nil)
			return err
		}})
	}
	keys := c.pools[0].keysWith(awstags.ClusterKeyPart)
	instances, disks, nics := c.machineReaders(newInventory(nil), keys)
	volumes := (&volumeAccount{c.account, keys}).reader(func(*ec2.DescribeVolumesOutput) []string { return nil })
	add("instances by ID", instances, forTagging.Uses, filter(instances.idFilter, "i"+noID))
	add("instances by cluster", instances, forTagging.Uses, instances.listing...)
	add("volumes by ID", disks, access.Uses(forTagging.Uses, forVolumes.Uses), filter(disks.idFilter, "vol"+noID))
	add("volumes by name", disks, forTagging.Uses, filter(nameFilter, checkName))
	add("persistent volumes by cluster", volumes, forVolumes.Uses, volumes.listing...)
	add("network interfaces by ID", nics, forTagging.Uses, filter(nics.idFilter, "eni"+noID))
	add("network interfaces by name", nics, forTagging.Uses, filter(nameFilter, checkName))
	add("network interfaces by cluster", nics, forTagging.Uses, nics.listing...)
	return reads
}
