apiVersion: v1
kind: ServiceAccount
metadata:
  name: gardener-extension-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gardener-extension-shoot-mcm-driver
rules:
  - apiGroups: [extensions.gardener.cloud]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [extensions.gardener.cloud]
    resources: [extensions]
    verbs: [get, list, watch, patch]
  - apiGroups: [extensions.gardener.cloud]
    resources: [extensions/status]
    verbs: [patch, update]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [machine-controller-manager]
    verbs: [get, list, watch, patch]
  # The extension creates these by server-side apply, for which a name restricts "create" too.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mcm-driver-policy]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-shoot-mcm-driver]
    verbs: [create, patch, delete]
  - apiGroups: [monitoring.coreos.com]
    resources: [servicemonitors, prometheusrules]
    resourceNames: [extension-shoot-mcm-driver]
    verbs: [create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [gardener-extension-shoot-mcm-driver]
    verbs: [get, patch]
  # The rest is for the clean-up when a Shoot opts out. The two Secrets hold Gardener's kubeconfig for the Shoot.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gardener-internal, gardener]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mcm-driver-trials]
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [machine-controller, mcm-driver-tags]
    verbs: [get]
  - apiGroups: [machine.sapcloud.io]
    resources: [machines]
    verbs: [list, patch]
  - apiGroups: [machine.sapcloud.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gardener-extension-shoot-mcm-driver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gardener-extension-shoot-mcm-driver
subjects:
  - kind: ServiceAccount
    name: gardener-extension-shoot-mcm-driver
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gardener-extension-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
rules:
  # The chart's values, and the copy of the last good ones that the program keeps.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [shoot-mcm-driver-last-good-values]
    verbs: [create, patch]
  # The webhook's certificates.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [shoot-mcm-driver-leader-election, gardener-extension-heartbeat]
    verbs: [get, update, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gardener-extension-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gardener-extension-shoot-mcm-driver
subjects:
  - kind: ServiceAccount
    name: gardener-extension-shoot-mcm-driver
    namespace: {{ .Release.Namespace }}
