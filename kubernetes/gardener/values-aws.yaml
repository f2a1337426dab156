# Helm values for gardener-extension-provider-aws. They replace the sidecar of every Shoot that it serves.
imageVectorOverwrite: |
  images:
    - name: machine-controller-manager-provider-aws
      repository: registry.example.com/mcm-driver
      tag: dev
