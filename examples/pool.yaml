# Six workers of the kind in pool-kind.yaml, divided over two clusters with no script. Their ConfigMap follows them.
apiVersion: v1
kind: Namespace
metadata: {name: mill}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: pools, namespace: mill}
spec:
  resourceSelectors: [{apiVersion: mill.example/v1, kind: WorkerPool}]
  propagateDeps: true
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
      weightPreference:
        staticWeightList:
        - {targetCluster: {clusterNames: [member1]}, weight: 1}
        - {targetCluster: {clusterNames: [member2]}, weight: 2}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: recipe, namespace: mill}
data: {grain: rye}
---
apiVersion: mill.example/v1
kind: WorkerPool
metadata: {name: grind, namespace: mill}
spec:
  workers: 6
  template:
    spec:
      containers:
      - name: worker
        image: registry.example/mill/worker:1
        resources: {requests: {cpu: 0.5}}
        envFrom: [{configMapRef: {name: recipe}}]
