# Of a Node it writes only the conditions.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mcm-driver-tags
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # The rest is needed only if the policy tags volumes. Of a PersistentVolume it writes two annotations.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mcm-driver-tags
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: mcm-driver-tags
subjects:
  - kind: ServiceAccount
    name: mcm-driver-tags
