# Captured from a cluster that ran the driver at commit cbb85ff, without managedFields. Do not edit.
machine:
  metadata:
    annotations:
      machinepriority.machine.sapcloud.io: "3"
      provider.gardener.cloud/owned-tags: '{"version":2,"revision":2,"tags":{"backup":{"values":[{"value":"daily","kind":"disk","by":"policy"}],"written":"2027-01-02T12:51:24Z"},"cost":{"values":[{"value":"4711","by":"enforced"}],"written":"2027-01-02T12:51:24Z"},"team":{"values":[{"value":"red","dropped":true},{"value":"blue"}],"new":true,"written":"2027-01-02T12:51:24Z"},"tier":{"values":[{"value":"gold","by":"class"}],"written":"2027-01-02T12:51:24Z"}},"resources":["NIC
        azure3-web-7f8fc-8t5b9-nic","VM azure3-web-7f8fc-8t5b9","disk azure3-web-7f8fc-8t5b9-cache-0-data-disk","disk
        azure3-web-7f8fc-8t5b9-os-disk"]}'
    creationTimestamp: "2027-01-02T12:51:23Z"
    finalizers:
    - machine.sapcloud.io/machine-controller-manager
    generateName: azure3-web-7f8fc-
    generation: 3
    labels:
      machine-template-hash: "3949797294"
      name: azure3-web
      node: azure3-web-7f8fc-8t5b9
    name: azure3-web-7f8fc-8t5b9
    namespace: azure3
    ownerReferences:
    - apiVersion: machine.sapcloud.io/v1alpha1
      blockOwnerDeletion: true
      controller: true
      kind: MachineSet
      name: azure3-web-7f8fc
      uid: b8e78418-6b09-4660-ac31-abf15648de90
    resourceVersion: "266"
    uid: ea858d90-4b5c-4b43-9aec-38e74b98a67e
  spec:
    class:
      kind: MachineClass
      name: azure3-web
    nodeTemplate:
      metadata:
        labels:
          provider.gardener.cloud/tag/vm/team: blue
      spec: {}
    providerID: azure:///northeurope/azure3-web-7f8fc-8t5b9
  status:
    conditions:
    - lastHeartbeatTime: "2027-01-02T12:51:23Z"
      lastTransitionTime: "2027-01-02T12:51:23Z"
      reason: KubeletReady
      status: "True"
      type: Ready
    - lastHeartbeatTime: "2027-01-02T12:51:25Z"
      lastTransitionTime: "2027-01-02T12:51:23Z"
      message: 3 tags on the VM, 4 on 2 disks and 3 on 1 NIC (revision 2) (tags 84fc8e9a-17f4c543-eadcab23)
      reason: Synced
      status: "True"
      type: VMTagsSynced
    currentStatus:
      lastUpdateTime: "2027-01-02T12:51:23Z"
      phase: Running
    lastOperation:
      description: Machine azure3-web-7f8fc-8t5b9 successfully joined the cluster
        in 779.018255ms
      lastUpdateTime: "2027-01-02T12:51:23Z"
      state: Successful
      type: Create
node:
  metadata:
    annotations:
      node.machine.sapcloud.io/last-applied-anno-labels-taints: '{"metadata":{"labels":{"provider.gardener.cloud/tag/vm/team":"blue"}},"spec":{}}'
      volumes.kubernetes.io/controller-managed-attach-detach: "true"
    creationTimestamp: "2027-01-02T12:51:23Z"
    finalizers:
    - node.machine.sapcloud.io/machine-controller
    labels:
      kubernetes.io/hostname: azure3-web-7f8fc-8t5b9
      node.gardener.cloud/machine-name: azure3-web-7f8fc-8t5b9
    name: azure3-web-7f8fc-8t5b9
    resourceVersion: "265"
    uid: f72f5cea-6a5b-464b-a110-d4d1d76cac46
  spec:
    providerID: azure:///northeurope/azure3-web-7f8fc-8t5b9
  status:
    conditions:
    - lastHeartbeatTime: "2027-01-02T12:51:25Z"
      lastTransitionTime: "2027-01-02T12:51:23Z"
      message: 3 tags on the VM, 4 on 2 disks and 3 on 1 NIC (revision 2) (tags 84fc8e9a-17f4c543-eadcab23)
      reason: Synced
      status: "True"
      type: VMTagsSynced
    - lastHeartbeatTime: "2027-01-02T12:51:23Z"
      lastTransitionTime: "2027-01-02T12:51:23Z"
      reason: KubeletReady
      status: "True"
      type: Ready
    daemonEndpoints:
      kubeletEndpoint:
        Port: 0
    nodeInfo:
      architecture: ""
      bootID: ""
      containerRuntimeVersion: ""
      kernelVersion: ""
      kubeProxyVersion: ""
      kubeletVersion: ""
      machineID: ""
      operatingSystem: ""
      osImage: ""
      systemUUID: ""
policy: |
  enforced: {vm: {cost: '4711'}, volume: {cost: '4711'}}
  defaults: {disk: {backup: daily}, volume: {backup: daily}}
  claimKeys: [team]
providerSpec:
  cloudConfiguration:
    name: AzurePublic
  location: northeurope
  properties:
    hardwareProfile:
      vmSize: Standard_D4s_v5
    networkProfile:
      acceleratedNetworking: true
    osProfile:
      adminUsername: core
      linuxConfiguration:
        disablePasswordAuthentication: true
        ssh:
          publicKeys:
            keyData: ssh-rsa FAKEKEY
            path: /home/core/.ssh/authorized_keys
    storageProfile:
      dataDisks:
      - caching: None
        diskSizeGB: 100
        lun: 0
        name: cache
        storageAccountType: Premium_LRS
      imageReference:
        skipMarketPlaceAgreement: true
        urn: examplecorp:examplelinux:stable:1.2.3
      osDisk:
        caching: None
        createOption: FromImage
        diskSizeGB: 50
        managedDisk:
          storageAccountType: StandardSSD_LRS
    zone: 1
  resourceGroup: azure3
  subnetInfo:
    subnetName: azure3-nodes
    vnetName: azure3
  tags:
    Name: azure3
    kubernetes.io-cluster-azure3: "1"
    kubernetes.io-role-node: "1"
    tier: gold
volume:
  metadata:
    annotations:
      provider.gardener.cloud/owned-tags: '{"version":2,"revision":2,"tags":{"backup":{"values":[{"value":"daily","kind":"volume","by":"policy"}],"written":"2027-01-02T12:51:24Z"},"cost":{"values":[{"value":"4711","kind":"volume","by":"enforced"}],"written":"2027-01-02T12:51:24Z"},"team":{"values":[{"value":"red","kind":"volume","dropped":true,"gone":true},{"value":"blue","kind":"volume"}],"written":"2027-01-02T12:51:26Z"}},"resources":["volume
        pv-azure3-data"]}'
      provider.gardener.cloud/tag-status: 'Synced: 3 tags on volume pv-azure3-data
        (namespace azure3, uid dde9790d-22fa-4cbc-994f-18cce0b6e315) (revision 2)
        (tags 1613f004-35ca6e20)'
      pv.kubernetes.io/provisioned-by: csi.example.com
    creationTimestamp: "2027-01-02T12:51:21Z"
    finalizers:
    - kubernetes.io/pv-protection
    name: pv-azure3-data
    resourceVersion: "270"
    uid: dde9790d-22fa-4cbc-994f-18cce0b6e315
  spec:
    accessModes:
    - ReadWriteOnce
    capacity:
      storage: 10Gi
    claimRef:
      apiVersion: v1
      kind: PersistentVolumeClaim
      name: data
      namespace: azure3
      uid: 309c4cc9-7212-4319-b1d3-784248afba12
    csi:
      driver: disk.csi.azure.com
      volumeHandle: /subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/azure3/providers/Microsoft.Compute/disks/pv-azure3-data
    persistentVolumeReclaimPolicy: Retain
    volumeMode: Filesystem
  status:
    lastPhaseTransitionTime: "2027-01-02T12:51:21Z"
    phase: Pending
