// Package v1alpha1 names the extension, and the conditions that it reports. The providerConfig is read by the
// driver's package shootpolicy, since "driver plan" reads it too.
package v1alpha1

import (
	v1beta1helper "github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/internal/extensionstate"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
)

// ExtensionType is the type under a Shoot's spec.extensions. gardenlet gives the Extension this name too.
const ExtensionType = shootpolicy.ExtensionType

// Conditions of the Extension in the seed. gardenlet passes none of them on to the Shoot.
const (
	// PolicyWritten is True once the driver may run, and False for a Shoot that the extension leaves alone.
	PolicyWritten gardencorev1beta1.ConditionType = "PolicyWritten"
	// ProviderConfigValid is False while the last good providerConfig is used instead of the current one.
	ProviderConfigValid gardencorev1beta1.ConditionType = "ProviderConfigValid"
	// ValuesValid is False while the Shoot keeps the last good "policy" or "driver" instead of the chart's value.
	ValuesValid gardencorev1beta1.ConditionType = "ValuesValid"
	// OptingOut holds the time at which the extension began to put the upstream sidecar back.
	OptingOut gardencorev1beta1.ConditionType = "OptingOut"
)

// Reasons for which ValuesValid is False. If several hold, it has the first.
const (
	InvalidPolicy    = "InvalidPolicy"
	InvalidOverrides = "InvalidOverrides"
	InvalidDriver    = "InvalidDriver"
)

// StateOf returns what an Extension keeps of its last good inputs. Of a state that cannot be read, nothing is known.
func StateOf(ex *extensionsv1alpha1.Extension) extensionstate.State {
	state, err := extensionstate.Decode(ptr.Deref(ex.Status.State, runtime.RawExtension{}).Raw)
	if err != nil {
		return extensionstate.State{Format: extensionstate.Format}
	}
	return state
}

// HasPolicy reports whether the controller has written the policy of an Extension's Shoot.
func HasPolicy(ex *extensionsv1alpha1.Extension) bool {
	condition := v1beta1helper.GetCondition(ex.Status.Conditions, PolicyWritten)
	return condition != nil && condition.Status == gardencorev1beta1.ConditionTrue
}
