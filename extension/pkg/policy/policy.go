// Package policy applies the landscape's policy to Gardener's Shoots.
package policy

import (
	"encoding/json"
	"fmt"
	"strings"

	v1beta1helper "github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Clouds are those that the driver serves. Their names are Gardener's provider types.
var Clouds = plan.Clouds{awstags.Rules, azuretags.Rules, gcptags.Rules}

// Unsupported says why the driver cannot run in a Shoot, as a condition's reason and message. Both are empty if it
// can. The other functions here take only such Shoots.
func Unsupported(shoot *gardencorev1beta1.Shoot) (reason, message string) {
	switch provider := shoot.Spec.Provider; {
	case v1beta1helper.IsWorkerless(shoot):
		return "NoWorkers", "the Shoot has no workers, so it has no VMs to tag"
	case Rules(shoot) == nil:
		return "UnsupportedCloud", fmt.Sprintf("the driver serves %s, and the Shoot's provider is %s", strings.Join(Clouds.Names(), ", "), tags.Quote(provider.Type))
	case v1beta1helper.IsShootSelfHosted(provider.Workers):
		return "SelfHosted", "the Shoot is self-hosted, so its owner could edit the operator's policy"
	}
	return "", ""
}

// Rules returns the tag rules of a Shoot's cloud.
func Rules(shoot *gardencorev1beta1.Shoot) *tags.Rules {
	return Clouds.Find(shoot.Spec.Provider.Type)
}

// ReadOwner reads a providerConfig, which may be nil. If there are problems, the result asks for nothing.
func ReadOwner(shoot *gardencorev1beta1.Shoot, providerConfig *runtime.RawExtension) (shootpolicy.Owner, []shootpolicy.Problem) {
	return shootpolicy.ReadOwner(Rules(shoot), ptr.Deref(providerConfig, runtime.RawExtension{}).Raw)
}

// Landscape is the operator's policy for all Shoots.
type Landscape = shootpolicy.Landscape

// Resolve returns what the landscape's policy says for one Shoot. It fails if the overrides add up to a bad policy.
func Resolve(landscape *Landscape, shoot *gardencorev1beta1.Shoot) (shootpolicy.OperatorPart, error) {
	return landscape.Resolve(factsOf(shoot))
}

// Merge returns a Shoot's policy.
func Merge(operator shootpolicy.OperatorPart, shoot *gardencorev1beta1.Shoot, owner shootpolicy.Owner) (*tags.Policy, error) {
	return shootpolicy.Merge(Rules(shoot), operator, factsOf(shoot), owner)
}

// OptOutWarnings says which settings, its own or the policy's, each worker's new VMs will lack without the driver. The
// policy may be nil.
func OptOutWarnings(shoot *gardencorev1beta1.Shoot, merged *tags.Policy) ([]string, error) {
	// With the extension disabled, no setting would count.
	enabled := *shoot
	enabled.Spec.Extensions = nil
	text, err := json.Marshal(&enabled)
	if err != nil {
		return nil, err
	}
	return plan.OptOutWarnings(text, Clouds, merged)
}

func factsOf(shoot *gardencorev1beta1.Shoot) shootpolicy.Shoot {
	return shootpolicy.Shoot{
		Name: shoot.Name, Namespace: shoot.Namespace, TechnicalID: shoot.Status.TechnicalID,
		Seed: ptr.Deref(shoot.Spec.SeedName, ""), Purpose: string(ptr.Deref(shoot.Spec.Purpose, "")),
	}
}
