package azure

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
)

// checkPatience is how long one request of a check may wait for a rate limit.
const checkPatience = time.Minute

var _ driver.AccessProvider = (*Provider)(nil)

// check is one test of a set of credentials.
type check struct {
	provider *Provider
	secret   *corev1.Secret
	classes  []*checkedClass
	results  access.Results
	// replies holds the answer to each request, so that what several classes have in common is asked once.
	replies map[string]reply
	// observed holds what the check's own reads showed about their permissions. It overrides the list of
	// permissions, which does not show deny assignments.
	observed map[scopedPermission]verdict
	// needed holds the permissions that some class calls for.
	needed sets.Set[string]
	// unverified holds the IDs of the resource groups that only a PersistentVolume names, and that could not be read.
	unverified sets.Set[string]
}

type reply struct {
	body json.RawMessage
	err  error
}

type scopedPermission struct{ scope, name string }

// verdict is the result for one permission on one scope. A denial that has a remedy gets no grant.
type verdict struct {
	access         driver.Access
	detail, remedy string
}

// NewAccessCheck returns a check that sends each kind of read once, and looks up the other permissions in the list that
// Azure gives for each scope. It sends no write.
func (p *Provider) NewAccessCheck(secret *corev1.Secret) driver.AccessCheck {
	return &check{
		provider: p, secret: secret,
		replies: map[string]reply{}, observed: map[scopedPermission]verdict{}, needed: sets.New[string](), unverified: sets.New[string](),
	}
}

func (k *check) Add(pool driver.AccessPool) error {
	s, group, err := k.provider.open(pool.Class, k.secret)
	if err == nil {
		k.classes = append(k.classes, &checkedClass{resourceGroup: k.provider.resourceGroup(s, group, checkPatience), spec: s, pool: pool.Name, settings: pool.Settings})
	}
	return err
}

func (k *check) Run(ctx context.Context, volumes []driver.AccessVolume) (*driver.AccessReport, error) {
	first := k.classes[0]
	if err := k.connect(ctx, first); err != nil {
		return nil, err
	}
	for _, c := range k.classes {
		k.readResources(ctx, c)
		k.readLaunchInputs(ctx, c)
	}
	for _, c := range k.classes {
		k.testClass(ctx, c)
	}
	k.testVolumeGroups(ctx, volumes)
	k.testUnneeded(ctx, first)
	return k.results.Report(func(denied []driver.Permission) string { return k.grant(first.client, denied) }), nil
}

// connect makes the first request, and returns an error if every other one would fail in the same way.
func (k *check) connect(ctx context.Context, c *checkedClass) error {
	_, err := k.roles(ctx, c.resourceGroup, c.groupID())
	f, ok := errors.AsType[*failure](err)
	if !ok || f.login || f.status == 0 || f.status == http.StatusUnauthorized || f.is("SubscriptionNotFound") {
		return explain(noPermission, err)
	}
	return nil
}

// ask sends a paced request unless the check has sent it already, and decodes the reply.
func (k *check) ask(ctx context.Context, g *resourceGroup, r request, into any) error {
	key := fmt.Sprint(g.arm.Endpoint(), r.link, r.body)
	answer, known := k.replies[key]
	if !known {
		answer.err = g.paced(ctx, r.op, func(ctx context.Context) error {
			_, _, err := g.exchange(ctx, r, &answer.body)
			return err
		})
		k.replies[key] = answer
	}
	if answer.err != nil {
		return answer.err
	}
	return json.Unmarshal(answer.body, into)
}

func (k *check) testClass(ctx context.Context, c *checkedClass) {
	for _, op := range operations {
		for _, n := range op.needs {
			for _, id := range slices.DeleteFunc(n.scopes(c), blank) {
				k.needed.Insert(n.permission)
				k.test(ctx, c.resourceGroup, n.permission, id, op.uses, c.pool)
			}
		}
	}
}

// testUnneeded reports the permissions that no class calls for, as they stand on one resource group.
func (k *check) testUnneeded(ctx context.Context, c *checkedClass) {
	for _, op := range operations {
		for _, n := range op.needs {
			if !k.needed.Has(n.permission) {
				k.test(ctx, c.resourceGroup, n.permission, c.groupID(), nil)
			}
		}
	}
}

// testVolumeGroups tests the permissions for volumes on the resource groups that hold volumes and no machines. A
// group counts only if one of its disks is the cluster's, or cannot be read, since a PersistentVolume may be forged.
func (k *check) testVolumeGroups(ctx context.Context, volumes []driver.AccessVolume) {
	places := sets.New[string]()
	for _, c := range k.classes {
		a := volumeAccount{c.resourceGroup, c.spec}
		if places.Has(a.Place()) {
			continue
		}
		places.Insert(a.Place())
		byGroup := map[string][]driver.Subject{}
		for _, volume := range volumes {
			if group, _, err := a.locate(volume.Volume); err == nil && group != a.group {
				byGroup[group] = append(byGroup[group], volume.Subject)
			}
		}
		for group, inGroup := range byGroup {
			k.testVolumeGroup(ctx, a.sibling(group), a.Observe(ctx, inGroup))
		}
	}
}

func (k *check) testVolumeGroup(ctx context.Context, g *resourceGroup, disks []driver.Observation) {
	uses := []driver.Use{driver.ForVolumes}
	disks = slices.DeleteFunc(disks, func(o driver.Observation) bool {
		return o.Err != nil && slices.Contains([]driver.Reason{driver.NotOurs, driver.VMNotFound}, driver.AsError(o.Err).Reason)
	})
	if len(disks) == 0 {
		return
	}
	for _, disk := range disks {
		k.results.AddRead(driver.Read{Name: "read the disks of persistent volumes", Scope: g.group, Uses: uses, Err: disk.Err})
	}
	if !slices.ContainsFunc(disks, func(o driver.Observation) bool { return o.Err == nil }) {
		k.unverified.Insert(g.groupID())
	}
	for _, op := range operations {
		if slices.Contains(op.uses, driver.ForVolumes) {
			k.test(ctx, g, op.Permission, g.groupID(), uses)
		}
	}
}

// test reports one permission on the scope with this ID.
func (k *check) test(ctx context.Context, g *resourceGroup, permission, id string, uses []driver.Use, pools ...string) {
	v, ok := k.observed[scopedPermission{id, permission}]
	if !ok {
		v = k.lookUp(ctx, g, permission, id)
	}
	k.results.AddPermission(driver.Permission{Name: permission, Scope: g.scopeName(id), Uses: uses, Access: v.access, Detail: v.detail, Remedy: v.remedy, Pools: pools})
}

// scopeName shortens the ID of one of the subscription's resource groups to its name, and leaves other IDs whole.
func (c *client) scopeName(id string) string {
	if name, ok := strings.CutPrefix(id, groupID(c.subscription, "")); ok && name != "" && !strings.Contains(name, "/") {
		return name
	}
	return id
}

// scopeID is the inverse of scopeName.
func (c *client) scopeID(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	return groupID(c.subscription, name)
}
