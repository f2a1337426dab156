apiVersion: apps/v1
kind: Deployment
metadata:
  name: gardener-extension-admission-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: gardener-extension-admission-shoot-mcm-driver
    high-availability-config.resources.gardener.cloud/type: server
  annotations:
    # Gardener would count a rollout that hangs against the garden, although the garden works without this webhook.
    # The chart's alerts report it instead.
    resources.gardener.cloud/skip-health-check: "true"
spec:
  replicas: {{ .Values.replicas | toJson }}
  revisionHistoryLimit: 2
  # If a new pod cannot start, the previous pods keep serving.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gardener-extension-admission-shoot-mcm-driver
  # Nothing here may depend on the values "policy" and "driver". The pods watch those in a ConfigMap.
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gardener-extension-admission-shoot-mcm-driver
        networking.gardener.cloud/to-dns: allowed
        networking.resources.gardener.cloud/to-virtual-garden-kube-apiserver-tcp-443: allowed
    spec:
      # It talks only to the virtual garden, with the kubeconfig that gardener-operator adds.
      automountServiceAccountToken: false
      priorityClassName: {{ .Values.gardener.runtimeCluster.priorityClassName | quote }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: extension
          image: {{ include "image" (list "image" .Values.image .Chart) | quote }}
          args:
            - admission
            - --webhook-config-mode=url
            - --webhook-config-url=gardener-extension-admission-shoot-mcm-driver.{{ .Release.Namespace }}
            - --webhook-config-namespace={{ required "gardener.virtualCluster.namespace is required" .Values.gardener.virtualCluster.namespace }}
          ports:
            - name: webhook
              containerPort: 10250
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: 8081
            initialDelaySeconds: 15
          readinessProbe:
            httpGet:
              path: /readyz
              port: 8081
            periodSeconds: 5
          # Keep answering until the Service has dropped this pod.
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: certificate
              mountPath: /tmp/webhook-certificate
      volumes:
        - name: certificate
          emptyDir:
            medium: Memory
