# The extension's own image. The repository is required. The tag, or digest, defaults to the chart's version.
image:
  repository: ""
  tag: ""
replicas: 2
resources:
  requests:
    cpu: 10m
    memory: 64Mi

# This chart takes "driver" and "policy" too, since it shares its values with the virtual garden's chart, which uses them.

# gardener-operator sets these.
gardener:
  runtimeCluster:
    priorityClassName: ""
  virtualCluster:
    namespace: ""
