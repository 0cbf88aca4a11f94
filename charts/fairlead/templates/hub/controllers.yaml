{{- if .Values.hub.bundled.enabled }}
{{- $values := .Values.hub.bundled.controllerManager }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fairlead.metadata" (list $ (printf "%s-controllers" (include "hub.name" .)) "hub-controllers") | nindent 2 }}
spec:
  replicas: 2
  selector:
    matchLabels: {{- include "fairlead.selector" (list $ "hub-controllers") | nindent 6 }}
  template:
    {{- include "hub.pod" (list $ "hub-controllers" "kubeconfig" "ca.crt" "controllers.crt" "controllers.key" "accounts.key") | nindent 4 }}
      containers:
        - name: kube-controller-manager
          image: {{ quote $values.image }}
          command: [kube-controller-manager]
          args:
            - --kubeconfig=/etc/pki/hub/kubeconfig
            # None of these makes a pod.
            - --controllers=namespace,garbagecollector,serviceaccount-token,ttl-after-finished,clusterrole-aggregation
            - --use-service-account-credentials
            - --service-account-private-key-file=/etc/pki/hub/accounts.key
            - --root-ca-file=/etc/pki/hub/ca.crt
            - --bind-address=0.0.0.0
            - --secure-port=10257
            - --profiling=false
            - --kube-api-qps=500
            - --kube-api-burst=1000
          ports:
            - {name: https, containerPort: 10257}
          livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, timeoutSeconds: 15, failureThreshold: 8}
          resources: {{ toJson $values.resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: pki, mountPath: /etc/pki/hub, readOnly: true}
{{- end }}
