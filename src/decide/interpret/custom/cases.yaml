# What is expected of each known kind. TEMPLATE and POD stand for a pod of 500m with the ServiceAccount a.
# `runs` has each component's name, count and requests.

- kinds: [flink.apache.org FlinkDeployment]
  spec: |
    serviceAccount: flink
    flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
    podTemplate: TEMPLATE
    job: {parallelism: 5}
    jobManager: {resource: {cpu: 0.5, memory: 2048m}}
    taskManager: {resource: {cpu: 2, memory: 4Gi}}
  runs: jobManager 1 1 2Gi, taskManager 3 2500m 4Gi
  needs: ServiceAccount/a ServiceAccount/flink
  statuses:
  - ["null", Unknown]
  - ["{jobStatus: {state: RUNNING}}", Healthy]
  - ["{jobStatus: {state: RUNNING}, observedGeneration: 1}", Unhealthy]
  - ["{jobManagerDeploymentStatus: READY}", Healthy]
  - ["{jobManagerDeploymentStatus: READY, jobStatus: {state: RESTARTING}}", Unhealthy]
  - ["{lifecycleState: SUSPENDED, jobStatus: {state: FINISHED}}", Unknown]

- kinds: [sparkoperator.k8s.io SparkApplication]
  spec: |
    type: Python
    imagePullSecrets: [pull]
    volumes: [{configMap: {name: v}}]
    dynamicAllocation: {minExecutors: 4}
    driver: {coreRequest: 250m, memory: 512m, serviceAccount: spark}
    executor: {instances: 2, cores: 2, memory: 5g, gpu: {name: nvidia.com/gpu, quantity: 1}, envFrom: [{secretRef: {name: e}}]}
  runs: driver 1 250m 896Mi, executor 4 2 7Gi 1
  needs: ConfigMap/v Secret/e Secret/pull ServiceAccount/spark
  statuses:
  - ["applicationState: {state: SUBMITTED}", Unhealthy]
  - ["applicationState: {state: RUNNING}", Healthy]
  - ["applicationState: {state: COMPLETED}", Succeeded]
  - ["applicationState: {state: FAILED}", Unhealthy]

- kinds: [ray.io RayCluster]
  spec: |
    headGroupSpec: {template: TEMPLATE}
    workerGroupSpecs:
    - {groupName: tpu, minReplicas: 2, numOfHosts: 4, template: TEMPLATE}
    - {groupName: capped, replicas: 9, maxReplicas: 3}
    - {groupName: resting, replicas: 9, suspend: true}
  runs: head 1 500m, tpu 8 500m, capped 3, resting 0
  needs: ServiceAccount/a
  statuses:
  - ["{state: ready, observedGeneration: 1}", Healthy]
  - ["{state: ready, conditions: [{type: HeadPodReady, status: 'False'}]}", Unhealthy]
  - ["{desiredWorkerReplicas: 2}", Unhealthy]

- kinds: [ray.io RayJob]
  spec: |
    submitterPodTemplate: TEMPLATE
    rayClusterSpec: {headGroupSpec: {template: TEMPLATE}, workerGroupSpecs: [{groupName: w, replicas: 2, template: TEMPLATE}]}
  runs: head 1 500m, w 2 500m, submitter 1 500m
  needs: ServiceAccount/a
  statuses:
  - ["{jobDeploymentStatus: Running}", Healthy]
  - ["{jobDeploymentStatus: Complete, jobStatus: SUCCEEDED}", Succeeded]
  - ["{jobDeploymentStatus: Complete, jobStatus: STOPPED}", Unhealthy]

- kinds: [ray.io RayService]
  spec: "rayClusterConfig: {authOptions: {secretName: s}, headGroupSpec: {template: TEMPLATE}, workerGroupSpecs: [{groupName: w, replicas: 2}]}"
  runs: head 1 500m, w 2
  needs: Secret/s ServiceAccount/a
  statuses:
  - ["conditions: [{type: Ready, status: 'True'}]", Healthy]
  - ["{serviceStatus: Running}", Healthy]
  - ["conditions: [{type: Ready, status: 'False'}]", Unhealthy]

- kinds: [kubeflow.org TFJob, kubeflow.org PyTorchJob, kubeflow.org XGBoostJob, kubeflow.org PaddleJob, kubeflow.org JAXJob]
  spec: "ROLEReplicaSpecs: {Master: {template: TEMPLATE}, Worker: {replicas: 3, template: TEMPLATE}}"
  runs: Master 1 500m, Worker 3 500m
  needs: ServiceAccount/a
  statuses: &training
  - ["conditions: [{type: Created, status: 'True'}]", Unhealthy]
  - ["conditions: [{type: Running, status: 'True'}]", Healthy]
  - ["conditions: [{type: Running, status: 'False'}, {type: Succeeded, status: 'True'}]", Succeeded]
  - ["conditions: [{type: Running, status: 'True'}, {type: Failed, status: 'True'}]", Unhealthy]
  - ["conditions: [{type: Suspended, status: 'True'}]", Unknown]

- kinds: [kubeflow.org MPIJob]
  spec: "mpiReplicaSpecs: {Launcher: {template: TEMPLATE}, Worker: {template: TEMPLATE}}"
  runs: Launcher 1 500m, Worker 0 500m
  needs: ServiceAccount/a
  statuses: *training

- kinds: [kubeflow.org Notebook]
  spec: "template: TEMPLATE"
  runs: notebook 1 500m
  needs: ServiceAccount/a
  statuses: [["readyReplicas: 1", Healthy], ["readyReplicas: 0", Unhealthy]]

- kinds: [batch.volcano.sh Job]
  spec: "{volumes: [{volumeClaimName: data}], tasks: [{name: ps, replicas: 2, template: TEMPLATE}, {name: idle}]}"
  runs: ps 2 500m, idle 0
  needs: PersistentVolumeClaim/data ServiceAccount/a
  statuses: [["state: {phase: Running}", Healthy], ["state: {phase: Completed}", Succeeded], ["state: {phase: Pending}", Unhealthy]]

- kinds: [jobset.x-k8s.io JobSet]
  spec: "replicatedJobs: [{name: w, replicas: 2, template: {spec: {parallelism: 8, completions: 3, template: TEMPLATE}}}]"
  runs: w 6 500m
  needs: ServiceAccount/a
  statuses:
  - ["replicatedJobsStatus: [{ready: 0, active: 0}]", Unhealthy]
  - ["replicatedJobsStatus: [{ready: 1, active: 1}, {ready: 1, active: 2}]", Unhealthy]
  - ["replicatedJobsStatus: [{ready: 0, active: 0}, {ready: 2, active: 2}]", Healthy]
  - ["conditions: [{type: Completed, status: 'True'}]", Succeeded]

- kinds: [leaderworkerset.x-k8s.io LeaderWorkerSet]
  spec: "{replicas: 2, leaderWorkerTemplate: {size: 4, workerTemplate: TEMPLATE}}"
  runs: leader 2 500m, worker 6 500m
  needs: ServiceAccount/a
  statuses: [["conditions: [{type: Available, status: 'True'}]", Healthy], ["conditions: [{type: Progressing, status: 'True'}]", Unhealthy]]

- kinds: [apps.kruise.io CloneSet, apps.kruise.io StatefulSet]
  spec: "{replicas: 3, template: TEMPLATE}"
  runs: replicas 3 500m
  needs: ServiceAccount/a
  statuses: [["availableReplicas: 3", Healthy], ["availableReplicas: 2", Unhealthy]]

- kinds: [apps.kruise.io UnitedDeployment]
  spec: "template: {deploymentTemplate: {spec: {template: TEMPLATE}}}"
  runs: replicas 1 500m
  needs: ServiceAccount/a
  statuses: [["readyReplicas: 1", Healthy], ["{readyReplicas: 1, conditions: [{type: SubsetFailure, status: 'True'}]}", Unhealthy]]

- kinds: [apps.kruise.io DaemonSet]
  spec: "template: TEMPLATE"
  runs: ""
  needs: ServiceAccount/a
  statuses: [["{desiredNumberScheduled: 2, numberAvailable: 2}", Healthy], ["desiredNumberScheduled: 2", Unhealthy]]

- kinds: [apps.kruise.io BroadcastJob]
  spec: "template: TEMPLATE"
  runs: ""
  needs: ServiceAccount/a
  statuses: [["phase: running", Healthy], ["phase: completed", Succeeded], ["phase: failed", Unhealthy]]

- kinds: [apps.kruise.io AdvancedCronJob]
  spec: "template: {broadcastJobTemplate: {spec: {template: TEMPLATE}}}"
  runs: ""
  needs: ServiceAccount/a
  statuses: [["null", Healthy]]

- kinds: [apps.kruise.io SidecarSet]
  spec: POD
  runs: ""
  needs: ServiceAccount/a
  statuses: [["{matchedPods: 0, readyPods: 0}", Healthy], ["{matchedPods: 2, readyPods: 1}", Unhealthy]]

- kinds: [argoproj.io Workflow]
  spec: "{serviceAccountName: a, templates: [{container: {envFrom: [{configMapRef: {name: e}}]}}]}"
  runs: ""
  needs: ConfigMap/e ServiceAccount/a
  statuses: [["phase: Running", Healthy], ["phase: Succeeded", Succeeded], ["phase: Error", Unhealthy]]

- kinds:
  - source.toolkit.fluxcd.io GitRepository
  - source.toolkit.fluxcd.io OCIRepository
  - source.toolkit.fluxcd.io Bucket
  - source.toolkit.fluxcd.io HelmChart
  - source.toolkit.fluxcd.io HelmRepository
  spec: "{secretRef: {name: s}, verify: {secretRef: {name: v}}}"
  runs: ""
  needs: Secret/s Secret/v
  statuses: &ready
  - ["observedGeneration: -1", Unknown]
  - ["conditions: [{type: Ready, status: 'True'}]", Healthy]
  - ["conditions: [{type: Ready, status: Unknown}]", Unhealthy]

- kinds: [source.toolkit.fluxcd.io HelmRepository]
  spec: "type: oci"
  runs: ""
  needs: ""
  statuses: [["null", Healthy]]

- kinds: [kustomize.toolkit.fluxcd.io Kustomization]
  spec: "{decryption: {secretRef: {name: s}}, postBuild: {substituteFrom: [{kind: ConfigMap, name: c}]}}"
  runs: ""
  needs: ConfigMap/c Secret/s
  statuses: *ready

- kinds: [helm.toolkit.fluxcd.io HelmRelease]
  spec: "valuesFrom: [{kind: Secret, name: s}]"
  runs: ""
  needs: Secret/s
  statuses: *ready

- {kinds: [kyverno.io Policy, kyverno.io ClusterPolicy], spec: "{}", runs: "", needs: "", statuses: *ready}
