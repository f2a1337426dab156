apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: garden-gardener-extension-admission-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
  labels:
    prometheus: garden
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gardener-extension-admission-shoot-mcm-driver
  endpoints:
    - port: metrics
      relabelings:
        # With the feature gate PrometheusHealthChecks, a target that is down makes the garden unhealthy.
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_ready], regex: "true"}
        - {action: replace, targetLabel: job, replacement: gardener-extension-admission-shoot-mcm-driver}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: garden-gardener-extension-admission-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
  labels:
    prometheus: garden
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
