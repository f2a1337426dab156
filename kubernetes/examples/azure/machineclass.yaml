# The fields are described in docs/reference/azure.md.
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata:
  name: "web-azure"
  namespace: "machines"
provider: "Azure"
secretRef:
  name: "azure"
  namespace: "machines"
providerSpec:
  location: "northeurope"
  resourceGroup: "example"
  subnetInfo:
    vnetName: "example"
    subnetName: "example-nodes"
  properties:
    zone: 1
    hardwareProfile:
      vmSize: "Standard_D2s_v5"
    osProfile:
      adminUsername: "core"
      linuxConfiguration:
        disablePasswordAuthentication: true
    storageProfile:
      imageReference:
        urn: "examplecorp:examplelinux:stable:1.2.3"
      osDisk:
        createOption: "FromImage"
        caching: "None"
        diskSizeGB: 50
        managedDisk:
          storageAccountType: "StandardSSD_LRS"
  tags:
    # MCM deletes every VM with these two that has no Machine, so the cluster's name must be its own.
    kubernetes.io-cluster-example: "1"
    kubernetes.io-role-node: "1"
    environment: "production"
