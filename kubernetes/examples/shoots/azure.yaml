# The part of a Shoot that asks for tags. Copy the extension, the labels and the annotations to a Shoot of your own.
apiVersion: core.gardener.cloud/v1beta1
kind: Shoot
metadata:
  name: "example-azure"
  namespace: "garden-project"
spec:
  region: "northeurope"
  extensions:
    - type: "shoot-mcm-driver"
  provider:
    type: "azure"
    workers:
      - name: "web"
        minimum: 2
        maximum: 4
        zones: ["1"]
        machine:
          type: "Standard_D2s_v5"
        volume:
          type: "StandardSSD_LRS"
          size: "50Gi"
        # Prefer annotations: they take any value, and an edit restarts nothing.
        annotations:
          vm.tag.provider.gardener.cloud/cost-center: "4711"
          vm.tag.provider.gardener.cloud/owner: "jo@example.com"
          provider.gardener.cloud/vm-tags: |
            "acme:business/unit": "R&D"
        # Every label becomes a tag too. An edit here restarts the pool's kubelets.
        labels:
          vm.tag.provider.gardener.cloud/team: "blue"
          example.com/tier: "Gold"
