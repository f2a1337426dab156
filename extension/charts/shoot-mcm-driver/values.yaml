# The extension's own image. The repository is required. The tag, or digest, defaults to the chart's version.
image:
  repository: ""
  tag: ""
replicas: 2
resources:
  requests:
    cpu: 20m
    memory: 128Mi

driver:
  # The image that replaces the provider's sidecar. The seeds must be able to pull it without a secret.
  image:
    repository: ""
    tag: ""
  # The driver's flags: tagResyncPeriod, tagQuotaShare, settingsTrialPeriod, allowNetworkTags, allowTokenFiles,
  # allowTokenHosts, azureEndpoint and gcpEndpoint.
  settings: {}
  # Other variables for the sidecar, such as HTTPS_PROXY.
  env: {}

# The landscape's policy, as text. Values may use ${shoot}, ${project}, ${seed} and ${purpose}.
# An empty text counts as a mistake, and leaves the last good policy in force. Only "{}" takes the tags off.
policy: ""
