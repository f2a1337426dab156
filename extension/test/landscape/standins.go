package landscape

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	extensionswebhook "github.com/gardener/gardener/extensions/pkg/webhook"
	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	"github.com/gardener/gardener/pkg/component/nodemanagement/machinecontrollermanager"
	"github.com/gardener/gardener/pkg/extensions"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const (
	// UpstreamImage is the image that the provider's webhook puts in.
	UpstreamImage = "registry.example.com/machine-controller-manager-provider:upstream"
	// ProviderRunsLast, as a namespace's label, makes the provider's webhook run under a name that sorts after ours.
	ProviderRunsLast = "landscape.example.com/provider-runs-last"
)

// startStandIns registers the providers' webhooks.
func (l *Landscape) startStandIns(ctx context.Context) error {
	l.standIns = httptest.NewUnstartedServer(&admission.Webhook{Handler: admission.HandlerFunc(l.mutateDeployment)})
	l.standIns.Config.ErrorLog = log.New(io.Discard, "", 0)
	l.standIns.StartTLS()

	hooks := map[string]admissionregistrationv1.MutatingWebhook{
		"gardener-extension-zz-cloud": l.providerWebhook(metav1.LabelSelectorRequirement{Key: ProviderRunsLast, Operator: metav1.LabelSelectorOpExists}),
	}
	for _, cloud := range []string{"aws", "azure", "gcp", "openstack"} {
		hooks["gardener-extension-provider-"+cloud] = l.providerWebhook(
			metav1.LabelSelectorRequirement{Key: ProviderRunsLast, Operator: metav1.LabelSelectorOpDoesNotExist},
			metav1.LabelSelectorRequirement{Key: v1beta1constants.LabelShootProvider, Operator: metav1.LabelSelectorOpIn, Values: []string{cloud}},
		)
	}
	for name, hook := range hooks {
		if err := l.Client.Create(ctx, &admissionregistrationv1.MutatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: []admissionregistrationv1.MutatingWebhook{hook},
		}); err != nil {
			return err
		}
	}
	return nil
}

func (l *Landscape) providerWebhook(namespaces ...metav1.LabelSelectorRequirement) admissionregistrationv1.MutatingWebhook {
	return admissionregistrationv1.MutatingWebhook{
		Name:              "deployments.landscape.example.com",
		NamespaceSelector: &metav1.LabelSelector{MatchExpressions: namespaces},
		ObjectSelector:    &metav1.LabelSelector{MatchLabels: map[string]string{v1beta1constants.LabelExtensionProviderMutatedByControlplaneWebhook: "true"}},
		ClientConfig: admissionregistrationv1.WebhookClientConfig{
			URL:      new(l.standIns.URL),
			CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: l.standIns.Certificate().Raw}),
		},
		Rules: []admissionregistrationv1.RuleWithOperations{{
			Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create, admissionregistrationv1.Update},
			Rule:       admissionregistrationv1.Rule{APIGroups: []string{"apps"}, APIVersions: []string{"*"}, Resources: []string{"deployments"}},
		}},
		AdmissionReviewVersions: []string{"v1"},
		SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
		TimeoutSeconds:          new(int32(30)),
	}
}

func (l *Landscape) mutateDeployment(ctx context.Context, request admission.Request) admission.Response {
	var deployment appsv1.Deployment
	if err := json.Unmarshal(request.Object.Raw, &deployment); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	// What was just decoded encodes.
	before, _ := json.Marshal(deployment)
	if err := l.injectProvider(ctx, &deployment); err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	after, _ := json.Marshal(deployment)
	return admission.PatchResponseFromRaw(before, after)
}

// injectProvider makes the two calls that each provider extension makes in its ensurer.
func (l *Landscape) injectProvider(ctx context.Context, deployment *appsv1.Deployment) error {
	shoot, err := extensions.GetShoot(ctx, l.Client, deployment.Namespace)
	if err != nil {
		return err
	}
	container := machinecontrollermanager.ProviderSidecarContainer(shoot, deployment.Namespace, "provider-"+shoot.Spec.Provider.Type, UpstreamImage)
	if shoot.Spec.Provider.Type == "azure" {
		container.Args = append(container.Args, "--machine-pv-reattach-timeout=150s")
	}
	pod := &deployment.Spec.Template.Spec
	pod.Containers = extensionswebhook.EnsureContainerWithName(pod.Containers, container)
	return nil
}
