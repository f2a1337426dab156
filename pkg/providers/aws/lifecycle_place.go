package aws

import (
	"cmp"
	"context"
	"path"
	"regexp"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// EC2 gives the same answer for an instance that is long gone and for one in another region or account. A class and its
// Secret can be edited under a running instance, so this file decides where to ask, and whether to believe that answer.

// maxSightings is above the number of instances in any cluster.
const maxSightings = 16384

// leadingRegion matches a region's name, also at the start of the name of one of its zones.
var leadingRegion = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-\d+`)

// regionOf returns the region that a providerID names, or else the class's.
func regionOf(providerID, classRegion string) string {
	named := path.Base(path.Dir(providerID))
	if named == classRegion {
		return named
	}
	return cmp.Or(leadingRegion.FindString(named), classRegion)
}

// connectTo is connect for a call about a Machine whose instance may exist already.
func (p *Provider) connectTo(machine *v1alpha1.Machine, class *v1alpha1.MachineClass, secret *corev1.Secret) (*spec, *client, error) {
	s, err := readSpec(class.ProviderSpec.Raw, (*spec).checkLookup)
	if err != nil {
		return nil, nil, err
	}
	c, err := p.clientIn(regionOf(machine.Spec.ProviderID, s.Region), secret)
	return s, c, err
}

// sighting is where a lookup showed a live instance. A providerID does not hold the account, so this is all there is to
// go by. MCM's search for orphans shows all of a cluster's instances, from the start of the process on.
type sighting struct {
	accountID string
	// quotaOwner is that of the client which made the lookup.
	quotaOwner string
}

func (c *client) noteSighting(vm *instance, accountID string) {
	if vm.gone || accountID == "" {
		c.sightings.Remove(vm.id)
		return
	}
	c.sightings.Add(vm.id, sighting{accountID, c.quotaOwner})
}

// checkAccount is for an instance that EC2 does not know. It fails if the instance was seen in another account than the
// client's. That costs a call only if the credentials have changed since.
func (c *client) checkAccount(ctx context.Context, id string) error {
	entry, _ := c.sightings.Get(id)
	seen, ok := entry.(sighting)
	if !ok || seen.quotaOwner == c.quotaOwner {
		return nil
	}
	// IAM cannot deny this action.
	caller, err := c.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return failed("sts:GetCallerIdentity", err).as(codes.Internal)
	}
	if present := sdk.ToString(caller.Account); present != seen.accountID {
		return driver.Errorf(codes.FailedPrecondition,
			"instance %s is in the AWS account %s, and the Secret's credentials are now for %s; restore credentials for its account", id, seen.accountID, present)
	}
	return nil
}
