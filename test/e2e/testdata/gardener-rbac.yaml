# The permissions that Gardener v1.150 gives MCM's pod, in the seed and in the Shoot, for the user SHOOT.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: SHOOT, namespace: SHOOT}
rules:
  - apiGroups: [machine.sapcloud.io]
    resources:
      [machines, machineclasses, machinesets, machinedeployments,
       machines/status, machineclasses/status, machinesets/status, machinedeployments/status]
    verbs: &all [create, get, list, watch, patch, update, delete, deletecollection]
  - {apiGroups: [""], resources: [secrets], verbs: *all}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [get, list, create, patch, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [machine-controller, machine-controller-manager]
    verbs: [get, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: SHOOT}
rules:
  - apiGroups: [""]
    resources: [nodes, nodes/status, endpoints, replicationcontrollers, pods, persistentvolumes, persistentvolumeclaims]
    verbs: &all [create, get, list, watch, patch, update, delete, deletecollection]
  - {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets, deployments], verbs: *all}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: *all}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: SHOOT, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete, get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: SHOOT, namespace: SHOOT}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: SHOOT}
subjects: [{kind: User, name: SHOOT}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: SHOOT, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: SHOOT}
subjects: [{kind: User, name: SHOOT}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: SHOOT}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: SHOOT}
subjects: [{kind: User, name: SHOOT}]
