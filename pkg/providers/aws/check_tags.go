package aws

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// tagWrite is a set of tags, and the resources of one kind to try it on.
type tagWrite struct {
	dryRunTarget
	tags map[string]string
}

// ownTag is tried where nothing asks for a tag, to tell whether the first one could be written.
var ownTag = map[string]string{checkName: "dry-run"}

// machineWrites returns each pool's tags for each kind of resource.
func (c *regionCheck) machineWrites() (writes []tagWrite) {
	for _, pool := range c.pools {
		for _, kind := range []struct {
			inPlan  tags.Kind
			inCloud driver.Kind
		}{{tags.Instance, driver.Instance}, {tags.Disk, driver.Disk}, {tags.NIC, driver.NIC}} {
			if wanted := pool.Plan.Tags(kind.inPlan, nil); len(wanted) > 0 {
				writes = append(writes, tagWrite{pool.targetOf(kind.inCloud), wanted})
			}
		}
	}
	if len(writes) == 0 {
		for _, kind := range []driver.Kind{driver.Instance, driver.Disk, driver.NIC} {
			writes = append(writes, withOwnTag(c.pools[0].targetOf(kind)))
		}
	}
	return writes
}

func withOwnTag(t dryRunTarget) tagWrite {
	if t.pools = nil; t.standIn == nil {
		t.standIn = noTag
	}
	return tagWrite{t, ownTag}
}

// volumeWrites returns the tags of one volume for each set of keys. Values can differ from claim to claim, and there may
// be thousands. Only the cluster's own volumes count, since a PersistentVolume may be forged.
func (c *regionCheck) volumeWrites(ctx context.Context, volumes []driver.AccessVolume) (writes []tagWrite) {
	var subjects []driver.Subject
	var wanted []map[string]string
	keysOf := func(set map[string]string) string { return fmt.Sprintf("%q", slices.Sorted(maps.Keys(set))) }
	candidates := map[string]int{}
	for _, v := range volumes {
		if _, ok := volumeID(v.Volume); !ok {
			continue
		}
		if set := v.Tags(); candidates[keysOf(set)] < maxSamples {
			candidates[keysOf(set)]++
			subjects, wanted = append(subjects, v.Subject), append(wanted, set)
		}
	}
	spare, searched := newTarget(driver.Volume, nil, nil), map[string]bool{}
	for _, pool := range c.pools {
		cluster, tested := &volumeAccount{account: c.account, clusterKeys: pool.keysWith(awstags.ClusterKeyPart)}, map[string]bool{}
		if searched[cluster.Place()] {
			continue
		}
		searched[cluster.Place()] = true
		for i, o := range cluster.Observe(ctx, subjects) {
			if o.Err != nil && !slices.Contains([]driver.Reason{driver.NotOurs, driver.VMNotFound}, driver.AsError(o.Err).Reason) {
				c.results.AddRead(driver.Read{Name: "the persistent volumes to test on", Scope: c.region, Uses: forVolumes.Uses, Err: o.Err})
			}
			if o.Err != nil || tested[keysOf(wanted[i])] {
				continue
			}
			tested[keysOf(wanted[i])], spare = true, newTarget(driver.Volume, o.Resources, cluster.clusterKeys)
			if len(wanted[i]) > 0 {
				writes = append(writes, tagWrite{spare, wanted[i]})
			}
		}
	}
	if len(writes) > 0 {
		return writes
	}
	// The first volume will get the policy's tags.
	if ofPolicy := tags.NewVolumePlan(awstags.Rules, tags.VolumeClaim{}, c.pools[0].Plan.Operator).Tags(tags.Volume, nil); len(ofPolicy) > 0 {
		return []tagWrite{{spare, ofPolicy}}
	}
	return []tagWrite{withOwnTag(spare)}
}

// testTagWrites tries to set, or to remove, each set of tags. The driver removes a tag once nothing asks for it any more.
func (c *regionCheck) testTagWrites(ctx context.Context, op operation, writes []tagWrite) {
	for _, w := range writes {
		t := w.test
		t.action, t.tagKeys = op.Permission, slices.Sorted(maps.Keys(w.tags))
		err := c.dryTagWrite(ctx, op, w.ids, w.tags)
		if refusesTags(err) && t.standIn == nil {
			t.note = c.findRefusedKeys(ctx, op, w, t.allow)
		}
		c.record(t, err)
	}
}

func refusesTags(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && tagReasons[f.code] != ""
}

// singleTag is a write of one tag to one kind of resource.
type singleTag struct{ action, scope, resource, key, value string }

// findRefusedKeys tries each tag of a refused write alone, since IAM does not name the key, and says which are refused.
func (c *regionCheck) findRefusedKeys(ctx context.Context, op operation, w tagWrite, need allow) string {
	var refused []string
	for _, key := range need.tagKeys {
		single := singleTag{op.Permission, w.scope, w.resources[0], key, w.tags[key]}
		if _, known := c.keyRefused[single]; !known {
			err := c.dryTagWrite(ctx, op, w.ids, map[string]string{key: w.tags[key]})
			if c.keyRefused[single] = refusesTags(err); err == nil {
				need.region = c.region
				c.grants.noteAllowed(need)
			}
		}
		if c.keyRefused[single] {
			refused = append(refused, tags.Quote(key))
		}
	}
	switch len(refused) {
	case 0:
		return "each of its tags passes alone"
	case len(w.tags):
		return "every key is refused: " + tags.SomeOf(refused)
	}
	return "refused keys: " + strings.Join(refused, ", ")
}

func (c *regionCheck) dryTagWrite(ctx context.Context, op operation, ids []string, set map[string]string) error {
	change := driver.Change{Set: set}
	if op.Permission == deleteTags.Permission {
		change = driver.Change{Remove: set}
	}
	return c.dryRun(ctx, op, func(ctx context.Context) error { return c.client.writeTags(ctx, ids, change, true) })
}
