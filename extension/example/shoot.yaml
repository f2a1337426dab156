# A Shoot that turns the driver on and asks for tags. It leaves out what only its cloud's provider extension needs.
apiVersion: core.gardener.cloud/v1beta1
kind: Shoot
metadata:
  name: harbor
  namespace: garden-docks
spec:
  cloudProfile: {kind: CloudProfile, name: aws}
  credentialsBindingName: aws
  region: eu-west-1
  kubernetes: {version: 1.34.3}
  networking: {type: calico, nodes: 10.250.0.0/16}
  extensions:
    - type: shoot-mcm-driver
      # Optional.
      providerConfig:
        apiVersion: mcm-driver.extensions.gardener.cloud/v1alpha1
        kind: Config
        tags:
          vm: {team: "blue"}
          volume: {team: "blue"}
        claimKeys: [app]
  provider:
    type: aws
    workers:
      - name: web
        minimum: 2
        maximum: 4
        machine:
          type: m5.large
          image: {name: gardenlinux, version: 1877.0.0}
        annotations:
          vm.tag.provider.gardener.cloud/tier: "frontend"
