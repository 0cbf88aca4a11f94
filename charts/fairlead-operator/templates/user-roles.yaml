{{- /* For people, and bound to nobody. A Fairlead's roles cover its children too. */}}
{{- $children := list "fairleadapi" "fairleaddecisionengine" "fairleadapplier" }}
{{- $read := list "get" "list" "watch" }}
{{- $edit := concat $read (list "create" "update" "patch" "delete") }}
{{- range $kind := prepend $children "fairlead" }}
{{- range $level, $verbs := dict "admin" (list "*") "editor" $edit "viewer" $read }}
{{- $metadata := include "operator.metadata" $ | fromYaml }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- set $metadata "name" (printf "%s-%s" $kind $level) | toYaml | nindent 2 }}
rules:
  {{- range ternary (prepend $children $kind) (list $kind) (eq $kind "fairlead") }}
  - apiGroups: [operator.fairlead.dev]
    resources: [{{ . }}s{{ if ne . "fairlead" }}, {{ . }}s/scale{{ end }}]
    verbs: {{ toJson $verbs }}
  - apiGroups: [operator.fairlead.dev]
    resources: [{{ . }}s/status]
    verbs: {{ ternary $verbs (list "get") (eq $level "admin") | toJson }}
  {{- end }}
{{- end }}
{{- end }}
