apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: "web-azure"
  namespace: "machines"
spec:
  replicas: 2
  strategy:
    type: "RollingUpdate"
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      name: "web-azure"
  template:
    metadata:
      labels:
        name: "web-azure"
    spec:
      class:
        kind: "MachineClass"
        name: "web-azure"
      # An edit here retags the running VMs. Quote every value: one unquoted number stops MCM.
      nodeTemplate:
        metadata:
          labels:
            provider.gardener.cloud/tag/vm/team: "blue"
            vm.tag.provider.gardener.cloud/cost-center: "4711"
          annotations:
            vm.tag.provider.gardener.cloud/owner: "jo@example.com"
            provider.gardener.cloud/vm-tags: |
              "acme:business/unit": "R&D"
