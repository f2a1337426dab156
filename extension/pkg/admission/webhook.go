// Package admission refuses, in the garden, a Shoot edit that brings a bad tag, setting or providerConfig.
package admission

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	extensionswebhook "github.com/gardener/gardener/extensions/pkg/webhook"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/policy"
)

const (
	// enabledLabel is put on a Shoot by gardener-apiserver, also if the extension is enabled automatically.
	enabledLabel = v1beta1constants.LabelExtensionExtensionTypePrefix + v1alpha1.ExtensionType
	maxMessages  = 10
)

// Values returns the last good values of the operator. The landscape is nil if there are none.
type Values func() (landscape *policy.Landscape, allowNetworkTags []string)

// handler takes the values anew for each request.
type handler struct {
	values Values
}

// New returns the webhook. It has a handler of its own because Gardener's cannot return warnings.
func New(values Values) *extensionswebhook.Webhook {
	return &extensionswebhook.Webhook{
		Name:           "shoots",
		Path:           "/shoots",
		Action:         extensionswebhook.ActionValidating,
		Target:         extensionswebhook.TargetSeed,
		Types:          []extensionswebhook.Type{{Obj: &gardencorev1beta1.Shoot{}}},
		ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{enabledLabel: "true"}},
		// This webhook only gives early advice, as the seed checks everything again. Its outage must not keep
		// anyone from scaling, hibernating or deleting a Shoot.
		FailurePolicy: new(admissionregistrationv1.Ignore),
		Webhook:       &admission.Webhook{Handler: handler{values}},
	}
}

// Handle lets an edit that it cannot judge through, as an outage would, and warns about it.
func (h handler) Handle(_ context.Context, request admission.Request) admission.Response {
	var v validator
	v.landscape, v.allowNetworkTags = h.values()
	verdict, err := v.judgeRequest(request)
	switch {
	case err != nil:
		return admission.Allowed("").WithWarnings(v1alpha1.ExtensionType + " could not check this Shoot: " + err.Error())
	case len(verdict.introduced) > 0:
		return admission.Denied(strings.Join(limited(verdict.introduced), "\n"))
	}
	return admission.Allowed("").WithWarnings(limited(verdict.existing)...)
}

func (v *validator) judgeRequest(request admission.Request) (verdict, error) {
	var shoot, old gardencorev1beta1.Shoot
	if err := json.Unmarshal(request.Object.Raw, &shoot); err != nil {
		return verdict{}, err
	}
	if len(request.OldObject.Raw) > 0 {
		if err := json.Unmarshal(request.OldObject.Raw, &old); err != nil {
			return verdict{}, err
		}
	}
	return v.judge(&shoot, &old)
}

func limited(messages []string) []string {
	if len(messages) <= maxMessages {
		return messages
	}
	return append(messages[:maxMessages:maxMessages], fmt.Sprintf(`and %d more, which "driver plan" lists`, len(messages)-maxMessages))
}
