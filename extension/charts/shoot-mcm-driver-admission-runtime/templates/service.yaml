apiVersion: v1
kind: Service
metadata:
  name: gardener-extension-admission-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: gardener-extension-admission-shoot-mcm-driver
  annotations:
    networking.resources.gardener.cloud/from-all-webhook-targets-allowed-ports: '[{"protocol":"TCP","port":10250}]'
    networking.resources.gardener.cloud/from-all-garden-scrape-targets-allowed-ports: '[{"protocol":"TCP","port":8080}]'
spec:
  selector:
    app.kubernetes.io/name: gardener-extension-admission-shoot-mcm-driver
  ports:
    - name: webhook
      port: 443
      # A number, because Gardener derives its network policies from it.
      targetPort: 10250
    - name: metrics
      port: 8080
      targetPort: 8080
