package aws

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// dryRunKinds has the kinds of request that take DryRun, with the kind of resource that each names.
var dryRunKinds = map[string]driver.Kind{
	volumeAPI: driver.Disk, groupsAPI: driver.NIC, sourceCheckAPI: driver.NIC, metadataAPI: driver.Instance, monitoringAPI: driver.Instance,
}

func (c *regionCheck) settingsAccount() *settingsAccount {
	return &settingsAccount{account: c.account, clock: c.provider.clock}
}

// settingsReads returns the reads that only settings make, as far as a pool needs them.
func (c *regionCheck) settingsReads() (reads []testRead) {
	add := func(name, api string, op operation, send func(context.Context) error) {
		if slices.ContainsFunc(c.pools, func(p *checkedPool) bool { return slices.ContainsFunc(p.Settings, sentBy(api)) }) {
			reads = append(reads, testRead{name, op, forSettings.Uses, send})
		}
	}
	add("volume modifications by volume", volumeAPI, describeModifications, func(ctx context.Context) error {
		r := c.settingsAccount().newRead(nil).changesReader
		_, _, err := r.describe(ctx, []types.Filter{filter(r.idFilter, "vol"+noID)}, nil)
		return err
	})
	add("one network interface by its ID", groupsAPI, describeNICs, func(ctx context.Context) error {
		_, err := c.client.api.DescribeNetworkInterfaces(ctx, nicQuery("eni"+noID))
		return err
	})
	add("instance profiles by instance", profileAPI, describeAssociations, func(ctx context.Context) error {
		_, err := c.client.api.DescribeIamInstanceProfileAssociations(ctx, associationQuery("i"+noID))
		return err
	})
	return reads
}

// testSettings sends each pool's requests as dry runs with their real values, which IAM conditions can name.
func (c *regionCheck) testSettings(ctx context.Context) {
	for _, pool := range c.pools {
		changes := c.changesOf(ctx, pool)
		for _, key := range slices.Sorted(maps.Keys(changes)) {
			c.testChange(ctx, pool, *changes[key])
		}
	}
}

// changesOf sorts a pool's fields into requests. They name the resources of its sample, where a read finds them.
func (c *regionCheck) changesOf(ctx context.Context, pool *checkedPool) map[string]*driver.SettingsChange {
	wants := slices.DeleteFunc(slices.Clone(pool.Settings), func(w settings.Want) bool { return dryRunKinds[apiOf[w.Path]] == "" })
	haves := make([]settings.Have, len(wants))
	sample := slices.IndexFunc(pool.Machines, func(m driver.Subject) bool {
		return len(pool.sample) > 0 && strings.HasSuffix(m.ProviderID, "/"+pool.sample[0].Name)
	})
	if sample >= 0 && len(wants) > 0 {
		copy(haves, c.settingsAccount().ReadSettings(ctx, []driver.SettingsSubject{{Subject: pool.Machines[sample], Wants: wants}})[0].Haves)
	}
	changes := map[string]*driver.SettingsChange{}
	for i, want := range wants {
		key := apiOf[want.Path] + " " + want.Item
		if want.Path == groupsPath {
			key, _ = splitNICItem(key)
		}
		change := cmp.Or(changes[key], &driver.SettingsChange{Call: settings.Call{API: apiOf[want.Path]}})
		change.Resource, change.Writes = cmp.Or(change.Resource, haves[i].Call.Resource), append(change.Writes, settings.Write{Want: want})
		changes[key] = change
	}
	return changes
}

func (c *regionCheck) testChange(ctx context.Context, pool *checkedPool, change driver.SettingsChange) {
	t := pool.targetOf(dryRunKinds[change.API])
	_, id, _ := strings.Cut(change.Resource, " ")
	id = cmp.Or(id, t.ids[0])
	w := c.client.groupsWrite(id, withGroups(nil, change.Writes), new(true))
	if change.API != groupsAPI {
		// Only a change of type, which this is not marked as, can fail here.
		w, _ = c.client.plainWrite(id, change, new(true))
	}
	t.action = w.op.Permission
	err := c.dryRun(ctx, w.op, func(ctx context.Context) error {
		_, err := w.send(ctx)
		return err
	})
	c.record(t.test, err)
	if change.API == groupsAPI {
		// IAM asks about each group too, and those of other writers lack the cluster's tag.
		t.resources, t.clusterKey = []string{"security-group/*"}, ""
		c.record(t.test, err)
	}
}
