apiVersion: v1
kind: ServiceAccount
metadata: {{- include "operator.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "operator.metadata" . | nindent 2 }}
rules:
  - apiGroups: [operator.fairlead.dev]
    resources: [fairleads]
    verbs: [get, list, watch]
  - apiGroups: [operator.fairlead.dev]
    resources: [fairleadapis, fairleaddecisionengines, fairleadappliers]
    verbs: [get, list, watch, create, update]
  - apiGroups: [operator.fairlead.dev]
    resources: [fairleads/status, fairleadapis/status, fairleaddecisionengines/status, fairleadappliers/status]
    verbs: [patch]
  # A cluster with OwnerReferencesPermissionEnforcement asks this of whoever creates an object with an owner.
  - apiGroups: [operator.fairlead.dev]
    resources: [fairleads/finalizers, fairleadapis/finalizers, fairleaddecisionengines/finalizers, fairleadappliers/finalizers]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, update]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [services, serviceaccounts]
    verbs: [get, list, watch, create, update]
  # It never patches one, but can grant the install Job only what it has itself.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fairlead-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "operator.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "operator.name" . }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote .Release.Namespace }}, name: {{ include "operator.name" . }}}
