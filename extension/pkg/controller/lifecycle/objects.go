package lifecycle

import (
	"context"
	"encoding/base64"
	"fmt"

	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/monitoring"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// monitoringName is the name of the ServiceMonitor, the PrometheusRule and the dashboard's ConfigMap. The chart's
// ClusterRole allows only this one.
const monitoringName = "extension-" + v1alpha1.ExtensionType

const serviceMonitor = `
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
spec:
  selector:
    matchLabels: {app: kubernetes, role: machine-controller-manager}
  endpoints:
    - port: providermetrics
      # Under Gardener's job name, the two scrapes would write the same "up" series.
      relabelings:
        - {action: replace, targetLabel: job, replacement: mcm-driver}
      metricRelabelings:
        - {action: keep, sourceLabels: [__name__], regex: '` + monitoring.KeptMetrics + `'}
`

// secretData is the content of the policy's Secret. Without a policy, the Secret is left as it is.
type secretData struct {
	policy, notice string
}

// objects returns all that the extension keeps in a control plane's namespace, the policy's Secret first.
func objects(namespace string, secret secretData) ([]*unstructured.Unstructured, error) {
	encoded := map[string]string{tags.PolicyKey: base64.StdEncoding.EncodeToString([]byte(secret.policy))}
	if secret.notice != "" {
		encoded[tags.NoticeKey] = base64.StdEncoding.EncodeToString([]byte(secret.notice))
	}
	forPrometheus := map[string]string{"prometheus": "shoot"}
	var all []*unstructured.Unstructured
	for _, o := range []struct {
		name, manifest string
		labels, data   map[string]string
	}{
		{tags.PolicySecret, "{apiVersion: v1, kind: Secret}", nil, encoded},
		{monitoringName, serviceMonitor, forPrometheus, nil},
		{monitoringName, monitoring.PrometheusRule, forPrometheus, nil},
		{
			monitoringName, "{apiVersion: v1, kind: ConfigMap}",
			map[string]string{v1beta1constants.LabelPrefixMonitoringDashboard + "shoot": "true"}, map[string]string{"mcm-driver.json": monitoring.Dashboard},
		},
	} {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(o.manifest), object); err != nil {
			return nil, err
		}
		object.SetNamespace(namespace)
		object.SetName(o.name)
		object.SetLabels(o.labels)
		if o.data != nil {
			if err := unstructured.SetNestedStringMap(object.Object, o.data, "data"); err != nil {
				return nil, err
			}
		}
		all = append(all, object)
	}
	return all, nil
}

// apply uses server-side apply, which changes nothing when it is repeated. It skips what this process has written
// already, so that an edit of the values costs one write for each Shoot that it concerns.
func (a *actuator) apply(ctx context.Context, namespace string, secret secretData) error {
	// A write that fails may still have landed, so nothing is known until all have succeeded.
	last, monitored := a.written.LoadAndDelete(namespace)
	all, err := objects(namespace, secret)
	if err != nil {
		return err
	}
	if monitored {
		all = all[:1]
	}
	if last == secret || secret.policy == "" {
		all = all[1:]
	}
	for _, object := range all {
		if err := a.seed.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner(v1alpha1.ExtensionType), client.ForceOwnership); err != nil {
			return fmt.Errorf("apply the %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	a.written.Store(namespace, secret)
	return nil
}

// remove is safe while a driver still runs, because a missing policy removes no tag.
func (a *actuator) remove(ctx context.Context, namespace string) error {
	a.written.Delete(namespace)
	all, err := objects(namespace, secretData{})
	if err != nil {
		return err
	}
	for _, object := range all {
		if err := a.seed.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}
