{{- if .Values.hub.bundled.enabled }}
{{- $name := printf "%s-etcd" (include "hub.name" .) }}
{{- $values := .Values.hub.bundled.etcd }}
{{- $self := printf "$(POD_NAME).%s.%s.svc" $name .Release.Namespace }}
{{- $peers := list }}
{{- range include "hub.etcdHosts" . | fromJsonArray }}
{{- $peers = append $peers (printf "%s=https://%s:2380" (splitList "." . | first) .) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "fairlead.metadata" (list $ $name "hub-etcd") | nindent 2 }}
spec:
  replicas: {{ len $peers }}
  serviceName: {{ $name }}
  # No member is ready until a second one runs.
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {{- include "fairlead.selector" (list $ "hub-etcd") | nindent 6 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $values.storage }}}
  template:
    {{- include "hub.pod" (list $ "hub-etcd" "etcd-ca.crt" "etcd.crt" "etcd.key") | nindent 4 }}
      containers:
        - name: etcd
          image: {{ quote $values.image }}
          command: [etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --quota-backend-bytes=8589934592
            # The defaults take a slow moment of a network volume for a dead leader.
            - --heartbeat-interval=250
            - --election-timeout=2500
            - --initial-cluster={{ join "," $peers }}
            - --initial-advertise-peer-urls=https://{{ $self }}:2380
            - --advertise-client-urls=https://{{ $self }}:2379
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            {{- range list "" "peer-" }}
            - --{{ . }}client-cert-auth
            - --{{ . }}trusted-ca-file=/etc/pki/hub/etcd-ca.crt
            - --{{ . }}cert-file=/etc/pki/hub/etcd.crt
            - --{{ . }}key-file=/etc/pki/hub/etcd.key
            {{- end }}
            {{- range $values.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          # A restart would mend neither a lost quorum nor a full disk, so there is no liveness probe.
          readinessProbe: {httpGet: {path: "/health?exclude=NOSPACE", port: metrics}, timeoutSeconds: 5}
          resources: {{ toJson $values.resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: pki, mountPath: /etc/pki/hub, readOnly: true}
            - {name: data, mountPath: /var/lib/etcd}
---
apiVersion: v1
kind: Service
metadata: {{- include "fairlead.metadata" (list $ $name "hub-etcd") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "fairlead.selector" (list $ "hub-etcd") | nindent 4 }}
  ports:
    - {name: client, port: 2379, targetPort: client}
    - {name: peer, port: 2380, targetPort: peer}
---
{{ include "fairlead.budget" (list $ $name "hub-etcd") }}
{{- end }}
