{{- range $account, $it := include "fairlead.deployments" . | fromJson }}
{{- $metadata := include "fairlead.metadata" (list $ $it.name $account) | nindent 2 }}
{{- $selector := include "fairlead.selector" (list $ $account) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata }}
spec:
  {{- if not $it.autoscaling.enabled }}
  replicas: {{ int $it.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      {{- include "fairlead.ownPod" $ | nindent 6 }}
      {{- include "fairlead.spread" (list $ $account) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - {{ include "fairlead.container" $ | indent 10 | trim }}
          args:
            - run
            - --kubeconfig=/etc/fairlead/hub/kubeconfig
            - --listen=[::]:8080
            - --page-requires-token
            {{- range $it.args }}
            - {{ toJson . }}
            {{- end }}
          env:
            {{- with $.Values.otlp }}
            {{- if .endpoint }}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ toJson .endpoint }}}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ toJson .protocol }}}
            - {name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio}
            - {name: OTEL_TRACES_SAMPLER_ARG, value: {{ quote .sampleRatio }}}
            {{- if .headersSecret }}
            - name: OTEL_EXPORTER_OTLP_HEADERS
              valueFrom:
                secretKeyRef: {name: {{ toJson .headersSecret }}, key: headers}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range $.Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5, periodSeconds: 5}
          resources: {{ toJson $it.resources }}
      volumes:
        # The kubelet starts no pod until the install Job has put both keys there.
        - name: hub
          secret:
            secretName: {{ include "fairlead.name" $ }}-{{ $account }}
            items:
              - {key: kubeconfig, path: kubeconfig}
              - {key: token, path: token}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
{{ include "fairlead.budget" (list $ $it.name $account) }}
{{- with $it.autoscaling }}
{{- include "fairlead.checkAutoscaling" (list $ $it $account) }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- $metadata }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $it.name }}}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  {{- if .queueDelay }}
  {{- include "fairlead.checkCountIsKept" (list $ $it.name) }}
  metrics:
    - type: Pods
      pods:
        metric: {name: {{ .queueDelayMetric | default "fairlead_queue_delay_seconds" | quote }}}
        target: {type: AverageValue, averageValue: {{ quote .queueDelay }}}
  {{- /* Each step hands shards over, and their replay raises the delay for a while, so wait that out. */}}
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 300
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies: [{type: Pods, value: 1, periodSeconds: 600}]
  {{- else }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int .cpuUtilization }}}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
