image:
  # Required. No image is published: build the Dockerfile, and push it to a registry of your own.
  repository: ""
  # The chart's appVersion if empty. It may end in @sha256:…
  tag: ""
  # The names of Secrets.
  pullSecrets: []

# Set either kubeconfigSecret or bundled.enabled.
hub:
  # A Secret in the release's namespace whose key `kubeconfig` makes one an administrator of an existing hub.
  # Only the install Job mounts it.
  kubeconfigSecret: ""
  # A hub of the release's own: three members of etcd, two API servers and two controller managers.
  bundled:
    enabled: false
    # More DNS names and IP addresses for the API server's certificate, such as a load balancer's.
    names: []
    serviceType: ClusterIP
    # Most clouds make a LoadBalancer public unless an annotation says otherwise, or these CIDRs limit it.
    serviceAnnotations: {}
    loadBalancerSourceRanges: []
    # Set it to false for a tool that only renders charts, which would make new keys each time, and create the hub's
    # two Secrets once yourself: see docs/guides/gitops.md.
    renderSecrets: true
    etcd:
      image: registry.k8s.io/etcd:3.6.5-0
      # For each member. Kubernetes refuses a change to either of these after the install.
      storage: 20Gi
      storageClass: ""
      # More flags.
      args: []
      resources:
        requests: {cpu: 200m, memory: 512Mi}
    apiServer:
      image: registry.k8s.io/kube-apiserver:v1.34.3
      # More flags, such as those for OIDC.
      args: []
      resources:
        requests: {cpu: 500m, memory: 1Gi}
    controllerManager:
      image: registry.k8s.io/kube-controller-manager:v1.34.3
      resources:
        requests: {cpu: 100m, memory: 256Mi}

replicas: 3
resources:
  requests: {cpu: 100m, memory: 256Mi}
autoscaling:
  enabled: false
  minReplicas: 3
  maxReplicas: 10
  # The target, as a percentage of the CPU request.
  cpuUtilization: 80
  # Scales on the mean wait in a pod's queues instead of on CPU: the target in seconds, as 0.5 or 500m.
  # It needs prometheus-adapter, with the rule in docs/reference/charts.md.
  # queueDelay: 500m
  # The name under which the adapter serves it. This is the default.
  # queueDelayMetric: fairlead_queue_delay_seconds
# More flags for `fairlead run`, and environment variables as in a container.
args: []
env: []

# With `separate`, each role has its own Deployment and its own hub account.
# A role may have its own replicas, resources and autoscaling, and args that follow those above.
roles:
  separate: false
  api: {}
  decisionEngine: {}
  applier: {}

# For every pod, the bundled hub's too.
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}

otlp:
  # A collector's URL, which turns traces on.
  endpoint: ""
  # Or grpc.
  protocol: http/protobuf
  # The share of changes that are traced.
  sampleRatio: 1
  # A Secret whose key `headers` is the value of OTEL_EXPORTER_OTLP_HEADERS.
  headersSecret: ""

monitoring:
  # A ServiceMonitor, and a PrometheusRule with the alerts. Both need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap labelled grafana_dashboard=1, for Grafana's sidecar.
  dashboards: false
  # For all three, so that your Prometheus or Grafana selects them.
  labels: {}
