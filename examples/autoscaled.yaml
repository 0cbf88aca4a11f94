# A workload that grows with its load across all members. Apply it to the hub of `fairlead up`.
apiVersion: v1
kind: Namespace
metadata:
  name: checkout
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  namespace: checkout
spec:
  replicas: 3
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: api
          image: registry.example/api:1
          resources:
            requests: {cpu: "1"}
---
# Only the simulated members read this: the cores that the pods of each app use together, in each member.
apiVersion: v1
kind: ConfigMap
metadata:
  name: simulated-load
  namespace: checkout
data:
  api: "1"
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: api
  namespace: checkout
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: api}
    - {apiVersion: v1, kind: ConfigMap, name: simulated-load}
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
---
apiVersion: autoscaling.karmada.io/v1alpha1
kind: FederatedHPA
metadata:
  name: api
  namespace: checkout
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}
  minReplicas: 3
  maxReplicas: 30
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 50}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 30}
---
apiVersion: autoscaling.karmada.io/v1alpha1
kind: CronFederatedHPA
metadata:
  name: api
  namespace: checkout
spec:
  scaleTargetRef: {apiVersion: autoscaling.karmada.io/v1alpha1, kind: FederatedHPA, name: api}
  rules:
    - {name: opening, schedule: "30 8 * * mon-fri", timeZone: Europe/Paris, targetMinReplicas: 6}
    - {name: closing, schedule: "0 20 * * *", timeZone: Europe/Paris, targetMinReplicas: 3}
