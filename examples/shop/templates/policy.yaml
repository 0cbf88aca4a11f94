apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: web}
    - {apiVersion: apps/v1, kind: StatefulSet, name: db}
    - {apiVersion: apps/v1, kind: DaemonSet, name: logs}
  placement:
    replicaScheduling: {replicaSchedulingType: Duplicated}
