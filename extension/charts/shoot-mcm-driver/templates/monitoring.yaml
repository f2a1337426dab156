# Only the seed's Prometheus may reach an extension's pods, and only the aggregate one sends alerts. So the first
# scrapes the pods, and the second copies the result and has the rules.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: seed-gardener-extension-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
  labels:
    prometheus: seed
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gardener-extension-shoot-mcm-driver
  endpoints:
    - port: metrics
      relabelings:
        # With gardenlet's feature gate PrometheusHealthChecks, a target that is down makes the seed unhealthy.
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_ready], regex: "true"}
        - {action: replace, targetLabel: job, replacement: gardener-extension-shoot-mcm-driver}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: aggregate-gardener-extension-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
  labels:
    prometheus: aggregate
spec:
  namespaceSelector:
    matchNames: [garden]
  selector:
    matchLabels: {app: prometheus, role: monitoring, name: seed}
  endpoints:
    - port: web
      path: /federate
      params:
        match[]: ['{job="gardener-extension-shoot-mcm-driver", __name__=~"up|mcm_driver_extension_.+"}']
      honorLabels: true
      honorTimestamps: false
      relabelings:
        - {action: replace, targetLabel: job, replacement: shoot-mcm-driver-federation}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: aggregate-gardener-extension-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
  labels:
    prometheus: aggregate
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
