# For the cluster that holds the Machines: on Gardener, each seed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policy.yaml
