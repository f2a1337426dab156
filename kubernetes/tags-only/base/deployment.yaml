apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcm-driver-tags
  labels:
    app.kubernetes.io/name: mcm-driver-tags
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: mcm-driver-tags
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mcm-driver-tags
    spec:
      serviceAccountName: mcm-driver-tags
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: driver
          image: mcm-driver
          args:
            - --tags-only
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
            # It only logs what it would change until this is "false".
            - name: MCM_DRIVER_DRY_RUN
              value: "true"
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
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
