package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var (
	// deniedAction matches the permission that a refusal names.
	deniedAction = regexp.MustCompile(`not authorized to perform: ([a-z0-9-]+:[A-Za-z0-9]+)`)
	// deniedRole matches the role in a refusal of iam:PassRole.
	deniedRole = regexp.MustCompile(`on resource: (arn:[a-z-]+:iam::\d+:role/[\w+=,.@/-]+)`)
)

func (c *regionCheck) testTagWrites(ctx context.Context, scope string, resources []driver.Resource) {
	ids, _ := idsOf(resources)
	if len(ids) == 0 {
		return
	}
	tag := map[string]string{checkName: "dry-run"}
	for _, change := range []driver.Change{{Set: tag}, {Remove: tag}} {
		op := operationFor(change)
		err := c.dryRun(ctx, op, func(ctx context.Context) error { return c.client.writeTags(ctx, ids, change, true) })
		c.record(op.Permission, scope, err, "tested with the key "+checkName+" on "+strings.Join(ids, ", "))
	}
}

func (c *regionCheck) testSourceCheck(ctx context.Context, machine []driver.Resource) {
	if len(machine) == 0 || !c.anyClass((*spec).disablesSourceCheck) {
		return
	}
	i := slices.IndexFunc(machine, func(r driver.Resource) bool { return r.Kind == driver.NIC })
	if i < 0 {
		c.results.AddPermission(driver.Permission{
			Name: modifyNIC.Permission, Scope: c.region, Access: driver.NotTestable, Detail: "no network interface could be read to test it on",
		})
		return
	}
	in := sourceCheckOff(machine[i].Name)
	in.DryRun = new(true)
	c.record(modifyNIC.Permission, "", c.dryRun(ctx, modifyNIC, func(ctx context.Context) error {
		_, err := c.client.api.ModifyNetworkInterfaceAttribute(ctx, in)
		return err
	}), "")
}

func (c *regionCheck) testTermination(ctx context.Context, machine []driver.Resource) {
	if len(machine) == 0 {
		return
	}
	c.record(terminateInstances.Permission, "", c.dryRun(ctx, terminateInstances, func(ctx context.Context) error {
		_, err := c.client.api.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{machine[0].Name}, DryRun: new(true)})
		return err
	}), "")
}

// testLaunches sends each class's real request as a dry run, because IAM conditions can name any of its fields.
// Classes that differ only in their tags share one test, since launches have a small quota.
func (c *regionCheck) testLaunches(ctx context.Context, rootDevices map[string]string, machine []driver.Resource) {
	tested := map[string]bool{}
	for _, class := range c.classes {
		// Without a known root device the launch would fail anyway, but its permissions can still be tested.
		rootDevice := cmp.Or(rootDevices[class.AMI], "/dev/xvda")
		in, err := class.testLaunch(ctx, rootDevice, nil)
		if err != nil {
			c.recordLaunch(driver.Errorf(driver.CodeOf(err), "MachineClass %s: %s", tags.Quote(class.Name), driver.AsError(err).Message), "")
			continue
		}
		untagged := *in
		untagged.TagSpecifications = nil
		digest, _ := digestOf(&untagged)
		if tested[digest] {
			continue
		}
		tested[digest] = true
		note := "tested with the tags of the class and the policy"
		// IAM may require a tag that only the pool asks for. A running instance has it.
		if err = c.dryLaunch(ctx, in); isDenial(err) && len(machine) > 0 && len(machine[0].Tags) > 0 {
			if in, _ = class.testLaunch(ctx, rootDevice, machine[0].Tags); c.dryLaunch(ctx, in) == nil {
				err, note = nil, "allowed only with further tags, such as those of "+machine[0].Name
			}
		}
		c.recordLaunch(err, note)
	}
}

// testLaunch returns the class's launch as a dry run. It has the tags of the class and the policy, and those of
// extra that a pool could ask for.
func (class checkedClass) testLaunch(ctx context.Context, rootDevice string, extra map[string]string) (*ec2.RunInstancesInput, error) {
	var found findings
	if class.checkLaunch(&found); len(found) > 0 {
		return nil, found.err()
	}
	asked := make(map[string]string, len(extra))
	for key, value := range extra {
		asked[tags.Everywhere.PathPrefix()+key] = value
	}
	operator := tags.Operator{Policy: driver.PolicyOf(ctx), Namespace: class.Namespace}
	request := tags.Read(nil, asked)
	request.Pool = checkName
	plan := tags.NewPlan(awstags.Rules, request, tags.Class{Tags: class.Tags}, operator)
	in, err := class.runInput(&v1alpha1.Machine{}, rootDevice, nil, plan.Launch(checkName))
	if err != nil {
		return nil, err
	}
	in.DryRun, in.UserData = new(true), nil
	return in, nil
}

func (c *regionCheck) dryLaunch(ctx context.Context, in *ec2.RunInstancesInput) error {
	return c.dryRun(ctx, runInstances, func(ctx context.Context) error {
		_, err := c.client.api.RunInstances(ctx, in)
		return err
	})
}

// recordLaunch applies one answer to all permissions that a dry run of a launch tests. A denial counts only for the
// permission that it names, or for RunInstances if it names none.
func (c *regionCheck) recordLaunch(err error, note string) {
	if !isDenial(err) {
		for _, n := range runInstances.needs {
			if n.applies == nil {
				c.record(n.Permission, n.scope, err, note)
			}
		}
		return
	}
	denied, scope := runInstances.Permission, ""
	if named := deniedAction.FindStringSubmatch(err.Error()); named != nil {
		denied = named[1]
	}
	if denied == createTags.Permission {
		scope = atLaunch
	}
	c.record(denied, scope, err, note)
	// The refusal may name a permission that is not in the table, which the launch needs all the same.
	c.results.AddPermission(driver.Permission{Name: denied, Scope: c.region + scope, Uses: forLifecycle.Uses, Access: driver.NotTestable})
}

// grant returns an IAM policy that allows the denied actions. iam:PassRole is limited to the roles that EC2 named,
// because on all roles it would let the credentials take on any role's rights.
func grant(denied []driver.Permission) string {
	type statement struct {
		Effect           string
		Action, Resource []string
	}
	var statements []statement
	var roles []string
	for _, p := range denied {
		if p.Name == passRole {
			role := "arn:aws:iam::ACCOUNT:role/ROLE-OF-THE-INSTANCE-PROFILE"
			if named := deniedRole.FindStringSubmatch(p.Detail); named != nil {
				role = named[1]
			}
			roles = append(roles, role)
		}
	}
	if actions := slices.DeleteFunc(access.Names(denied), func(name string) bool { return name == passRole }); len(actions) > 0 {
		statements = append(statements, statement{"Allow", actions, []string{"*"}})
	}
	if slices.Sort(roles); len(roles) > 0 {
		statements = append(statements, statement{"Allow", []string{passRole}, slices.Compact(roles)})
	}
	// Strings always marshal.
	policy, _ := json.MarshalIndent(struct {
		Version   string
		Statement []statement
	}{"2012-10-17", statements}, "", "  ")
	return string(policy)
}
