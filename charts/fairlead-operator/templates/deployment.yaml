{{- $repository := required "set image.repository: no image is published, so build the Dockerfile and push it" .Values.image.repository }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "operator.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels: {{- include "operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "operator.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "operator.name" . }}
      # A Service named fairlead would set FAIRLEAD_* variables, which are flags.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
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
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "operator.selector" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args:
            - operator
            - --namespace={{ .Release.Namespace }}
            - --listen=[::]:8080
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources: {{ toJson .Values.resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
