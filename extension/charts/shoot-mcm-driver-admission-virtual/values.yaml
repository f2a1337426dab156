# Give these two the values that the seed's chart has. Of the settings, only allowNetworkTags is used.
driver:
  settings: {}
  env: {}
policy: ""

# gardener-operator sets these.
gardener:
  virtualCluster:
    serviceAccount:
      name: ""
      namespace: ""
