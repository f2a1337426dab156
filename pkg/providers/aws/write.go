package aws

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// maxResourceIDs is EC2's limit per CreateTags or DeleteTags.
const maxResourceIDs = 1000

// writeKey is equal for the writes that one request can carry.
type writeKey struct {
	client *client
	change [sha256.Size]byte
}

// writeRequest is one machine's changes that differ only in their resource.
type writeRequest []*driver.Change

// Write joins one batch per distinct change, and then waits for them all.
func (r *resources) Write(ctx context.Context, changes []driver.Change) []error {
	requests, positions := map[writeKey]writeRequest{}, map[writeKey][]int{}
	for i := range changes {
		// fmt prints a map in key order.
		key := writeKey{r.client, sha256.Sum256(fmt.Appendf(nil, "%q %q", changes[i].Set, changes[i].Remove))}
		requests[key], positions[key] = append(requests[key], &changes[i]), append(positions[key], i)
	}
	waits := map[writeKey]func() ([]error, error){}
	for key, request := range requests {
		waits[key] = r.provider.writes.Start(ctx, key, request)
	}
	errs := make([]error, len(changes))
	for key, wait := range waits {
		results, err := wait()
		for n, i := range positions[key] {
			if errs[i] = err; err == nil {
				errs[i] = results[n]
			}
		}
	}
	return errs
}

func writeBatch(ctx context.Context, key writeKey, requests []writeRequest) [][]error {
	var targets []*target
	results := make([][]error, len(requests))
	for i, request := range requests {
		results[i] = make([]error, len(request))
		for j, change := range request {
			targets = append(targets, &target{kind: change.Resource.Kind, id: change.Resource.Name, result: &results[i][j]})
		}
	}
	change := requests[0][0]
	for chunk := range slices.Chunk(targets, maxResourceIDs) {
		deliver(chunk, func(ids []string) error { return key.client.writeTags(ctx, ids, change) })
	}
	return results
}

func (c *client) writeTags(ctx context.Context, ids []string, change *driver.Change) error {
	// DeleteTags without tags deletes every tag, and the SDK does not object.
	if (len(change.Set) == 0) == (len(change.Remove) == 0) || slices.Contains(change.Remove, "") {
		return errors.New("a change must either set or remove tags, and name them")
	}
	if len(change.Set) > 0 {
		return c.tagCall(ctx, createTags, func() error {
			_, err := c.api.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: tagList(change.Set)})
			return err
		})
	}
	// Without a Value the key goes whatever it holds.
	keys := make([]types.Tag, len(change.Remove))
	for i, key := range change.Remove {
		keys[i].Key = &key
	}
	return c.tagCall(ctx, deleteTags, func() error {
		_, err := c.api.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: keys})
		return err
	})
}
