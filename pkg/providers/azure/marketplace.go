package azure

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// agreement keeps its properties raw, because Azure wants back all that it signed.
type agreement struct {
	ID         string                     `json:"id,omitempty"`
	Name       string                     `json:"name,omitempty"`
	Type       string                     `json:"type,omitempty"`
	Properties map[string]json.RawMessage `json:"properties"`
}

// acceptTerms accepts the terms of the OS image's purchase plan, if it has one, and notes the plan.
func (l *launch) acceptTerms(ctx context.Context) error {
	source := l.spec.Properties.StorageProfile.ImageReference
	u, ok := source.urn()
	if !ok || source.SkipMarketplaceAgreement {
		return nil
	}
	found, f := l.marketplaceImage(ctx, u)
	if f != nil {
		return marketplaceError("get image "+source.URN, f)
	}
	plan := value(found.Properties).Plan
	if plan == nil {
		return nil
	}
	l.plan = &armcompute.Plan{Name: plan.Name, Product: plan.Product, Publisher: plan.Publisher}

	terms := agreement{Properties: map[string]json.RawMessage{}}
	if f := call("market_place_agreement_get", func() error { return l.exchangeTerms(ctx, http.MethodGet, &terms) }); f != nil {
		return marketplaceError("get the marketplace terms of "+source.URN, f)
	}
	if string(terms.Properties["accepted"]) == "true" {
		return nil
	}
	terms.Properties["accepted"] = json.RawMessage("true")
	if f := call("market_place_agreement_create", func() error { return l.exchangeTerms(ctx, http.MethodPut, &terms) }); f != nil {
		return internal("accept the marketplace terms of "+source.URN, f)
	}
	return nil
}

func (l *launch) marketplaceImage(ctx context.Context, u urn) (armcompute.VirtualMachineImage, *failure) {
	var resp armcompute.VirtualMachineImagesClientGetResponse
	f := call("virtual_machine_image_get", func() (err error) {
		resp, err = l.images.Get(ctx, l.spec.Location, u.publisher, u.offer, u.sku, u.version, nil)
		return err
	})
	return resp.VirtualMachineImage, f
}

func (l *launch) exchangeTerms(ctx context.Context, method string, terms *agreement) error {
	path := fmt.Sprintf("subscriptions/%s/providers/Microsoft.MarketplaceOrdering/offerTypes/virtualmachine/publishers/%s/offers/%s/plans/%s/agreements/current",
		url.PathEscape(l.subscription), url.PathEscape(value(l.plan.Publisher)), url.PathEscape(value(l.plan.Product)), url.PathEscape(value(l.plan.Name)))
	req, err := runtime.NewRequest(ctx, method, runtime.JoinPaths(l.raw.Endpoint(), path)+"?api-version=2021-01-01")
	if err != nil {
		return err
	}
	if method == http.MethodPut {
		if err := runtime.MarshalAsJSON(req, terms); err != nil {
			return err
		}
	}
	resp, err := l.raw.Pipeline().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return runtime.NewResponseError(resp)
	}
	return runtime.UnmarshalAsJSON(resp, terms)
}

func marketplaceError(action string, f *failure) error {
	if f.absent() {
		return driver.Errorf(codes.NotFound, "cannot %s: %v", action, f)
	}
	return internal(action, f)
}
