{{- /*
The Job sets the hub up and fills a Secret for each Deployment. It is no hook: with --wait, Helm would run a
post-install hook only after pods that wait for it, and a pre-install one before the bundled hub exists.
*/}}
{{- $name := include "fairlead.name" . }}
{{- $installer := printf "%s-install" $name }}
{{- $accounts := include "fairlead.deployments" . | fromJson | keys | sortAlpha }}
{{- $metadata := include "fairlead.metadata" (list $ $installer "install") | nindent 2 }}
{{- range $accounts }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "fairlead.metadata" (list $ (printf "%s-%s" $name .) .) | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, patch]
    resourceNames:
      {{- range $accounts }}
      - {{ $name }}-{{ . }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $installer }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote .Release.Namespace }}, name: {{ $installer }}}
---
{{- /* A Job runs once and cannot change, so each revision has its own. Rendered without Helm, the revision is always 1. */}}
{{- $digest := list .Release.Revision .Chart.Version .Values | toJson | sha256sum | trunc 8 }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "fairlead.metadata" (list $ (printf "%s-%s" $installer $digest) "install") | nindent 2 }}
spec:
  backoffLimit: 20
  template:
    metadata:
      labels: {{- include "fairlead.selector" (list $ "install") | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "fairlead.ownPod" . | nindent 6 }}
      serviceAccountName: {{ $installer }}
      restartPolicy: OnFailure
      containers:
        - {{ include "fairlead.container" . | indent 10 | trim }}
          args:
            - install
            - --kubeconfig=/etc/fairlead/hub/kubeconfig
            {{- range $accounts }}
            - --credentials={{ . }}={{ $name }}-{{ . }}
            {{- end }}
          resources: {{ toJson .Values.resources }}
      volumes:
        - name: hub
          secret:
            secretName: {{ include "fairlead.adminSecret" . | quote }}
            items:
              - {key: kubeconfig, path: kubeconfig}
