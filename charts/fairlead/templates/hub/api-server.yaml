{{- if .Values.hub.bundled.enabled }}
{{- $name := include "hub.name" . }}
{{- $values := .Values.hub.bundled.apiServer }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fairlead.metadata" (list $ $name "hub") | nindent 2 }}
spec:
  replicas: 2
  selector:
    matchLabels: {{- include "fairlead.selector" (list $ "hub") | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    {{- $keys := list "ca.crt" "api-server.crt" "api-server.key" "etcd-ca.crt" "etcd-client.crt" "etcd-client.key" "accounts.key" "tokens.csv" }}
    {{- include "hub.pod" (concat (list $ "hub") $keys) | nindent 4 }}
      containers:
        - name: kube-apiserver
          image: {{ quote $values.image }}
          command: [kube-apiserver]
          args:
            - --etcd-servers=https://{{ include "hub.etcdHosts" . | fromJsonArray | join ":2379,https://" }}:2379
            - --etcd-cafile=/etc/pki/hub/etcd-ca.crt
            - --etcd-certfile=/etc/pki/hub/etcd-client.crt
            - --etcd-keyfile=/etc/pki/hub/etcd-client.key
            - --bind-address=0.0.0.0
            - --secure-port=6443
            - --advertise-address=$(POD_IP)
            - --endpoint-reconciler-type=none
            - --tls-cert-file=/etc/pki/hub/api-server.crt
            - --tls-private-key-file=/etc/pki/hub/api-server.key
            - --client-ca-file=/etc/pki/hub/ca.crt
            - --token-auth-file=/etc/pki/hub/tokens.csv
            - --authorization-mode=RBAC
            - --service-account-issuer=https://kubernetes.default.svc
            - --service-account-key-file=/etc/pki/hub/accounts.key
            - --service-account-signing-key-file=/etc/pki/hub/accounts.key
            - --service-cluster-ip-range=10.96.0.0/12
            - --profiling=false
            - --shutdown-delay-duration=5s
            # Nothing runs here, but a template may be meant to run so in a member.
            - --allow-privileged
            # These wait for controllers that a hub does not run.
            - --disable-admission-plugins=StorageObjectInUseProtection,ServiceAccount
            {{- range $values.args }}
            - {{ toJson . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: https, containerPort: 6443}
          startupProbe: {httpGet: {path: /livez, port: https, scheme: HTTPS}, timeoutSeconds: 5, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: "/livez?exclude=etcd", port: https, scheme: HTTPS}, timeoutSeconds: 15, failureThreshold: 8}
          readinessProbe: {httpGet: {path: /readyz, port: https, scheme: HTTPS}, timeoutSeconds: 5, periodSeconds: 5}
          resources: {{ toJson $values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The image's binary carries this capability, and Linux does not start it without.
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts:
            - {name: pki, mountPath: /etc/pki/hub, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fairlead.metadata" (list $ $name "hub") | nindent 2 }}
  {{- with .Values.hub.bundled.serviceAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.hub.bundled.serviceType }}
  {{- with .Values.hub.bundled.loadBalancerSourceRanges }}
  {{- if ne $.Values.hub.bundled.serviceType "LoadBalancer" }}
  {{- fail "hub.bundled.loadBalancerSourceRanges has no effect unless hub.bundled.serviceType is LoadBalancer" }}
  {{- end }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "fairlead.selector" (list $ "hub") | nindent 4 }}
  ports:
    - {name: https, port: 6443, targetPort: https}
---
{{ include "fairlead.budget" (list $ $name "hub") }}
{{- end }}
