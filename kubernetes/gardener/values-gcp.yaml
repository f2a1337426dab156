# Helm values for gardener-extension-provider-gcp. They replace the sidecar of every Shoot that it serves.
imageVectorOverwrite: |
  images:
    - name: machine-controller-manager-provider-gcp
      repository: registry.example.com/mcm-driver
      tag: dev
