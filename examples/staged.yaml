# A staged rollout: member1 is the canary, and the other two follow one by one after an approval.
apiVersion: fairlead.dev/v1alpha1
kind: RolloutStrategy
metadata:
  name: careful
spec:
  onFailure: Abort
  stages:
    - name: canary
      clusters: {clusterNames: [member1]}
      soakSeconds: 5
      deadlineSeconds: 20
    - name: production
      maxConcurrent: 1
      approval: true
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: checkout
  namespace: shop
  annotations:
    fairlead.dev/rollout-strategy: careful
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: checkout}
  propagateDeps: true
  placement: {}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: checkout
  namespace: shop
data:
  CURRENCY: EUR
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  namespace: shop
  annotations:
    fairlead.dev/restart-on-change: "true"
spec:
  replicas: 1
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - name: checkout
          image: nginx:1.27
          envFrom:
            - configMapRef: {name: checkout}
