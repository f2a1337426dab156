{{- $account := .Values.gardener.virtualCluster.serviceAccount }}
{{- $_ := required "gardener.virtualCluster.serviceAccount.name is required" $account.name }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gardener-extension-admission-shoot-mcm-driver
# Each request brings the Shoot, so the webhook needs no right to read one.
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [gardener-extension-admission-shoot-mcm-driver]
    verbs: [get, patch]
  # The namespace owns the webhook configuration, so that uninstalling removes it.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Release.Namespace }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gardener-extension-admission-shoot-mcm-driver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gardener-extension-admission-shoot-mcm-driver
subjects:
  - kind: ServiceAccount
    name: {{ $account.name }}
    namespace: {{ $account.namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gardener-extension-admission-shoot-mcm-driver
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
    resourceNames: [admission-shoot-mcm-driver-leader-election]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gardener-extension-admission-shoot-mcm-driver
  namespace: {{ .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gardener-extension-admission-shoot-mcm-driver
subjects:
  - kind: ServiceAccount
    name: {{ $account.name }}
    namespace: {{ $account.namespace }}
