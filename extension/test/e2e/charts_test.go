package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/internal/chartvalues"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

func TestTheOperatorsExtensionExampleFitsItsCRD(t *testing.T) {
	e := parallel(t)
	example, err := world.Example("extension.yaml")
	e.must(err)
	e.must(world.Client.Create(e.ctx, example, client.DryRunAll, client.FieldValidation("Strict")))
	for chart, path := range map[string][]string{
		landscape.SeedChart.Chart: {"extension"}, landscape.RuntimeChart.Chart: {"admission", "runtimeCluster"}, landscape.VirtualChart.Chart: {"admission", "virtualCluster"},
	} {
		ref, _, _ := unstructured.NestedString(example.Object, slices.Concat([]string{"spec", "deployment"}, path, []string{"helm", "ociRepository", "ref"})...)
		if !strings.Contains(ref, "/"+chart+":") {
			t.Errorf("%v names %q, want the chart %s", path, ref, chart)
		}
	}
}

func TestThePodsAreRestrictedAndTheirServicesAreWhereTheWebhooksPoint(t *testing.T) {
	e := parallel(t)
	restricted := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "restricted-", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}}
	e.must(world.Client.Create(e.ctx, restricted))
	var mutating admissionregistrationv1.MutatingWebhookConfiguration
	var validating admissionregistrationv1.ValidatingWebhookConfiguration
	for server, configuration := range map[*landscape.Server]client.Object{&world.Controller: &mutating, &world.Admission: &validating} {
		deployment := server.Deployment
		pod := deployment.Spec.Template
		e.must(client.IgnoreAlreadyExists(world.Client.Create(e.ctx, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: pod.Spec.PriorityClassName}})))
		e.eventually(func() error {
			return world.Client.Create(e.ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: restricted.Name, Name: "pod"}, Spec: pod.Spec}, client.DryRunAll)
		})

		// Gardener's library gives the Service that it calls the configuration's name.
		e.must(world.Client.Get(e.ctx, client.ObjectKey{Name: deployment.Name}, configuration))
		var service corev1.Service
		e.must(world.Client.Get(e.ctx, client.ObjectKey{Namespace: deployment.Namespace, Name: configuration.GetName()}, &service))
		port := service.Spec.Ports[0]
		if !labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) || port.Port != 443 || port.TargetPort.IntVal != 10250 {
			t.Errorf("the Service %s has %+v", service.Name, service.Spec)
		}
		// Uninstalling must take the configuration along, or it would block MCM for good.
		if owners := configuration.GetOwnerReferences(); len(owners) != 1 || !strings.HasPrefix(owners[0].Name, "extension-shoot-mcm-driver") {
			t.Errorf("%s is owned by %v", configuration.GetName(), owners)
		}
	}
	if d := world.Admission.Deployment; !slices.Contains(d.Spec.Template.Spec.Containers[0].Args, "--webhook-config-url="+d.Name+"."+d.Namespace) {
		t.Errorf("the garden would not call the admission's Service: %v", d.Spec.Template.Spec.Containers[0].Args)
	}
}

func TestTheRolesReachNoCredentialsAndNoOtherWorkload(t *testing.T) {
	e := parallel(t)
	const controlPlane = "shoot--docks--any"
	for _, server := range []*landscape.Server{&world.Controller, &world.Admission} {
		for _, request := range []authorizationv1.ResourceAttributes{
			{Verb: "get", Resource: "secrets", Namespace: controlPlane, Name: "cloudprovider"},
			{Verb: "list", Resource: "secrets", Namespace: controlPlane},
			{Verb: "create", Resource: "secrets", Namespace: controlPlane},
			{Verb: "list", Resource: "secrets", Namespace: "garden"},
			{Verb: "list", Group: "apps", Resource: "deployments"},
			{Verb: "patch", Group: "apps", Resource: "deployments", Namespace: controlPlane, Name: "kube-apiserver"},
			{Verb: "delete", Group: "machine.sapcloud.io", Resource: "machines", Namespace: controlPlane, Name: "any"},
			{Verb: "patch", Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations", Name: "gardener-extension-provider-aws"},
			{Verb: "update", Group: "core.gardener.cloud", Resource: "shoots", Namespace: "garden-docks", Name: "any"},
		} {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: server.User, ResourceAttributes: &request}}
			e.must(world.Client.Create(e.ctx, review))
			if review.Status.Allowed {
				t.Errorf("%s may do %+v", server.User, request)
			}
		}
	}
}

func TestTheDriverReadsEachSettingAndRefusesNoneThatTheExtensionTakes(t *testing.T) {
	e := parallel(t)
	// The driver checks its flags before it opens this file.
	const kubeconfig = "no-such-kubeconfig"
	start := func(variables ...corev1.EnvVar) string {
		cmd := exec.CommandContext(e.ctx, world.Driver, "--control-kubeconfig="+kubeconfig, "--target-kubeconfig=none", "--namespace=any",
			"--address=127.0.0.1", fmt.Sprint("--port=", stack.FreePort()))
		cmd.Env = []string{}
		for _, variable := range variables {
			cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
		}
		output, _ := cmd.CombinedOutput()
		return string(output)
	}
	const endpoint = "https://api.example.com"
	variables := chartvalues.Driver{Settings: chartvalues.Settings{
		TagResyncPeriod: "1ns", TagQuotaShare: new(1000.0), AllowNetworkTags: []string{"team-*", "a b"}, AllowTokenFiles: []string{"/var/run/*/token"},
		AllowTokenHosts: []string{"sts.example.com"}, SettingsTrialPeriod: "1ns", AzureEndpoint: endpoint, GCPEndpoint: endpoint,
	}}.Variables()
	if output := start(variables...); !strings.Contains(output, kubeconfig) {
		t.Errorf("the driver refused %v: %s", variables, output)
	}
	for _, variable := range variables {
		variable.Value = `["`
		if output := start(variable); strings.Contains(output, kubeconfig) {
			t.Errorf("the driver does not read %s", variable.Name)
		}
	}
}
