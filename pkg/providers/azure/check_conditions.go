package azure

import (
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// condition says which classes need a permission, and on what.
type condition struct {
	// when is the wording in the documentation. It is empty if every class needs the permission on its resource group.
	when string
	// scopes returns the IDs on which a class needs the permission. Blank IDs do not count.
	scopes func(*checkedClass) []string
}

var (
	always   = condition{"", func(c *checkedClass) []string { return []string{c.groupID()} }}
	onSubnet = condition{"Always, on the subnet", func(c *checkedClass) []string { return []string{c.subnetID(c.spec)} }}

	onIdentity = condition{"`identityID` is set, on that identity", func(c *checkedClass) []string {
		return []string{c.spec.Properties.IdentityID}
	}}
	onAvailabilitySet = condition{"The class names an availability set, on that set", func(c *checkedClass) []string {
		id, _ := c.spec.Properties.sets()
		return []string{id}
	}}
	onScaleSet = condition{"The class names a scale set, on that set", func(c *checkedClass) []string {
		_, id := c.spec.Properties.sets()
		return []string{id}
	}}
	onCapacityReservation = condition{"`capacityReservationGroupID` is set, on that group", func(c *checkedClass) []string {
		return []string{c.spec.Properties.CapacityReservation.GroupID}
	}}

	withSettings = condition{"The pool changes a field in place", func(c *checkedClass) []string {
		return scopeIf(len(c.settings) > 0, c.groupID())
	}}
	onChangedIdentity = condition{"`identityID` is followed, on that identity", func(c *checkedClass) []string {
		return scopeIf(c.changes(identityPath), c.spec.Properties.IdentityID)
	}}
	onChangedReservation = condition{"Running VMs are to join a group, on that group", func(c *checkedClass) []string {
		return scopeIf(c.changes(reservationPath) && c.spec.Properties.Zone != nil, c.spec.Properties.CapacityReservation.GroupID)
	}}

	withImageDisks = condition{"A data disk has an `imageRef`", func(c *checkedClass) []string {
		return scopeIf(len(c.spec.imageDisks()) > 0, c.groupID())
	}}
	withMarketplaceImage = condition{"A data disk's image is a `urn`, or the OS image is one and `skipMarketplaceAgreement` is not set; on the subscription",
		func(c *checkedClass) []string { return scopeIf(len(c.marketplaceImages()) > 0, c.subscriptionID()) }}
	withPurchasePlan = condition{"The OS image has a purchase plan and `skipMarketplaceAgreement` is not set; on the subscription",
		func(c *checkedClass) []string { return scopeIf(c.mayHavePlan, c.subscriptionID()) }}
	withOpenTerms = condition{"The terms of that purchase plan are not accepted yet; on the subscription",
		func(c *checkedClass) []string { return scopeIf(c.mayHavePlan && !c.termsAccepted, c.subscriptionID()) }}
)

func scopeIf(needed bool, id string) []string {
	if !needed {
		return nil
	}
	return []string{id}
}

func onImages(imageType string) condition {
	return condition{"An image's `id` is of this type, on that image", func(c *checkedClass) []string {
		ids := []string{c.spec.Properties.StorageProfile.ImageReference.ID}
		for _, disk := range c.spec.imageDisks() {
			ids = append(ids, disk.ImageRef.ID)
		}
		return slices.DeleteFunc(ids, func(text string) bool {
			id, err := arm.ParseResourceID(text)
			return err != nil || !strings.EqualFold(id.ResourceType.String(), imageType)
		})
	}}
}

// checkedClass is the class of a pool whose permissions are being tested.
type checkedClass struct {
	*resourceGroup
	spec     *spec
	pool     string
	settings []settings.Want
	// mayHavePlan and termsAccepted are what the check has read about the OS image. If it could not read the image or
	// its terms, it assumes that a launch needs to accept them.
	mayHavePlan, termsAccepted bool
}

// changes reports whether the pool has the driver change a field in place.
func (c *checkedClass) changes(path string) bool {
	return slices.ContainsFunc(c.settings, func(want settings.Want) bool { return want.Path == path })
}

// marketplaceImages returns the images that a launch looks up.
func (c *checkedClass) marketplaceImages() (images []urn) {
	if u, ok := c.spec.termsImage(); ok {
		images = append(images, u)
	}
	for _, disk := range c.spec.imageDisks() {
		if u, ok := disk.ImageRef.urn(); ok {
			images = append(images, u)
		}
	}
	return images
}
