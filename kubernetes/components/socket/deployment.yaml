apiVersion: apps/v1
kind: Deployment
metadata:
  name: machine-controller-manager
spec:
  template:
    spec:
      # As a native sidecar, the server starts before its client and ends after it.
      initContainers:
        - name: driver-server
          restartPolicy: Always
          image: mcm-driver
          args:
            - serve
            - --listen=unix:///run/mcm-driver/driver.sock
            - --metrics-address=:10260
            - --v=2
          volumeMounts:
            - name: socket
              mountPath: /run/mcm-driver
            # The server never calls Kubernetes. A mount here keeps the pod's token out.
            - name: no-token
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
          startupProbe:
            httpGet:
              path: /healthz
              port: servermetrics
            periodSeconds: 1
            failureThreshold: 60
          ports:
            - name: servermetrics
              containerPort: 10260
          livenessProbe:
            httpGet:
              path: /healthz
              port: servermetrics
            initialDelaySeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /healthz
              port: servermetrics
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
      containers:
        - name: driver
          volumeMounts:
            - name: socket
              mountPath: /run/mcm-driver
              readOnly: true
      volumes:
        - name: socket
          emptyDir:
            medium: Memory
            sizeLimit: 1Mi
        - name: no-token
          emptyDir: {}
