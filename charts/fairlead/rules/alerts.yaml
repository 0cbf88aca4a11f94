groups:
  - name: fairlead
    rules:
      - alert: FairleadEngineAbsent
        expr: absent(fairlead_shards_held{role="decision-engine"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No decision engine is being scraped, so changes may not be placed.
      - alert: FairleadApplierAbsent
        expr: absent(fairlead_shards_held{role="applier"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No applier is being scraped, so changes may not reach the members.
      - alert: FairleadShardsUnserved
        expr: sum by (role) (fairlead_shards_held) < 64
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Only {{ $value }} of the 64 {{ $labels.role }} shards are served. See `fairlead status`."
      - alert: FairleadShardsFlapping
        expr: sum by (role) (increase(fairlead_shard_handovers_total[15m])) > 256
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} shards keep moving. Look for replicas that restart or lose their Lease."
      - alert: FairleadClusterNotReady
        expr: sum(fairlead_clusters{state="not_ready"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Clusters that are not ready: {{ $value }}. `fairlead status` names them."
      - alert: FairleadRemovalsHeld
        expr: sum(fairlead_removals_held) > 0
        labels: {severity: critical}
        annotations:
          summary: "The deletion brake holds the removal of {{ $value }} copies. `fairlead status` says why, and until when."
      - alert: FairleadCopiesUnhealthy
        expr: sum by (cluster) (fairlead_unhealthy_copies) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} copies in {{ $labels.cluster }} are not healthy. `fairlead explain cluster/{{ $labels.cluster }}` says why."
      - alert: FairleadWorkloadsStuck
        expr: sum by (cause) (fairlead_findings{cause=~"NotScheduled|NotApplied|Frozen|HealthUnknown"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workloads are {{ $labels.cause }}. `fairlead status` names them."
      - alert: FairleadMovesHeld
        expr: sum(fairlead_findings{cause="MoveHeld"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} moves wait for their new cluster. `fairlead status` names them."
      - alert: FairleadNamespaceTerminating
        expr: sum(fairlead_findings{cause="NamespaceTerminating"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} namespaces on the hub do not finish terminating."
      - alert: FairleadLeftWaiting
        expr: sum by (cause) (fairlead_findings{cause=~"Suspended|Cordoned|RepairPaused|RolloutWaiting"}) > 0
        for: 12h
        labels: {severity: info}
        annotations:
          summary: "Something has been {{ $labels.cause }} for 12 hours. `fairlead status` names it."
      - alert: FairleadRolloutStalled
        expr: sum(fairlead_rollouts_stalled) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Rollouts that will not go on by themselves: {{ $value }}. `fairlead status` names them."
      - alert: FairleadRolloutAborted
        expr: sum(fairlead_rollouts{phase="Aborted"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Workloads whose latest edit was aborted, and runs nowhere: {{ $value }}. `fairlead status` names them."
      - alert: FairleadPropagationSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(fairlead_propagation_seconds_bucket{result="applied"}[10m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One change in a hundred takes over {{ $value | humanizeDuration }} to reach a member."
      - alert: FairleadQueueBacklog
        expr: sum by (queue) (fairlead_queue_depth) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} keys wait in the {{ $labels.queue }} queue."
      - alert: FairleadPassesFailing
        expr: sum by (queue) (rate(fairlead_passes_total{result="error"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Passes of the {{ $labels.queue }} queue keep failing. `fairlead status` lists what is stuck."
      - alert: FairleadPassPanicked
        expr: sum by (queue) (increase(fairlead_passes_total{result="panic"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A pass of the {{ $labels.queue }} queue panicked. This is a bug, and the log has its key."
      - alert: FairleadRequestsFailing
        expr: >-
          sum by (server) (rate(fairlead_requests_total{result=~"throttled|server_error|unreachable"}[5m]))
          / sum by (server) (rate(fairlead_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.server }} requests fail."
