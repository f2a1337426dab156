apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcm-driver-tags
spec:
  template:
    metadata:
      # The network access that Gardener gives MCM.
      labels:
        networking.gardener.cloud/to-dns: allowed
        networking.gardener.cloud/to-private-networks: allowed
        networking.gardener.cloud/to-public-networks: allowed
        networking.gardener.cloud/to-runtime-apiserver: allowed
        networking.resources.gardener.cloud/to-kube-apiserver-tcp-443: allowed
    spec:
      containers:
        - name: driver
          volumeMounts:
            - name: kubeconfig
              mountPath: /var/run/secrets/gardener.cloud/shoot/generic-kubeconfig
              readOnly: true
            - name: workload-identity
              mountPath: /var/run/secrets/gardener.cloud/workload-identity
              readOnly: true
      volumes:
        # It reaches the Shoot with MCM's token.
        - name: kubeconfig
          projected:
            sources:
              - secret:
                  # The name ends in a hash. Copy it from the volumes of Deployment machine-controller-manager.
                  name: generic-token-kubeconfig-hash
                  items:
                    - key: kubeconfig
                      path: kubeconfig
              - secret:
                  name: shoot-access-machine-controller-manager
                  items:
                    - key: token
                      path: token
        # Empty unless the Shoot uses workload identity.
        - name: workload-identity
          secret:
            secretName: cloudprovider
            optional: true
            items:
              - key: token
                path: token
