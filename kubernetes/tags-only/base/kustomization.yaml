# The tag controller alone, beside an upstream sidecar. Apply ../standalone or ../gardener.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - trials.yaml
  - deployment.yaml
