# What both containers need in the namespace of the Machines.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: machine-controller-manager
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: machine-controller-manager
rules:
  - apiGroups: [machine.sapcloud.io]
    resources: [machines, machinesets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [machine.sapcloud.io]
    resources: [machinedeployments, machineclasses]
    verbs: [get, list, watch, update]
  - apiGroups: [machine.sapcloud.io]
    resources: [machines/status]
    verbs: [update, patch]
  # The finalizers are for clusters that check who may set blockOwnerDeletion.
  - apiGroups: [machine.sapcloud.io]
    resources: [machinesets/status, machinedeployments/status, machinesets/finalizers, machinedeployments/finalizers]
    verbs: [update]
  # MCM puts a finalizer on each Secret that a class names, and the sidecar creates and writes mcm-driver-trials.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # A create cannot be limited by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [machine-controller, machine-controller-manager]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: machine-controller-manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: machine-controller-manager
subjects:
  - kind: ServiceAccount
    name: machine-controller-manager
