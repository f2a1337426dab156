# MCM's core with this sidecar, in no namespace. Apply ../standalone, or a copy of it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - control-rbac.yaml
  - target-rbac.yaml
  - deployment.yaml
