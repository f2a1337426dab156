apiVersion: v1
kind: Service
metadata:
  name: gardener-extension-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: gardener-extension-shoot-mcm-driver
  annotations:
    # The seed's API server calls the webhook, and may run outside the seed.
    networking.resources.gardener.cloud/from-world-to-ports: '[{"protocol":"TCP","port":10250}]'
    networking.resources.gardener.cloud/from-all-webhook-targets-allowed-ports: '[{"protocol":"TCP","port":10250}]'
    # These three let the seed's Prometheus, in the namespace garden, reach the metrics.
    networking.resources.gardener.cloud/from-all-seed-scrape-targets-allowed-ports: '[{"protocol":"TCP","port":8080}]'
    networking.resources.gardener.cloud/namespace-selectors: '[{"matchLabels":{"kubernetes.io/metadata.name":"garden"}}]'
    networking.resources.gardener.cloud/pod-label-selector-namespace-alias: extensions
spec:
  selector:
    app.kubernetes.io/name: gardener-extension-shoot-mcm-driver
  ports:
    - name: webhook
      port: 443
      # A number, because Gardener derives its network policies from it.
      targetPort: 10250
    - name: metrics
      port: 8080
      targetPort: 8080
