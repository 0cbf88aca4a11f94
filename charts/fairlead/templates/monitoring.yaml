{{- define "fairlead.monitoringMetadata" -}}
{{- $metadata := include "fairlead.metadata" (list . (include "fairlead.name" .) "monitoring") | fromYaml -}}
{{- $_ := mergeOverwrite $metadata.labels .Values.monitoring.labels -}}
{{- toYaml $metadata -}}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "fairlead.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fairlead, app.kubernetes.io/instance: {{ quote .Release.Name }}}
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: {{ include "fairlead.deployments" . | fromJson | keys | sortAlpha | toJson }}
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "fairlead.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "rules/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboards }}
{{- $metadata := include "fairlead.monitoringMetadata" . | fromYaml }}
{{- $_ := merge $metadata.labels (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- set $metadata "name" (printf "%s-dashboards" $metadata.name) | toYaml | nindent 2 }}
data:
  {{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
  fairlead-{{ base $path }}: {{ $.Files.Get $path | toJson }}
  {{- end }}
{{- end }}
