# One of each way in which a copy comes about. Each member ends up with five running pods.
apiVersion: v1
kind: Namespace
metadata: {name: store}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: web, namespace: store}
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: web}
    - {apiVersion: v1, kind: Service}
    - {apiVersion: batch/v1, kind: Job}
  propagateDeps: true
  placement:
    replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Weighted}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: kept, namespace: store}
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: StatefulSet}
    - {apiVersion: apps/v1, kind: Deployment, name: orphan}
  preserveResourcesOnDeletion: true
  placement: {}
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata: {name: roles}
spec:
  resourceSelectors: [{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, name: store-reader}]
  placement: {}
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata: {name: mirror, namespace: store}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: web}]
  overrideRules:
    - targetCluster: {clusterNames: [member2]}
      overriders:
        imageOverrider: [{component: Registry, operator: replace, value: mirror.example}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: store}
data: {key: old}
---
apiVersion: v1
kind: Secret
metadata: {name: greeting, namespace: store}
stringData: {text: hello}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: store}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: app
          image: registry.example/web:1
          envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: greeting}}]
---
# Its policy stops selecting it before the objects are saved, so it runs with no owner.
apiVersion: apps/v1
kind: Deployment
metadata: {name: orphan, namespace: store}
spec:
  selector: {matchLabels: {app: orphan}}
  template:
    metadata: {labels: {app: orphan}}
    spec:
      containers: [{name: app, image: registry.example/orphan:1}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: store}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: app, image: registry.example/db:1}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: import, namespace: store}
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: registry.example/import:1}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: store}
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: store-reader}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
