{{- define "hub.name" -}}
{{ include "fairlead.name" . }}-hub
{{- end -}}

{{/* The DNS name of each member of etcd, as JSON. */}}
{{- define "hub.etcdHosts" -}}
{{- $etcd := printf "%s-etcd" (include "hub.name" .) -}}
{{- $hosts := list -}}
{{- range until 3 }}{{ $hosts = append $hosts (printf "%s-%d.%s.%s.svc" $etcd . $etcd $.Release.Namespace) }}{{ end -}}
{{- toJson $hosts -}}
{{- end -}}

{{- define "hub.url" -}}
https://{{ include "hub.name" . }}.{{ .Release.Namespace }}.svc:6443
{{- end -}}

{{/* Takes (dict "root" $ "user" CREDENTIALS "authority" BASE64). */}}
{{- define "hub.kubeconfig" -}}
apiVersion: v1
kind: Config
current-context: hub
contexts:
  - {name: hub, context: {cluster: hub, user: hub}}
clusters:
  - name: hub
    cluster: {server: {{ include "hub.url" .root | quote }}, certificate-authority-data: {{ .authority }}}
users:
  - {name: hub, user: {{ toJson .user }}}
{{- end -}}

{{/* A pod template up to its containers. Takes (list $ COMPONENT KEY...), and mounts only those keys of the Secret. */}}
{{- define "hub.pod" -}}
{{- $root := first . -}}
{{- $component := list $root (index . 1) -}}
metadata:
  labels: {{- include "fairlead.selector" $component | nindent 4 }}
  annotations: {{ toJson $root.Values.podAnnotations }}
spec:
  {{- include "fairlead.pod" $root | nindent 2 }}
  {{- include "fairlead.spread" $component | nindent 2 }}
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
    {{- /* These images run as root unless told otherwise. OpenShift tells them itself, and refuses any other id. */}}
    {{- if not ($root.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    {{- end }}
  volumes:
    - name: pki
      secret:
        secretName: {{ include "hub.name" $root }}-pki
        items:
          {{- range slice . 2 }}
          - {key: {{ . }}, path: {{ . }}}
          {{- end }}
{{- end -}}
