package aws

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// visibilityDelay is how long to wait for a volume or network interface that EC2 does not know yet.
const visibilityDelay = 2 * time.Second

// resourceID matches an ID, with its type if it ends an ARN. The first group is the ID alone.
var resourceID = regexp.MustCompile(`\b(?:[a-z-]+/)?((?:i|vol|eni)-[0-9a-f]{8,})\b`)

// Write returns no tags, since EC2's reply shows none.
func (a *account) Write(ctx context.Context, change driver.Change) (*driver.TagSet, error) {
	return nil, a.send(ctx, change, false)
}

// Check sends the write as a DryRun. EC2 checks the caller's rights, and does not promise to apply tag policies.
func (a *account) Check(ctx context.Context, change driver.Change) error {
	return a.send(ctx, change, true)
}

func (a *account) send(ctx context.Context, change driver.Change, dryRun bool) error {
	ids, err := idsOf(change.Resources)
	if err != nil {
		return err
	}
	// DeleteTags without tags deletes every tag, and the SDK does not object.
	if _, unnamed := change.Remove[""]; unnamed || (len(change.Set) == 0) == (len(change.Remove) == 0) {
		return errors.New("a change must either set or remove tags, and name them")
	}
	op := operationFor(change).Operation
	op.Writes = !dryRun
	err = a.call(ctx, op, func(ctx context.Context) error {
		if err := a.client.writeTags(ctx, ids, change, dryRun); !dryRun || !wouldSucceed(err) {
			return err
		}
		return nil
	})
	if f, ok := errors.AsType[*failure](err); ok {
		return f.ofWrite(change.Resources)
	}
	return err
}

func operationFor(change driver.Change) operation {
	if len(change.Remove) > 0 {
		return deleteTags
	}
	return createTags
}

func (c *client) writeTags(ctx context.Context, ids []string, change driver.Change, dryRun bool) (err error) {
	if len(change.Remove) > 0 {
		// Because each value is given, even an empty one, EC2 removes a tag only if it still holds that value.
		_, err = c.api.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: tagList(change.Remove), DryRun: unlessZero(dryRun)})
	} else {
		_, err = c.api.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: tagList(change.Set), DryRun: unlessZero(dryRun)})
	}
	return err
}

func idsOf(resources []driver.Resource) ([]string, error) {
	ids := make([]string, len(resources))
	for i, r := range resources {
		switch r.Kind {
		case driver.Instance, driver.Disk, driver.NIC, driver.Volume:
			ids[i] = r.Name
		default:
			return nil, fmt.Errorf("EC2 has no resource of the kind %q", r.Kind)
		}
	}
	return ids, nil
}

// ofWrite returns the error for a failed write to these resources. Its text names none of them, because it may
// be shown for other resources that are refused alike.
func (f *failure) ofWrite(resources []driver.Resource) error {
	message := resourceID.ReplaceAllString(f.Error(), "…")
	switch reason := tagReasons[f.code]; {
	case !f.aboutRequest():
		return errors.New(message)
	case f.aboutID():
		return f.ofMissing(resources)
	case reason != "":
		refusal := driver.Refusal(reason, message)
		// IAM conditions can name tag keys.
		refusal.TagRefusal = refusal.TagRefusal || f.code == codeUnauthorized
		return refusal
	}
	return errors.New(message)
}

func (f *failure) ofMissing(resources []driver.Resource) error {
	// The next read shows whether a volume or network interface is gone or only lags.
	missing := driver.Postponed(visibilityDelay, "a volume or network interface to become visible ("+f.code+")")
	switch {
	case f.code == codeNoInstance:
		missing = driver.Refusal(driver.VMNotFound, "the instance is terminated or unknown to EC2 ("+f.code+")")
	case slices.ContainsFunc(resources, func(r driver.Resource) bool { return r.Kind == driver.Volume }):
		missing = driver.Refusal(driver.VMNotFound, "the volume is deleted or unknown to EC2 ("+f.code+")")
	}
	for _, match := range resourceID.FindAllStringSubmatch(f.words, -1) {
		if slices.ContainsFunc(resources, func(r driver.Resource) bool { return r.Name == match[1] }) {
			missing.Culprits = append(missing.Culprits, match[1])
		}
	}
	return missing
}
