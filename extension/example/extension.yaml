# Registers the extension with gardener-operator. Apply it to the runtime cluster, with your registry and version.
# Use "kubectl apply --server-side": the annotation of a plain apply has no room for a large policy.
apiVersion: operator.gardener.cloud/v1alpha1
kind: Extension
metadata:
  name: shoot-mcm-driver
  annotations:
    security.gardener.cloud/pod-security-enforce: restricted
spec:
  resources:
    - kind: Extension
      type: shoot-mcm-driver
      clusterCompatibility: [shoot]
      # Turns the driver on for every Shoot that does not set disabled: true.
      # autoEnable: [shoot]
  deployment:
    extension:
      helm:
        ociRepository:
          ref: registry.example.com/charts/shoot-mcm-driver:v0.1.0
      values: &values
        image:
          repository: registry.example.com/gardener-extension-shoot-mcm-driver
        driver:
          image:
            repository: registry.example.com/mcm-driver
          settings:
            tagResyncPeriod: 10m
        # The policy reaches every Shoot that has the extension within seconds, so preview an edit first with
        # "driver plan --policy" on this file. {} asks for no tags. To enforce some, write for example:
        #   enforced:
        #     vm:
        #       cluster: ${project}-${shoot}
        policy: |
          {}
    admission:
      runtimeCluster:
        helm:
          ociRepository:
            ref: registry.example.com/charts/shoot-mcm-driver-admission-runtime:v0.1.0
      virtualCluster:
        helm:
          ociRepository:
            ref: registry.example.com/charts/shoot-mcm-driver-admission-virtual:v0.1.0
      # The garden must judge Shoots by the policy that the seeds apply.
      values: *values
