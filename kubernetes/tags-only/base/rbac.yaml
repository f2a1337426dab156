# It can neither create nor delete a Machine, and cannot hold the sidecar's lease.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mcm-driver-tags
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcm-driver-tags
rules:
  - apiGroups: [machine.sapcloud.io]
    resources: [machines]
    verbs: [get, list, watch, patch]
  - apiGroups: [machine.sapcloud.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [machine.sapcloud.io]
    resources: [machineclasses]
    verbs: [list, watch]
  # Only "driver check" reads these, to find the pools that have no Machine.
  - apiGroups: [machine.sapcloud.io]
    resources: [machinedeployments, machinesets]
    verbs: [list]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mcm-driver-trials]
    verbs: [update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # A create cannot be limited by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [mcm-driver-tags]
    verbs: [get, update]
  # It stands down while the full sidecar holds this one.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [machine-controller]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcm-driver-tags
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: mcm-driver-tags
subjects:
  - kind: ServiceAccount
    name: mcm-driver-tags
