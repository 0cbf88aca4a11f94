# Kinds whose CRDs do not say enough, each described from its own project's API. Fields are JSON Pointers, where `*`
# stands for every item. What an entry leaves out comes from the CRD.
#
#   replicas           its count, which is 1 if unset
#   components         its sets of pods; `Part` in components.rs has the fields
#   pods               pod specs that are no component
#   podFields          objects that name volumes, an account or a container's env as a pod spec does
#   references         by kind, where it names other objects; `any` has objects with a kind and a name
#   paused, unhealthy, signs of each state, tried in this order: a field or a condition's type, and its values.
#   succeeded, healthy   A copy that has succeeded is never made again.
#   atLeast            a count in its status, and the one that it must reach
#   sums               counts in its status to add up, beside those whose names end in "replicas"
#   ignoresGeneration  its status has an observedGeneration that cannot be relied on

- group: flink.apache.org
  kinds: [FlinkDeployment]
  components:
  - at: /spec/jobManager
    count: [{of: [./replicas], default: 1}]
    base: [/spec/podTemplate/spec]
    pod: [./podTemplate/spec]
    main:
      name: flink-main-container
      cpu: &flink-cpu [./resources/requests/cpu, ./resources/limits/cpu, ./resource/cpu]
      memory: [./resources/requests/memory, ./resources/limits/memory, ./resource/memory, /spec/flinkConfiguration/jobmanager.memory.process.size]
  - at: /spec/taskManager
    count:
    - of: [./replicas]
      orRatio:
      - /spec/job/parallelism
      - /spec/flinkConfiguration/taskmanager.numberOfTaskSlots
      - /spec/flinkConfiguration/taskmanager/numberOfTaskSlots
    base: [/spec/podTemplate/spec]
    pod: [./podTemplate/spec]
    main:
      name: flink-main-container
      cpu: *flink-cpu
      memory: [./resources/requests/memory, ./resources/limits/memory, ./resource/memory, /spec/flinkConfiguration/taskmanager.memory.process.size]
  references: {ServiceAccount: [/spec/serviceAccount], Secret: [/spec/ingress/tls/*/secretName]}
  paused: {/status/lifecycleState: [SUSPENDED]}
  unhealthy:
    /status/lifecycleState: [FAILED]
    /status/jobStatus/state: [FAILED, FAILING, RESTARTING, CANCELLING, CANCELED, CREATED, INITIALIZING, RECONCILING]
  healthy: {/status/jobStatus/state: [RUNNING, FINISHED], /status/jobManagerDeploymentStatus: [READY]}
  sums: [/taskManager/replicas]

- group: sparkoperator.k8s.io
  kinds: [SparkApplication]
  components:
  - at: /spec/driver
    base: [/spec, ./template/spec]
    pod: [.]
    main:
      name: spark-kubernetes-driver
      cpu: [./coreRequest, ./cores, /spec/sparkConf/spark.driver.cores]
      memory: [./memory, /spec/sparkConf/spark.driver.memory]
      defaultMemory: 1g
      overhead: &spark-overhead
        of: [./memoryOverhead]
        factor: [/spec/memoryOverheadFactor]
        defaultFactor: 0.1
        factorIf: [/spec/type, [Python, R], 0.4]
        least: 384m
      extra: [./gpu/name, ./gpu/quantity]
  - at: /spec/executor
    count:
    - of: [./instances, /spec/sparkConf/spark.executor.instances]
      default: 1
      atLeast: [/spec/dynamicAllocation/initialExecutors, /spec/dynamicAllocation/minExecutors]
    base: [/spec, ./template/spec]
    pod: [.]
    main:
      name: spark-kubernetes-executor
      cpu: [./coreRequest, ./cores, /spec/sparkConf/spark.executor.cores]
      memory: [./memory, /spec/sparkConf/spark.executor.memory]
      defaultMemory: 1g
      overhead: *spark-overhead
      extra: [./gpu/name, ./gpu/quantity]
  podFields: [/spec, /spec/driver, /spec/executor, /spec/driver/sidecars/*, /spec/executor/sidecars/*]
  references:
    ConfigMap: [/spec/sparkConfigMap, /spec/hadoopConfigMap, /spec/*/configMaps/*/name]
    Secret: [/spec/imagePullSecrets/*, /spec/*/secrets/*/name, /spec/*/envSecretKeyRefs/*/name]
  paused: {/status/applicationState/state: [SUSPENDED]}
  succeeded: {/status/applicationState/state: [COMPLETED]}
  healthy: {/status/applicationState/state: [RUNNING, SUCCEEDING]}

- group: ray.io
  kinds: [RayCluster]
  components:
  - &ray-head {at: /spec/headGroupSpec, name: head, pod: [./template/spec]}
  - &ray-workers
    at: /spec/workerGroupSpecs/*
    name: ./groupName
    count: [{of: [./replicas], atLeast: [./minReplicas], atMost: [./maxReplicas]}, {of: [./numOfHosts], default: 1}]
    noneIf: ./suspend
    pod: [./template/spec]
  references: {Secret: [/spec/authOptions/secretName, /spec/gcsFaultToleranceOptions/*/valueFrom/secretKeyRef/name]}
  paused: {/status/state: [suspended]}
  unhealthy: {HeadPodReady: ["False"], ReplicaFailure: ["True"]}
  healthy: {/status/state: [ready]}
  # It is written only when something else in the status changes.
  ignoresGeneration: true

- group: ray.io
  kinds: [RayJob]
  components:
  - {<<: *ray-head, at: /spec/rayClusterSpec/headGroupSpec}
  - {<<: *ray-workers, at: /spec/rayClusterSpec/workerGroupSpecs/*}
  - {at: /spec/submitterPodTemplate, name: submitter, pod: [./spec]}
  references:
    Secret: [/spec/*/authOptions/secretName, /spec/*/gcsFaultToleranceOptions/*/valueFrom/secretKeyRef/name]
  paused: {/status/jobDeploymentStatus: [Suspended]}
  unhealthy: {/status/jobStatus: [FAILED, STOPPED]}
  succeeded: {/status/jobStatus: [SUCCEEDED]}
  healthy: {/status/jobDeploymentStatus: [Running]}
  ignoresGeneration: true

- group: ray.io
  kinds: [RayService]
  components:
  - {<<: *ray-head, at: /spec/rayClusterConfig/headGroupSpec}
  - {<<: *ray-workers, at: /spec/rayClusterConfig/workerGroupSpecs/*}
  references:
    Secret: [/spec/*/authOptions/secretName, /spec/*/gcsFaultToleranceOptions/*/valueFrom/secretKeyRef/name]
  paused: {Suspended: ["True"]}
  unhealthy: {Ready: ["False"]}
  healthy: {Ready: ["True"], /status/serviceStatus: [Running]}
  sums: [/numServeEndpoints]

- &training
  group: kubeflow.org
  kinds: [TFJob]
  components: [&role {at: /spec/tfReplicaSpecs/*, count: [{of: [./replicas], default: 1}], pod: [./template/spec]}]
  paused: {Suspended: ["True"]}
  unhealthy: {Failed: ["True"]}
  succeeded: {Succeeded: ["True"]}
  healthy: {Running: ["True"]}
  sums: [/replicaStatuses/*/active, /replicaStatuses/*/succeeded, /replicaStatuses/*/failed]
- {<<: *training, kinds: [PyTorchJob], components: [{<<: *role, at: /spec/pytorchReplicaSpecs/*}]}
- {<<: *training, kinds: [XGBoostJob], components: [{<<: *role, at: /spec/xgbReplicaSpecs/*}]}
- {<<: *training, kinds: [PaddleJob], components: [{<<: *role, at: /spec/paddleReplicaSpecs/*}]}
- {<<: *training, kinds: [JAXJob], components: [{<<: *role, at: /spec/jaxReplicaSpecs/*}]}
- <<: *training
  kinds: [MPIJob]
  components:
  - {<<: *role, at: /spec/mpiReplicaSpecs/Launcher}
  - {<<: *role, at: /spec/mpiReplicaSpecs/Worker, count: [{of: [./replicas]}]}

- group: kubeflow.org
  kinds: [Notebook]
  components: [{at: /spec/template, name: notebook, pod: [./spec]}]
  healthy: {/status/readyReplicas: [1]}

- group: batch.volcano.sh
  kinds: [Job]
  components: [{at: /spec/tasks/*, name: ./name, count: [{of: [./replicas]}], pod: [./template/spec]}]
  references: {PersistentVolumeClaim: [/spec/volumes/*/volumeClaimName]}
  paused: {/status/state/phase: [Aborted]}
  succeeded: {/status/state/phase: [Completed]}
  healthy: {/status/state/phase: [Running, Completing]}
  sums: [/pending, /running, /succeeded, /failed, /terminating, /unknown]

- group: jobset.x-k8s.io
  kinds: [JobSet]
  components:
  - at: /spec/replicatedJobs/*
    name: ./name
    count:
    - {of: [./replicas], default: 1}
    - {of: [./template/spec/parallelism], default: 1, atMost: [./template/spec/completions]}
    pod: [./template/spec/template/spec]
  paused: {Suspended: ["True"]}
  unhealthy: {Failed: ["True"]}
  succeeded: {Completed: ["True"]}
  atLeast: {/replicatedJobsStatus/*/ready: /status/replicatedJobsStatus/*/active}

- group: leaderworkerset.x-k8s.io
  kinds: [LeaderWorkerSet]
  components:
  - at: /spec/leaderWorkerTemplate
    name: leader
    count: [&groups {of: [/spec/replicas], default: 1}]
    pod: [./leaderTemplate/spec, ./workerTemplate/spec]
  - at: /spec/leaderWorkerTemplate
    name: worker
    count: [*groups, {of: [./size], default: 1, less: 1}]
    pod: [./workerTemplate/spec]
  healthy: {Available: ["True"]}

- group: apps.kruise.io
  kinds: [CloneSet]
  replicas: /spec/replicas
  pods: [/spec/template/spec]
  unhealthy: {FailedScale: ["True"], FailedUpdate: ["True"]}
  atLeast: {/availableReplicas: /spec/replicas, /updatedReadyReplicas: /status/expectedUpdatedReplicas}

- group: apps.kruise.io
  kinds: [StatefulSet]
  replicas: /spec/replicas
  pods: [/spec/template/spec]
  unhealthy: {FailedCreatePod: ["True"], FailedUpdatePod: ["True"]}
  atLeast: {/availableReplicas: /spec/replicas}

- group: apps.kruise.io
  kinds: [UnitedDeployment]
  replicas: /spec/replicas
  pods: [/spec/template/*/spec/template/spec]
  unhealthy: {SubsetFailure: ["True"]}
  atLeast: {/readyReplicas: /spec/replicas}

- group: apps.kruise.io
  kinds: [DaemonSet]
  pods: [/spec/template/spec]
  atLeast: {/numberAvailable: /status/desiredNumberScheduled}
  sums: [/desiredNumberScheduled, /currentNumberScheduled, /updatedNumberScheduled, /numberMisscheduled, /numberReady, /numberAvailable, /numberUnavailable]

- group: apps.kruise.io
  kinds: [BroadcastJob]
  pods: [/spec/template/spec]
  paused: {/status/phase: [paused]}
  succeeded: {/status/phase: [completed]}
  healthy: {/status/phase: [running]}
  sums: [/desired, /active, /succeeded, /failed]

- {group: apps.kruise.io, kinds: [AdvancedCronJob], pods: [/spec/template/*/spec/template/spec]}

- group: apps.kruise.io
  kinds: [SidecarSet]
  pods: [/spec]
  atLeast: {/readyPods: /status/matchedPods}
  sums: [/matchedPods, /readyPods, /updatedPods, /updatedReadyPods]

- group: argoproj.io
  kinds: [Workflow]
  podFields: [/spec, /spec/templates/*, /spec/templates/*/container, /spec/templates/*/script]
  references:
    ServiceAccount: [/spec/executor/serviceAccountName]
    ConfigMap: [/spec/artifactRepositoryRef/configMap, /spec/arguments/parameters/*/valueFrom/configMapKeyRef/name]
  succeeded: {/status/phase: [Succeeded]}
  healthy: {/status/phase: [Running]}

- group: source.toolkit.fluxcd.io
  kinds: [GitRepository, OCIRepository, Bucket, HelmChart, HelmRepository]
  references:
    Secret: [/spec/secretRef/name, /spec/certSecretRef/name, /spec/proxySecretRef/name, /spec/*/secretRef/name, /spec/sts/certSecretRef/name]
    ServiceAccount: [/spec/serviceAccountName]
  # A HelmRepository of this type has no status.
  healthy: {Ready: ["True"], /spec/type: [oci]}

- group: kustomize.toolkit.fluxcd.io
  kinds: [Kustomization]
  references:
    Secret: [/spec/*/secretRef/name]
    ConfigMap: [/spec/kubeConfig/configMapRef/name]
    ServiceAccount: [/spec/serviceAccountName, /spec/decryption/serviceAccountName]
    any: [/spec/postBuild/substituteFrom/*]
  healthy: {Ready: ["True"]}

- group: helm.toolkit.fluxcd.io
  kinds: [HelmRelease]
  references:
    Secret: [/spec/kubeConfig/secretRef/name, /spec/chart/spec/verify/secretRef/name]
    ConfigMap: [/spec/kubeConfig/configMapRef/name]
    ServiceAccount: [/spec/serviceAccountName]
    any: [/spec/valuesFrom/*]
  healthy: {Ready: ["True"]}

- {group: kyverno.io, kinds: [Policy, ClusterPolicy], healthy: {Ready: ["True"], /status/ready: [true]}}
