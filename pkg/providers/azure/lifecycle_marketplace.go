package azure

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// marketplaceLifetime lets the launches of one scale-up share their lookups.
const marketplaceLifetime = 10 * time.Minute

// agreement keeps its properties raw, because Azure wants back all that it signed.
type agreement struct {
	ID         string                     `json:"id,omitempty"`
	Name       string                     `json:"name,omitempty"`
	Type       string                     `json:"type,omitempty"`
	Properties map[string]json.RawMessage `json:"properties"`
}

func (a agreement) accepted() bool {
	return string(a.Properties["accepted"]) == "true"
}

// planOf returns an image's purchase plan in the form that a VM needs, or nil if it has none.
func planOf(found armcompute.VirtualMachineImage) *armcompute.Plan {
	plan := value(found.Properties).Plan
	if plan == nil {
		return nil
	}
	return &armcompute.Plan{Name: plan.Name, Product: plan.Product, Publisher: plan.Publisher}
}

// acceptTerms accepts the terms of the OS image's purchase plan, if it has one, and notes the plan.
func (l *launch) acceptTerms(ctx context.Context) error {
	source := l.spec.Properties.StorageProfile.ImageReference
	u, ok := l.spec.termsImage()
	if !ok {
		return nil
	}
	found, f := l.marketplaceImage(ctx, u)
	if f != nil {
		return marketplaceError("get image "+source.URN, f)
	}
	if l.plan = planOf(found); l.plan == nil {
		return nil
	}
	link := l.termsLink(l.plan)
	if _, accepted := l.marketplace.Get(link); accepted {
		return nil
	}
	terms := agreement{Properties: map[string]json.RawMessage{}}
	if f := l.call(ctx, getTerms.at(link), &terms); f != nil {
		return marketplaceError("get the marketplace terms of "+source.URN, f)
	}
	if !terms.accepted() {
		terms.Properties["accepted"] = json.RawMessage("true")
		if f := l.call(ctx, request{op: putTerms, link: link, body: terms}, &terms); f != nil {
			return internal("accept the marketplace terms of "+source.URN, f)
		}
	}
	l.marketplace.Set(link, true, marketplaceLifetime)
	return nil
}

// forgetTerms makes the next launch check the terms again, since someone may have cancelled them.
func (l *launch) forgetTerms() {
	if l.plan != nil {
		l.marketplace.Delete(l.termsLink(l.plan))
	}
}

func (c *client) termsLink(plan *armcompute.Plan) string {
	return fmt.Sprintf("/subscriptions/%s/providers/Microsoft.MarketplaceOrdering/offerTypes/virtualmachine/publishers/%s/offers/%s/plans/%s/agreements/current?api-version=%s",
		url.PathEscape(c.subscription), url.PathEscape(value(plan.Publisher)), url.PathEscape(value(plan.Product)), url.PathEscape(value(plan.Name)), agreementVersion)
}

func (c *client) imageLink(location string, u urn) string {
	return fmt.Sprintf("/subscriptions/%s/providers/Microsoft.Compute/locations/%s/publishers/%s/artifacttypes/vmimage/offers/%s/skus/%s/versions/%s?api-version=%s",
		url.PathEscape(c.subscription), url.PathEscape(location), url.PathEscape(u.publisher), url.PathEscape(u.offer), url.PathEscape(u.sku), url.PathEscape(u.version), computeVersion)
}

func (l *launch) marketplaceImage(ctx context.Context, u urn) (found armcompute.VirtualMachineImage, _ *failure) {
	link := l.imageLink(l.spec.Location, u)
	if known, ok := l.marketplace.Get(link); ok {
		return known.(armcompute.VirtualMachineImage), nil
	}
	f := l.call(ctx, getImage.at(link), &found)
	if f == nil {
		l.marketplace.Set(link, found, marketplaceLifetime)
	}
	return found, f
}

func marketplaceError(action string, f *failure) error {
	err := driver.AsError(internal(action, f))
	if f.absent() || f.is("ImageNotFound", "PlatformImageNotFound", "ArtifactNotFound") {
		err.Code = codes.NotFound
	}
	return err
}
