# Runs the driver, which alone talks to the cloud, in a container of its own behind a Unix socket.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # This comes first, since a merge reorders the containers.
  - target:
      kind: Deployment
      name: machine-controller-manager
    patch: |-
      - op: test
        path: /spec/template/spec/containers/1/name
        value: driver
      - op: add
        path: /spec/template/spec/containers/1/args/-
        value: --driver-endpoint=unix:///run/mcm-driver/driver.sock
  - path: deployment.yaml
