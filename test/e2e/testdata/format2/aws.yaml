# Captured from a cluster that ran the driver at commit cbb85ff, without managedFields. Do not edit.
machine:
  metadata:
    annotations:
      machinepriority.machine.sapcloud.io: "3"
      provider.gardener.cloud/owned-tags: '{"version":2,"revision":2,"tags":{"backup":{"values":[{"value":"daily","kind":"disk","by":"policy"}],"written":"2027-01-02T12:51:23Z"},"cost":{"values":[{"value":"4711","by":"enforced"}],"written":"2027-01-02T12:51:23Z"},"team":{"values":[{"value":"red","dropped":true},{"value":"blue"}],"new":true,"written":"2027-01-02T12:51:23Z"},"tier":{"values":[{"value":"gold","by":"class"}],"written":"2027-01-02T12:51:23Z"}},"resources":["NIC
        eni-0bdb06eacb8b67038","VM i-05f886360a868aadb","disk vol-056bc97f2e8ff0a16","disk
        vol-0caf0130ad5315cba"]}'
    creationTimestamp: "2027-01-02T12:51:22Z"
    finalizers:
    - machine.sapcloud.io/machine-controller-manager
    generateName: aws1-web-67688-
    generation: 3
    labels:
      machine-template-hash: "2324412958"
      name: aws1-web
      node: i-05f886360a868aadb.eu-west-1.compute.internal
    name: aws1-web-67688-9p2ks
    namespace: aws1
    ownerReferences:
    - apiVersion: machine.sapcloud.io/v1alpha1
      blockOwnerDeletion: true
      controller: true
      kind: MachineSet
      name: aws1-web-67688
      uid: 6ad0e798-99e0-4ed0-84e0-9daf70449e57
    resourceVersion: "267"
    uid: cccdd18e-ed05-4761-beb3-38610a722671
  spec:
    class:
      kind: MachineClass
      name: aws1-web
    nodeTemplate:
      metadata:
        labels:
          provider.gardener.cloud/tag/vm/team: blue
      spec: {}
    providerID: aws:///eu-west-1/i-05f886360a868aadb
  status:
    conditions:
    - lastHeartbeatTime: "2027-01-02T12:51:22Z"
      lastTransitionTime: "2027-01-02T12:51:22Z"
      reason: KubeletReady
      status: "True"
      type: Ready
    - lastHeartbeatTime: "2027-01-02T12:51:24Z"
      lastTransitionTime: "2027-01-02T12:51:22Z"
      message: 3 tags on the VM, 4 on 2 disks and 3 on 1 NIC (revision 2) (tags 84fc8e9a-d6a7fc83-1bf6c273)
      reason: Synced
      status: "True"
      type: VMTagsSynced
    currentStatus:
      lastUpdateTime: "2027-01-02T12:51:22Z"
      phase: Running
    lastOperation:
      description: Machine aws1-web-67688-9p2ks successfully joined the cluster in
        698.24214ms
      lastUpdateTime: "2027-01-02T12:51:22Z"
      state: Successful
      type: Create
node:
  metadata:
    annotations:
      node.machine.sapcloud.io/last-applied-anno-labels-taints: '{"metadata":{"labels":{"provider.gardener.cloud/tag/vm/team":"blue"}},"spec":{}}'
      volumes.kubernetes.io/controller-managed-attach-detach: "true"
    creationTimestamp: "2027-01-02T12:51:22Z"
    finalizers:
    - node.machine.sapcloud.io/machine-controller
    labels:
      kubernetes.io/hostname: i-05f886360a868aadb.eu-west-1.compute.internal
      node.gardener.cloud/machine-name: aws1-web-67688-9p2ks
    name: i-05f886360a868aadb.eu-west-1.compute.internal
    resourceVersion: "266"
    uid: 21cdbe2f-7ea8-4a3a-84c0-4baffdb4ca23
  spec:
    providerID: aws:///eu-west-1/i-05f886360a868aadb
  status:
    conditions:
    - lastHeartbeatTime: "2027-01-02T12:51:24Z"
      lastTransitionTime: "2027-01-02T12:51:22Z"
      message: 3 tags on the VM, 4 on 2 disks and 3 on 1 NIC (revision 2) (tags 84fc8e9a-d6a7fc83-1bf6c273)
      reason: Synced
      status: "True"
      type: VMTagsSynced
    - lastHeartbeatTime: "2027-01-02T12:51:22Z"
      lastTransitionTime: "2027-01-02T12:51:22Z"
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
  ami: ami-12c6146b
  blockDevices:
  - deviceName: /root
    ebs:
      deleteOnTermination: true
      encrypted: true
      volumeSize: 50
      volumeType: gp3
  - deviceName: /dev/sdf
    ebs:
      deleteOnTermination: true
      encrypted: true
      volumeSize: 100
      volumeType: gp3
  iam:
    name: nodes
  instanceMetadataOptions:
    httpPutResponseHopLimit: 2
    httpTokens: required
  machineType: m5.large
  networkInterfaces:
  - securityGroupIDs:
    - sg-00000000000000001
    subnetID: subnet-00000000000000001
  region: eu-west-1
  srcAndDstChecksEnabled: false
  tags:
    kubernetes.io/cluster/aws1: "1"
    kubernetes.io/role/node: "1"
    tier: gold
volume:
  metadata:
    annotations:
      provider.gardener.cloud/owned-tags: '{"version":2,"revision":2,"tags":{"backup":{"values":[{"value":"daily","kind":"volume","by":"policy"}],"written":"2027-01-02T12:51:23Z"},"cost":{"values":[{"value":"4711","kind":"volume","by":"enforced"}],"written":"2027-01-02T12:51:23Z"},"team":{"values":[{"value":"red","kind":"volume","dropped":true,"gone":true},{"value":"blue","kind":"volume"}],"written":"2027-01-02T12:51:25Z"}},"resources":["volume
        vol-0fe80d31fc6c61aa0"]}'
      provider.gardener.cloud/tag-status: 'Synced: 3 tags on volume vol-0fe80d31fc6c61aa0
        (namespace aws1, uid 63f6b571-522d-497f-8ca6-bdd21857463d) (revision 2) (tags
        cd62a5b8-35ca6e20)'
      pv.kubernetes.io/provisioned-by: csi.example.com
    creationTimestamp: "2027-01-02T12:51:20Z"
    finalizers:
    - kubernetes.io/pv-protection
    name: pv-aws1-data
    resourceVersion: "272"
    uid: 63f6b571-522d-497f-8ca6-bdd21857463d
  spec:
    accessModes:
    - ReadWriteOnce
    capacity:
      storage: 10Gi
    claimRef:
      apiVersion: v1
      kind: PersistentVolumeClaim
      name: data
      namespace: aws1
      uid: e549c3e1-595c-4ecf-891b-bff8719366af
    csi:
      driver: ebs.csi.aws.com
      volumeHandle: vol-0fe80d31fc6c61aa0
    persistentVolumeReclaimPolicy: Retain
    volumeMode: Filesystem
  status:
    lastPhaseTransitionTime: "2027-01-02T12:51:20Z"
    phase: Pending
