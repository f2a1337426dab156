apiVersion: v1
kind: Service
metadata:
  name: machine-controller-manager
  labels:
    app.kubernetes.io/name: machine-controller-manager
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: machine-controller-manager
  ports:
    - name: metrics
      port: 10258
      targetPort: metrics
    - name: providermetrics
      port: 10259
      targetPort: providermetrics
    # A named port has an endpoint only where it exists: here, with the socket component.
    - name: servermetrics
      port: 10260
      targetPort: servermetrics
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: machine-controller-manager
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: machine-controller-manager
  endpoints:
    - port: metrics
    - port: providermetrics
    - port: servermetrics
