# The part of a Shoot that asks for tags. Copy the extension, the labels and the annotations to a Shoot of your own.
apiVersion: core.gardener.cloud/v1beta1
kind: Shoot
metadata:
  name: "example-aws"
  namespace: "garden-project"
spec:
  region: "eu-west-1"
  extensions:
    - type: "shoot-mcm-driver"
  provider:
    type: "aws"
    workers:
      - name: "web"
        minimum: 2
        maximum: 4
        zones: ["eu-west-1a"]
        machine:
          type: "m5.large"
        volume:
          type: "gp3"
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
