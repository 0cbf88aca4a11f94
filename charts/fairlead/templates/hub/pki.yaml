{{- /* An upgrade with --reuse-values may not have this value. */}}
{{- if and .Values.hub.bundled.enabled (dig "renderSecrets" true .Values.hub.bundled) }}
{{- /* Whatever the Secret has is kept, and only what it lacks is made. */}}
{{- $hub := include "hub.name" . }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (printf "%s-pki" $hub) }}
{{- $data := $stored.data | default dict }}
{{- $days := 3650 }}

{{- $service := printf "%s.%s" $hub .Release.Namespace }}
{{- $names := concat (list $hub $service (printf "%s.svc" $service)) .Values.hub.bundled.names }}
{{- if ne (join "," $names) (dig "metadata" "annotations" "fairlead.dev/names" "" $stored) }}
{{- $_ := unset $data "api-server.crt" }}
{{- end }}

{{- /* etcd has an authority of its own, so that no certificate for the hub opens it. */}}
{{- $issued := dict
  "ca" (dict
    "api-server" (dict "subject" "kube-apiserver" "names" $names)
    "controllers" (dict "subject" "system:kube-controller-manager" "names" list))
  "etcd-ca" (dict
    "etcd" (dict "subject" "etcd" "names" (include "hub.etcdHosts" . | fromJsonArray))
    "etcd-client" (dict "subject" "kube-apiserver" "names" list)) }}
{{- range $authority, $leaves := $issued }}
  {{- $isNew := not (hasKey $data (printf "%s.crt" $authority)) }}
  {{- if $isNew }}
    {{- $made := genCA (printf "%s %s" $hub $authority) $days }}
    {{- $_ := set $data (printf "%s.crt" $authority) (b64enc $made.Cert) }}
    {{- $_ := set $data (printf "%s.key" $authority) (b64enc $made.Key) }}
  {{- end }}
  {{- range $leaf, $it := $leaves }}
    {{- if or $isNew (not (hasKey $data (printf "%s.crt" $leaf))) }}
      {{- $addresses := list "127.0.0.1" }}
      {{- $hosts := list "localhost" }}
      {{- range $it.names }}
        {{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $hosts = append $hosts . }}{{ end }}
      {{- end }}
      {{- /* A client's certificate has no names, so that it cannot pose as a server. */}}
      {{- if not $it.names }}{{ $addresses = list }}{{ $hosts = list }}{{ end }}
      {{- $signer := buildCustomCert (get $data (printf "%s.crt" $authority)) (get $data (printf "%s.key" $authority)) }}
      {{- $made := genSignedCert $it.subject $addresses $hosts $days $signer }}
      {{- $_ := set $data (printf "%s.crt" $leaf) (b64enc $made.Cert) }}
      {{- $_ := set $data (printf "%s.key" $leaf) (b64enc $made.Key) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if not (hasKey $data "accounts.key") }}
{{- $_ := set $data "accounts.key" (genPrivateKey "ecdsa" | b64enc) }}
{{- end }}
{{- /* Helm cannot put a group in a certificate, so the administrator has a token. */}}
{{- if not (hasKey $data "tokens.csv") }}
{{- $_ := set $data "tokens.csv" (printf "%s,admin,admin,system:masters\n" (randAlphaNum 48) | b64enc) }}
{{- end }}
{{- $admin := dict "token" (get $data "tokens.csv" | b64dec | splitList "," | first) }}
{{- $controllers := dict "client-certificate" "controllers.crt" "client-key" "controllers.key" }}
{{- $authority := get $data "ca.crt" }}
{{- $_ := set $data "kubeconfig" (include "hub.kubeconfig" (dict "root" . "user" $controllers "authority" $authority) | b64enc) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "fairlead.metadata" (list $ (printf "%s-pki" $hub) "hub") | nindent 2 }}
  annotations:
    # It belongs with etcd's volumes, which outlive the release too.
    helm.sh/resource-policy: keep
    fairlead.dev/names: {{ join "," $names | quote }}
data: {{- toYaml $data | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "fairlead.metadata" (list $ (printf "%s-admin" $hub) "hub") | nindent 2 }}
data:
  kubeconfig: {{ include "hub.kubeconfig" (dict "root" . "user" $admin "authority" $authority) | b64enc }}
{{- end }}
