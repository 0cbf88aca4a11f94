# For `promtool test rules`. Each alert has a near miss, in which it is quiet, and then a case in which it fires.
# Samples are a minute apart, from minute 0, and `1x9` is ten of them. A series that must not count is there throughout.
rule_files: [../../charts/fairlead/rules/alerts.yaml]
tests:
  - name: the only engine restarts, and later stays away
    interval: 1m
    input_series:
      - {series: 'fairlead_shards_held{instance="a",role="decision-engine"}', values: 64 stale _x3 64x4 stale}
      - {series: 'fairlead_shards_held{instance="b",role="applier"}', values: 64x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: &alert FairleadEngineAbsent}
      - eval_time: 15m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: critical, role: decision-engine}
            exp_annotations: {summary: "No decision engine is being scraped, so changes may not be placed."}

  - name: the only applier restarts, and later stays away
    interval: 1m
    input_series:
      - {series: 'fairlead_shards_held{instance="a",role="decision-engine"}', values: 64x15}
      - {series: 'fairlead_shards_held{instance="b",role="applier"}', values: 64 stale _x3 64x4 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: &alert FairleadApplierAbsent}
      - eval_time: 15m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: critical, role: applier}
            exp_annotations: {summary: "No applier is being scraped, so changes may not reach the members."}

  - name: a handover is slow, and later one shard finds no owner
    interval: 1m
    input_series:
      - {series: 'fairlead_shards_held{instance="a",role="applier"}', values: 32x15}
      - {series: 'fairlead_shards_held{instance="b",role="applier"}', values: 0x4 32x4 31x5}
      - {series: 'fairlead_shards_held{instance="a",role="decision-engine"}', values: 64x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: &alert FairleadShardsUnserved}
      - eval_time: 15m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: critical, role: applier}
            exp_annotations: {summary: "Only 63 of the 64 applier shards are served. See `fairlead status`."}

  - name: an upgrade moves every shard five times, and later a replica keeps losing its Lease
    interval: 1m
    input_series:
      - {series: 'fairlead_shard_handovers_total{instance="a",role="applier"}', values: 0x19 0+64x5 320x23 320+32x30}
      - {series: 'fairlead_shard_handovers_total{instance="a",role="decision-engine"}', values: 0+8x80}
    alert_rule_test:
      - {eval_time: 30m, alertname: &alert FairleadShardsFlapping}
      - eval_time: 80m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: warning, role: applier}
            exp_annotations:
              summary: The applier shards keep moving. Look for replicas that restart or lose their Lease.

  - name: a member's API server restarts, and later stays down
    interval: 1m
    input_series:
      - {series: 'fairlead_clusters{instance="a",state="not_ready"}', values: 1x4 0x4 1x5}
      - {series: 'fairlead_clusters{instance="b",state="ready"}', values: 2x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: &alert FairleadClusterNotReady}
      - {eval_time: 9m, alertname: *alert}
      - eval_time: 15m
        alertname: *alert
        exp_alerts:
          - exp_labels: &warning {severity: warning}
            exp_annotations: {summary: "Clusters that are not ready: 1. `fairlead status` names them."}

  - name: a replica dies with a hold that is then approved, and later the brake holds again
    interval: 1m
    input_series:
      - {series: 'fairlead_removals_held{instance="a"}', values: 40 stale}
      - {series: 'fairlead_removals_held{instance="b"}', values: 0 40 0 25}
    alert_rule_test:
      - {eval_time: 2m, alertname: &alert FairleadRemovalsHeld}
      - eval_time: 3m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The deletion brake holds the removal of 25 copies. `fairlead status` says why, and until when.

  - name: an update goes from one cluster to the next, and later copies stay unhealthy in one
    interval: 1m
    input_series:
      - {series: 'fairlead_unhealthy_copies{instance="a",cluster="east"}', values: 1x14 0x30}
      - {series: 'fairlead_unhealthy_copies{instance="a",cluster="west"}', values: 0x9 1x14 0x4 1x15}
      - {series: 'fairlead_unhealthy_copies{instance="b",cluster="west"}', values: 0x29 2x15}
    alert_rule_test:
      - {eval_time: 24m, alertname: &alert FairleadCopiesUnhealthy}
      - eval_time: 45m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: warning, cluster: west}
            exp_annotations: {summary: "3 copies in west are not healthy. `fairlead explain cluster/west` says why."}

  - name: workloads wait for room that comes, and later are stuck in each way
    interval: 1m
    input_series:
      - {series: 'fairlead_findings{cause="NotScheduled"}', values: 2x14 0x4 2x15}
      - {series: 'fairlead_findings{cause="NotApplied"}', values: &later 0x19 1x15}
      - {series: 'fairlead_findings{cause="Frozen"}', values: *later}
      - {series: 'fairlead_findings{cause="HealthUnknown"}', values: *later}
      - {series: 'fairlead_findings{cause="Pending"}', values: 5x35}
    alert_rule_test:
      - {eval_time: 14m, alertname: &alert FairleadWorkloadsStuck}
      - {eval_time: 19m, alertname: *alert}
      - eval_time: 35m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: warning, cause: NotScheduled}
            exp_annotations: {summary: "2 workloads are NotScheduled. `fairlead status` names them."}
          - exp_labels: {severity: warning, cause: NotApplied}
            exp_annotations: {summary: "1 workloads are NotApplied. `fairlead status` names them."}
          - exp_labels: {severity: warning, cause: Frozen}
            exp_annotations: {summary: "1 workloads are Frozen. `fairlead status` names them."}
          - exp_labels: {severity: warning, cause: HealthUnknown}
            exp_annotations: {summary: "1 workloads are HealthUnknown. `fairlead status` names them."}

  - name: moves and deletions of namespaces are slow, and later do not end
    interval: 1m
    input_series:
      - {series: 'fairlead_findings{cause="MoveHeld"}', values: 3x29 0x4 3x30}
      - {series: 'fairlead_findings{cause="NamespaceTerminating"}', values: 2x29 0x4 2x30}
    alert_rule_test:
      - {eval_time: 29m, alertname: &alert FairleadMovesHeld}
      - {eval_time: 34m, alertname: *alert}
      - eval_time: 65m
        alertname: *alert
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: "3 moves wait for their new cluster. `fairlead status` names them."}
      - {eval_time: 29m, alertname: &alert FairleadNamespaceTerminating}
      - {eval_time: 34m, alertname: *alert}
      - eval_time: 65m
        alertname: *alert
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: 2 namespaces on the hub do not finish terminating.}

  - name: a cluster is cordoned for a night, and other things are forgotten
    interval: 1m
    input_series:
      - {series: 'fairlead_findings{cause="Cordoned"}', values: 1x719 0x10}
      - {series: 'fairlead_findings{cause="Suspended"}', values: &forgotten 1x730}
      - {series: 'fairlead_findings{cause="RepairPaused"}', values: *forgotten}
      - {series: 'fairlead_findings{cause="RolloutWaiting"}', values: *forgotten}
      - {series: 'fairlead_findings{cause="Pending"}', values: *forgotten}
    alert_rule_test:
      - {eval_time: 11h59m, alertname: &alert FairleadLeftWaiting}
      - eval_time: 12h
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: info, cause: Suspended}
            exp_annotations: {summary: "Something has been Suspended for 12 hours. `fairlead status` names it."}
          - exp_labels: {severity: info, cause: RepairPaused}
            exp_annotations: {summary: "Something has been RepairPaused for 12 hours. `fairlead status` names it."}
          - exp_labels: {severity: info, cause: RolloutWaiting}
            exp_annotations: {summary: "Something has been RolloutWaiting for 12 hours. `fairlead status` names it."}

  - name: a rollout fails and is resumed at once, then fails for good and is aborted
    interval: 1m
    input_series:
      - {series: fairlead_rollouts_stalled, values: 1 0 0 1 1 0}
      - {series: 'fairlead_rollouts{phase="Failed"}', values: 1 0 0 1 1 0}
      - {series: 'fairlead_rollouts{phase="Aborted"}', values: 0x4 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: &alert FairleadRolloutStalled}
      - {eval_time: 2m, alertname: *alert}
      - eval_time: 4m
        alertname: *alert
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: "Rollouts that will not go on by themselves: 1. `fairlead status` names them."}
      - {eval_time: 4m, alertname: &alert FairleadRolloutAborted}
      - eval_time: 5m
        alertname: *alert
        exp_alerts:
          - exp_labels: *warning
            exp_annotations:
              summary: "Workloads whose latest edit was aborted, and runs nowhere: 1. `fairlead status` names them."

  - name: one change in two hundred is slow, then one burst, and later one in fifty
    interval: 1m
    input_series:
      - series: 'fairlead_propagation_seconds_bucket{result="applied",le="23.84185791015625"}'
        values: 0+199x39 7957+196x30
      - series: 'fairlead_propagation_seconds_bucket{result="applied",le="59.604644775390628"}'
        values: &all 0+200x24 5100+200x45
      - {series: 'fairlead_propagation_seconds_bucket{result="applied",le="+Inf"}', values: *all}
      - {series: 'fairlead_propagation_seconds_bucket{result="failed",le="23.84185791015625"}', values: 0x70}
      - {series: 'fairlead_propagation_seconds_bucket{result="failed",le="59.604644775390628"}', values: 0+9x70}
      - {series: 'fairlead_propagation_seconds_bucket{result="failed",le="+Inf"}', values: 0+9x70}
    alert_rule_test:
      - {eval_time: 24m, alertname: &alert FairleadPropagationSlow}
      - {eval_time: 33m, alertname: *alert}
      - eval_time: 70m
        alertname: *alert
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: {summary: One change in a hundred takes over 41.72s to reach a member.}

  - name: a replay drains, and later two replicas fall behind
    interval: 1m
    input_series:
      - {series: 'fairlead_queue_depth{instance="a",queue="template"}', values: 15000-1000x15 0x3 600x15}
      - {series: 'fairlead_queue_depth{instance="b",queue="template"}', values: 0x19 600x15}
      - {series: 'fairlead_queue_depth{instance="a",queue="work"}', values: 1000x35}
    alert_rule_test:
      - {eval_time: 13m, alertname: &alert FairleadQueueBacklog}
      - eval_time: 35m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: warning, queue: template}
            exp_annotations: {summary: 1200 keys wait in the template queue.}

  - name: passes fail through a short outage, and later one key fails at each retry
    interval: 1m
    input_series:
      - {series: 'fairlead_passes_total{queue="work",result="error"}', values: 0+50x15 750x23 750+2x35}
      - {series: 'fairlead_passes_total{queue="template",result="conflict"}', values: 0+5x75}
    alert_rule_test:
      - {eval_time: 23m, alertname: &alert FairleadPassesFailing}
      - {eval_time: 35m, alertname: *alert}
      - eval_time: 75m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: warning, queue: work}
            exp_annotations: {summary: "Passes of the work queue keep failing. `fairlead status` lists what is stuck."}

  - name: a restart resets the count of an old panic, and later there is a new one
    interval: 1m
    input_series:
      - {series: 'fairlead_passes_total{queue="work",result="panic"}', values: 1x4 0x4 1}
      - {series: 'fairlead_passes_total{queue="work",result="error"}', values: 0+1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: &alert FairleadPassPanicked}
      - eval_time: 10m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: warning, queue: work}
            exp_annotations: {summary: "A pass of the work queue panicked. This is a bug, and the log has its key."}

  - name: the hub is busy and restarts, and later requests to members fail in each way
    interval: 1m
    input_series:
      - {series: 'fairlead_requests_total{server="hub",method="PATCH",result="ok"}', values: 0+60x40}
      - {series: 'fairlead_requests_total{server="hub",method="PATCH",result="conflict"}', values: 0+31x40}
      - {series: 'fairlead_requests_total{server="hub",method="PATCH",result="throttled"}', values: 0+9x40}
      - {series: 'fairlead_requests_total{server="hub",method="GET",result="unreachable"}', values: 0x11 200x28}
      - {series: 'fairlead_requests_total{server="member",method="GET",result="ok"}', values: 0+85x40}
      - series: 'fairlead_requests_total{server="member",method="GET",result="unreachable"}'
        values: &failing 0x19 0+5x20
      - {series: 'fairlead_requests_total{server="member",method="PUT",result="throttled"}', values: *failing}
      - {series: 'fairlead_requests_total{server="member",method="PUT",result="server_error"}', values: *failing}
    alert_rule_test:
      - {eval_time: 15m, alertname: &alert FairleadRequestsFailing}
      - eval_time: 40m
        alertname: *alert
        exp_alerts:
          - exp_labels: {severity: warning, server: member}
            exp_annotations: {summary: 15% of member requests fail.}
