# Helm values for gardener-extension-provider-azure. They replace the sidecar of every Shoot that it serves.
imageVectorOverwrite: |
  images:
    - name: machine-controller-manager-provider-azure
      repository: registry.example.com/mcm-driver
      tag: dev
