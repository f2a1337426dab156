# Captured from a cluster that ran the driver at commit cbb85ff, without managedFields. Do not edit.
machine:
  metadata:
    annotations:
      machinepriority.machine.sapcloud.io: "3"
      provider.gardener.cloud/owned-tags: '{"version":2,"revision":2,"tags":{"backup":{"values":[{"value":"daily","kind":"disk","by":"policy"}],"written":"2027-01-02T12:51:24Z"},"cost":{"values":[{"value":"4711","by":"enforced"}],"written":"2027-01-02T12:51:24Z"},"team":{"values":[{"value":"red","dropped":true},{"value":"blue"}],"new":true,"written":"2027-01-02T12:51:24Z"},"tier":{"values":[{"value":"gold","by":"class"}],"written":"2027-01-02T12:51:24Z"}},"network":{"gcp2":{"values":[{"value":"","by":"class"}],"written":"2027-01-02T12:51:24Z"}},"resources":["VM
        gcp2-web-88f4b-b8pkg","disk gcp2-web-88f4b-b8pkg","disk gcp2-web-88f4b-b8pkg-1","network
        tags of gcp2-web-88f4b-b8pkg"]}'
    creationTimestamp: "2027-01-02T12:51:23Z"
    finalizers:
    - machine.sapcloud.io/machine-controller-manager
    generateName: gcp2-web-88f4b-
    generation: 3
    labels:
      machine-template-hash: "449060482"
      name: gcp2-web
      node: gcp2-web-88f4b-b8pkg
    name: gcp2-web-88f4b-b8pkg
    namespace: gcp2
    ownerReferences:
    - apiVersion: machine.sapcloud.io/v1alpha1
      blockOwnerDeletion: true
      controller: true
      kind: MachineSet
      name: gcp2-web-88f4b
      uid: b332d5a8-ed5b-4d23-af72-889fb918acc2
    resourceVersion: "267"
    uid: 21499e15-7783-461e-b959-65db6e7af20c
  spec:
    class:
      kind: MachineClass
      name: gcp2-web
    nodeTemplate:
      metadata:
        labels:
          provider.gardener.cloud/tag/vm/team: blue
      spec: {}
    providerID: gce:///sim-oi7dfdfyg4ab/europe-west3-a/gcp2-web-88f4b-b8pkg
  status:
    conditions:
    - lastHeartbeatTime: "2027-01-02T12:51:23Z"
      lastTransitionTime: "2027-01-02T12:51:23Z"
      reason: KubeletReady
      status: "True"
      type: Ready
    - lastHeartbeatTime: "2027-01-02T12:51:25Z"
      lastTransitionTime: "2027-01-02T12:51:23Z"
      message: 3 tags on the VM and 4 on 2 disks; 1 network tag (revision 2) (tags
        84fc8e9a-8b4e4899-cab236ee)
      reason: Synced
      status: "True"
      type: VMTagsSynced
    currentStatus:
      lastUpdateTime: "2027-01-02T12:51:23Z"
      phase: Running
    lastOperation:
      description: Machine gcp2-web-88f4b-b8pkg successfully joined the cluster in
        970.712167ms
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
      kubernetes.io/hostname: gcp2-web-88f4b-b8pkg
      node.gardener.cloud/machine-name: gcp2-web-88f4b-b8pkg
    name: gcp2-web-88f4b-b8pkg
    resourceVersion: "266"
    uid: 1a53c8b7-e599-488e-8330-7ab916d828f2
  spec:
    providerID: gce:///sim-oi7dfdfyg4ab/europe-west3-a/gcp2-web-88f4b-b8pkg
  status:
    conditions:
    - lastHeartbeatTime: "2027-01-02T12:51:25Z"
      lastTransitionTime: "2027-01-02T12:51:23Z"
      message: 3 tags on the VM and 4 on 2 disks; 1 network tag (revision 2) (tags
        84fc8e9a-8b4e4899-cab236ee)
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
  canIpForward: true
  disks:
  - autoDelete: true
    boot: true
    image: projects/example-images/global/images/example-linux
    labels:
      k8s-cluster-name: gcp2
      name: gcp2
      tier: gold
    sizeGb: 50
    type: pd-balanced
  - autoDelete: true
    boot: false
    labels:
      k8s-cluster-name: gcp2
      name: gcp2
      tier: gold
    sizeGb: 100
    type: pd-balanced
  labels:
    k8s-cluster-name: gcp2
    name: gcp2
    tier: gold
  machineType: n2-standard-4
  metadata:
  - key: block-project-ssh-keys
    value: "TRUE"
  networkInterfaces:
  - disableExternalIP: true
    subnetwork: gcp2-nodes
  region: europe-west3
  scheduling:
    automaticRestart: true
    onHostMaintenance: MIGRATE
    preemptible: false
  serviceAccounts:
  - email: mcm@sim-oi7dfdfyg4ab.iam.gserviceaccount.com
    scopes:
    - https://www.googleapis.com/auth/compute
  tags:
  - gcp2
  - kubernetes-io-cluster-gcp2
  - kubernetes-io-role-node
  zone: europe-west3-a
volume:
  metadata:
    annotations:
      provider.gardener.cloud/owned-tags: '{"version":2,"revision":2,"tags":{"backup":{"values":[{"value":"daily","kind":"volume","by":"policy"}],"written":"2027-01-02T12:51:24Z"},"cost":{"values":[{"value":"4711","kind":"volume","by":"enforced"}],"written":"2027-01-02T12:51:24Z"},"team":{"values":[{"value":"red","kind":"volume","dropped":true,"gone":true},{"value":"blue","kind":"volume"}],"written":"2027-01-02T12:51:27Z"}},"resources":["volume
        pv-gcp2-data"]}'
      provider.gardener.cloud/tag-status: 'Synced: 3 tags on volume pv-gcp2-data (namespace
        gcp2, uid f268073c-59dc-4a3c-9dd9-9b55eac2ab16) (revision 2) (tags 8aff56f4-35ca6e20)'
      pv.kubernetes.io/provisioned-by: csi.example.com
    creationTimestamp: "2027-01-02T12:51:21Z"
    finalizers:
    - kubernetes.io/pv-protection
    name: pv-gcp2-data
    resourceVersion: "271"
    uid: f268073c-59dc-4a3c-9dd9-9b55eac2ab16
  spec:
    accessModes:
    - ReadWriteOnce
    capacity:
      storage: 10Gi
    claimRef:
      apiVersion: v1
      kind: PersistentVolumeClaim
      name: data
      namespace: gcp2
      uid: ce02fc7f-fc49-487e-baff-32890ac10f98
    csi:
      driver: pd.csi.storage.gke.io
      volumeHandle: projects/sim-oi7dfdfyg4ab/zones/europe-west3-a/disks/pv-gcp2-data
    persistentVolumeReclaimPolicy: Retain
    volumeMode: Filesystem
  status:
    lastPhaseTransitionTime: "2027-01-02T12:51:21Z"
    phase: Pending
