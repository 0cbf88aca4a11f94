{{- define "fairlead.name" -}}
{{- $name := ternary .Release.Name (printf "%s-fairlead" .Release.Name) (contains "fairlead" .Release.Name) -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,39}$" $name) -}}
{{- fail (printf "objects are named after %q, which must begin with a letter, and have no dot and at most 40 characters; use another release name" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* This and the next two take (list $ COMPONENT). */}}
{{- define "fairlead.selector" -}}
app.kubernetes.io/name: fairlead
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "fairlead.labels" -}}
{{ include "fairlead.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "fairlead.spread" -}}
topologySpreadConstraints:
{{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "fairlead.selector" $ | nindent 8 }}
{{- end }}
{{- end -}}

{{/* Takes (list $ NAME COMPONENT). */}}
{{- define "fairlead.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "fairlead.labels" (list (first .) (last .)) | nindent 2 }}
{{- end -}}

{{/* Takes (list $ NAME COMPONENT). */}}
{{- define "fairlead.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fairlead.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fairlead.selector" (list (first .) (last .)) | nindent 6 }}
{{- end -}}

{{/* What every pod's spec has. A Service named fairlead would set FAIRLEAD_* variables, which are flags. */}}
{{- define "fairlead.pod" -}}
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ quote . }}
{{- end }}
{{- end }}
{{- range $field, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{/* What the pods and the containers that run Fairlead's own image have. */}}
{{- define "fairlead.ownPod" -}}
{{ include "fairlead.pod" . }}
securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
{{- end -}}

{{- define "fairlead.container" -}}
{{- $repository := required "set image.repository: no image is published, so build the Dockerfile and push it" .Values.image.repository -}}
name: fairlead
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
volumeMounts:
  - {name: hub, mountPath: /etc/fairlead/hub, readOnly: true}
{{- end -}}

{{/* The Deployments, as JSON: by hub account, each one's name and settings. */}}
{{- define "fairlead.deployments" -}}
{{- $name := include "fairlead.name" . -}}
{{- $shared := pick .Values "replicas" "resources" "autoscaling" "args" -}}
{{- $all := dict -}}
{{- range $role, $key := dict "api" "api" "decision-engine" "decisionEngine" "applier" "applier" -}}
  {{- $own := get $.Values.roles $key | default dict -}}
  {{- if $.Values.roles.separate -}}
    {{- $settings := deepCopy $shared -}}
    {{- range $field, $value := pick $own "replicas" "resources" }}{{ $_ := set $settings $field $value }}{{ end -}}
    {{- if eq $role "api" -}}
      {{- if ($own.autoscaling).queueDelay -}}
        {{- fail "roles.api.autoscaling.queueDelay has no effect: that role has no queue" -}}
      {{- end -}}
      {{- $_ := unset $settings.autoscaling "queueDelay" -}}
    {{- end -}}
    {{- range $field, $value := $own.autoscaling }}{{ $_ := set $settings.autoscaling $field $value }}{{ end -}}
    {{- $_ := set $settings "args" (concat (list (printf "--roles=%s" $role)) $shared.args ($own.args | default list)) -}}
    {{- $_ := set $all $role (set $settings "name" (printf "%s-%s" $name $role)) -}}
  {{- else if $own -}}
    {{- fail (printf "roles.%s has no effect unless roles.separate is true" $key) -}}
  {{- else -}}
    {{- $_ := set $all "all" (set $shared "name" $name) -}}
  {{- end -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}

{{/* Takes (list $ SETTINGS ACCOUNT), since a role's values are known only once they are merged. */}}
{{- define "fairlead.checkAutoscaling" -}}
{{- $it := (index . 1).autoscaling -}}
{{- $for := ternary "" (printf " for the role %s" (last .)) (eq (last .) "all") -}}
{{- $delay := dig "queueDelay" "" $it | toString -}}
{{- if and $delay (not (and (regexMatch "^([0-9]+m?|[0-9]*[.][0-9]+)$" $delay) (regexMatch "[1-9]" $delay))) -}}
{{- fail (printf "autoscaling.queueDelay%s is %q; it must be a quantity of seconds above zero, such as 2, 0.5 or 500m" $for $delay) -}}
{{- end -}}
{{- if $it.enabled -}}
  {{- $min := int $it.minReplicas -}}
  {{- $max := int $it.maxReplicas -}}
  {{- if gt $min $max -}}
    {{- fail (printf "autoscaling.minReplicas%s is %d, which is above autoscaling.maxReplicas, %d" $for $min $max) -}}
  {{- else if and $delay (gt $max 64) -}}
    {{- fail (printf "autoscaling.maxReplicas%s is %d, but a role has only 64 shards to share out" $for $max) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes (list $ NAME). A count that only Helm has set falls back to 1 when the manifest leaves it out. */}}
{{- define "fairlead.checkCountIsKept" -}}
{{- $namespace := (first .).Release.Namespace -}}
{{- $live := lookup "apps/v1" "Deployment" $namespace (last .) -}}
{{- $count := dig "spec" "replicas" 0 $live | int -}}
{{- $owners := list -}}
{{- range dig "metadata" "managedFields" list $live -}}
  {{- if hasKey (dig "fieldsV1" "f:spec" dict .) "f:replicas" }}{{ $owners = append $owners .manager }}{{ end -}}
{{- end -}}
{{- if and (gt $count 1) (eq (uniq $owners | join ",") "helm") -}}
{{- fail (printf "autoscaling.enabled would drop %s from %d replicas to 1 until the autoscaler acts. Take the count from Helm by changing it, then upgrade again: kubectl -n %s scale deployment %s --replicas %d" (last .) $count $namespace (last .) (add1 $count)) -}}
{{- end -}}
{{- end -}}

{{/* The Secret with the hub administrator's kubeconfig. */}}
{{- define "fairlead.adminSecret" -}}
{{- if eq .Values.hub.bundled.enabled (not (empty .Values.hub.kubeconfigSecret)) -}}
{{- fail "set either hub.kubeconfigSecret or hub.bundled.enabled, and not both" -}}
{{- end -}}
{{- .Values.hub.kubeconfigSecret | default (printf "%s-hub-admin" (include "fairlead.name" .)) -}}
{{- end -}}
