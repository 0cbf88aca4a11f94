{{- define "operator.name" -}}
{{ ternary .Release.Name (printf "%s-fairlead-operator" .Release.Name) (contains "fairlead-operator" .Release.Name) }}
{{- end -}}

{{- define "operator.selector" -}}
app.kubernetes.io/name: fairlead-operator
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{- define "operator.metadata" -}}
name: {{ include "operator.name" . }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "operator.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
