apiVersion: apps/v1
kind: Deployment
metadata:
  name: machine-controller-manager
  labels:
    app.kubernetes.io/name: machine-controller-manager
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: machine-controller-manager
  template:
    metadata:
      labels:
        app.kubernetes.io/name: machine-controller-manager
      annotations:
        kubectl.kubernetes.io/default-container: driver
    spec:
      serviceAccountName: machine-controller-manager
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      # Without --target-kubeconfig, the Nodes join the cluster that this pod runs in.
      containers:
        - name: machine-controller-manager
          image: europe-docker.pkg.dev/gardener-project/public/gardener/machine-controller-manager:v0.63.1
          args:
            - --control-kubeconfig=inClusterConfig
            - --namespace=$(NAMESPACE)
            - --kube-api-qps=100
            - --kube-api-burst=200
            - --port=10258
            - --v=2
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: metrics
              containerPort: 10258
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            initialDelaySeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 30m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
        - name: driver
          image: mcm-driver
          args:
            - --control-kubeconfig=inClusterConfig
            - --namespace=$(NAMESPACE)
            - --kube-api-qps=100
            - --kube-api-burst=200
            - --port=10259
            - --v=2
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: providermetrics
              containerPort: 10259
          livenessProbe:
            httpGet:
              path: /healthz
              port: providermetrics
            initialDelaySeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /healthz
              port: providermetrics
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 30m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
