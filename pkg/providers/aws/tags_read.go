package aws

import (
	"context"
	"fmt"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const (
	// maxFilterValues is EC2's limit for all the filters of one request.
	maxFilterValues = 200
	// maxResults is the largest page that a Describe call may ask for. DescribeVolumes returns 500 at most.
	maxResults int32 = 1000

	nameFilter = "tag:" + nameKey
)

// reader reads one type of resource. It always uses filters, because one unknown ID in an ID list would fail the
// request for all.
type reader struct {
	account *account
	op      operation
	// describe reads one page. It returns the IDs of the subjects that the page was about, and the next token.
	describe func(ctx context.Context, filters []types.Filter, token *string) (subjectIDs []string, next *string, err error)
	idFilter string
	// byName finds a machine's resources by their Name tag, which leaves out CSI volumes and CNI interfaces.
	byName bool
	// listing selects all such resources of the cluster. It is nil where a listing would save no requests.
	listing []types.Filter

	// err is the first error, after which nothing more is read. unread holds the IDs of the subjects that it left out.
	err    error
	unread map[string]bool
}

// subject is an instance or a persistent volume that a reader looks for. Only an instance has a name.
type subject struct{ id, name string }

// machineReaders returns readers that fill the inventory. clusterKeys are the tag keys to list the cluster by.
func (a *account) machineReaders(seen *inventory, clusterKeys []string) (instances, volumes, nics *reader) {
	var listing []types.Filter
	if len(clusterKeys) > 0 && len(clusterKeys) <= maxFilterValues {
		listing = []types.Filter{filter("tag-key", clusterKeys...)}
	}
	instances, volumes, nics = a.instanceReader(seen.addInstances), a.volumeReader(seen.addVolumes), a.nicReader(seen.addNICs)
	// Volumes are not listed: CSI volumes carry the cluster's key too, and a page holds only 500.
	instances.listing, nics.listing = listing, listing
	volumes.byName, nics.byName = true, true
	return instances, volumes, nics
}

// instanceReader returns a reader that hands each page to add.
func (a *account) instanceReader(add func(*ec2.DescribeInstancesOutput) (subjectIDs []string)) *reader {
	r := &reader{account: a, op: describeInstances, idFilter: "instance-id"}
	r.describe = func(ctx context.Context, filters []types.Filter, token *string) ([]string, *string, error) {
		page, err := a.client.api.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: filters, NextToken: token, MaxResults: new(maxResults)})
		if err != nil {
			return nil, nil, err
		}
		return add(page), page.NextToken, nil
	}
	return r
}

// nicReader returns a reader that hands each page to add.
func (a *account) nicReader(add func(*ec2.DescribeNetworkInterfacesOutput) (subjectIDs []string)) *reader {
	r := &reader{account: a, op: describeNICs, idFilter: "network-interface-id"}
	r.describe = func(ctx context.Context, filters []types.Filter, token *string) ([]string, *string, error) {
		page, err := a.client.api.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{Filters: filters, NextToken: token, MaxResults: new(maxResults)})
		if err != nil {
			return nil, nil, err
		}
		return add(page), page.NextToken, nil
	}
	return r
}

// volumeReader returns a reader that hands each page to add.
func (a *account) volumeReader(add func(*ec2.DescribeVolumesOutput) (subjectIDs []string)) *reader {
	r := &reader{account: a, op: describeVolumes, idFilter: "volume-id"}
	r.describe = func(ctx context.Context, filters []types.Filter, token *string) ([]string, *string, error) {
		page, err := a.client.api.DescribeVolumes(ctx, &ec2.DescribeVolumesInput{Filters: filters, NextToken: token, MaxResults: new(maxResults)})
		if err != nil {
			return nil, nil, err
		}
		return add(page), page.NextToken, nil
	}
	return r
}

// readSubjects lists the cluster for as long as that saves requests, and then asks for the remaining subjects 200 at a time.
func (r *reader) readSubjects(ctx context.Context, subjects []subject) {
	r.unread = make(map[string]bool, len(subjects))
	for _, s := range subjects {
		r.unread[s.id] = true
	}
	if r.listing != nil {
		r.listCluster(ctx)
	}
	rest := slices.DeleteFunc(slices.Clone(subjects), func(s subject) bool { return !r.unread[s.id] })
	for chunk := range slices.Chunk(rest, maxFilterValues) {
		name, values := r.idFilter, make([]string, len(chunk))
		for i, s := range chunk {
			if values[i] = s.id; r.byName {
				name, values[i] = nameFilter, s.name
			}
		}
		if r.readAll(ctx, filter(name, values...)); r.err != nil {
			return
		}
		for _, s := range chunk {
			delete(r.unread, s.id)
		}
	}
}

// listCluster stops after a page that showed fewer subjects than a filter could have named. So a small part of a
// large cluster costs one page more than filters alone, and never the whole listing.
func (r *reader) listCluster(ctx context.Context) {
	for token := (*string)(nil); len(r.unread) > maxFilterValues; {
		before := len(r.unread)
		shown, next := r.readPage(ctx, r.listing, token)
		for _, id := range shown {
			delete(r.unread, id)
		}
		if token = next; token == nil || before-len(r.unread) < maxFilterValues {
			return
		}
	}
}

func (r *reader) readIDs(ctx context.Context, ids []string) {
	for chunk := range slices.Chunk(ids, maxFilterValues) {
		r.readAll(ctx, filter(r.idFilter, chunk...))
	}
}

func (r *reader) readAll(ctx context.Context, only types.Filter) {
	used := map[string]bool{}
	for token := (*string)(nil); r.err == nil; {
		if _, token = r.readPage(ctx, []types.Filter{only}, token); token == nil {
			return
		}
		// To end the list here instead would report the resources on its later pages as gone.
		if used[*token] {
			r.err = fmt.Errorf("%s failed: EC2 repeated a page token", r.op.Permission)
		}
		used[*token] = true
	}
}

// readPage returns no token after the last page, or after an error.
func (r *reader) readPage(ctx context.Context, filters []types.Filter, token *string) (subjectIDs []string, next *string) {
	r.err = r.account.call(ctx, r.op.Operation, func(ctx context.Context) (err error) {
		subjectIDs, next, err = r.describe(ctx, filters, token)
		return err
	})
	if isDenial(r.err) {
		r.err = driver.Refusal(driver.PermissionDenied, r.err.Error())
	}
	return subjectIDs, unlessZero(sdk.ToString(next))
}
