# For `promtool test rules`.
rule_files: [../../examples/prometheus/rules.yaml]
tests:
  - name: each alert quotes its own victim and resource
    interval: 1m
    input_series:
      - {series: 'kprof_recent_lost_seconds{instance="a", victim="/api", victim_name="api", culprit="/job", culprit_name="job", resource="lock", source="neighbour"}', values: 9x5}
      - {series: 'kprof_recent_lost_seconds{instance="a", victim="/db", victim_name="db", culprit="/job", culprit_name="job", resource="lock", source="neighbour"}', values: 9x5}
      - {series: 'kprof_finding{instance="a", victim="/api", culprit="/job", severity="critical", id="lock-holder"}', values: 1x5}
      - {series: 'kprof_finding{instance="a", victim="/db", culprit="/job", severity="critical", id="lock-holder"}', values: 1x5}
      - {series: 'kprof_finding{instance="a", victim="/db", culprit="/job", culprit_name="job", severity="warning", id="dentry-flood"}', values: 1x5}
      - {series: 'kprof_recent_denials{instance="a", victim="/api", victim_name="api", culprit="/job", culprit_name="job", table="pids"}', values: 1x5}
      - {series: 'kprof_finding_info{instance="a", id="lock-holder", victim="/api", culprit="/job", resource="lock", victim_code="upload"}', values: _ _ _ 1x2}
      - {series: 'kprof_finding_info{instance="a", id="lock-holder", victim="/db", culprit="/job", resource="lock", victim_code="commit", object="/wal"}', values: 1x5}
      - {series: 'kprof_finding_info{instance="a", id="cpu-crowding", victim="/api", culprit="/job", resource="cpu", victim_code="render"}', values: 1x5}
      - {series: 'kprof_finding_info{instance="a", id="table-full", victim="/api", culprit="/job", table="pids", victim_code="spawn"}', values: _ _ _ _ 1x1}
      - {series: 'kprof_finding_info{instance="a", id="dentry-flood", victim="/db", culprit="/job", resource="dentry", victim_code="stat", culprit_process="find", object="/lib"}', values: _ _ _ 1x2}
    alert_rule_test:
      - alertname: KprofNoisyNeighbour
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, victim: /api, victim_name: api, culprit: /job, culprit_name: job, resource: lock}
            exp_annotations:
              summary: job is slowing api on a
              description: &lost It lost 9s on lock in five minutes. The node's agent has the stacks of both.
              particulars: "The victim waits in upload. "
          - exp_labels: {severity: warning, instance: a, victim: /db, victim_name: db, culprit: /job, culprit_name: job, resource: lock}
            exp_annotations:
              summary: job is slowing db on a
              description: *lost
              particulars: "The victim waits in commit. It is about /wal. "
      - alertname: KprofDenied
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, victim: /api, victim_name: api, culprit: /job, culprit_name: job, table: pids}
            exp_annotations:
              summary: api was refused or killed for want of pids on a
              description: &culprit The culprit is job. The agent's report has the fix.
              particulars: "The victim waits in spawn. "
      - alertname: KprofHostWideHarm
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, id: dentry-flood, culprit: /job, culprit_name: job}
            exp_annotations:
              summary: dentry-flood on a
              description: *culprit
              particulars: "The process is find. It is about /lib. "

  - name: a probe that is off alerts, unless it was not asked for or needs hardware
    interval: 1m
    input_series:
      - {series: 'kprof_probe_up{instance="a", probe="cpu", mode="perf-event"}', values: 1x20}
      - {series: 'kprof_probe_up{instance="a", probe="sched", mode="off", reason="stopped"}', values: 0x20}
      - {series: 'kprof_probe_up{instance="a", probe="lock", mode="off", reason="unavailable"}', values: 0x20}
      - {series: 'kprof_probe_up{instance="a", probe="counters", mode="off", reason="unavailable"}', values: 0x20}
      - {series: 'kprof_probe_up{instance="b", probe="lock", mode="off", reason="unselected"}', values: 0x20}
    alert_rule_test:
      - alertname: KprofProbeStopped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, probe: sched}
            exp_annotations:
              summary: kprof's sched probe has stopped on a
              description: Losses there may go unseen. The agent's report says why, which is usually its overhead budget.
      - alertname: KprofProbeUnavailable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, probe: lock}
            exp_annotations:
              summary: kprof's lock probe cannot run on a
              description: Losses there may go unseen. Run `kprof doctor` on that node for the reason.

  - name: lost data alerts, also in a series that is born with it, and then resolves
    interval: 1m
    input_series:
      - {series: 'kprof_dropped_total{instance="a", cause="unsaved_windows"}', values: 0x20 2x30}
      - {series: 'kprof_dropped_total{instance="a", cause="otlp_logs"}', values: _x20 5x30}
      - {series: 'kprof_dropped_total{instance="a", cause="episodes"}', values: 0x50}
      - {series: 'kprof_dropped_total{instance="a", cause="stacks"}', values: 0+9x50}
    alert_rule_test:
      - {alertname: KprofDataDropped, eval_time: 15m, exp_alerts: []}
      - alertname: KprofDataDropped
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: unsaved_windows}
            exp_annotations:
              summary: "kprof has lost data on a: unsaved_windows"
              description: &log Its history, or what it sends on, is incomplete. See the agent's log and report.
          - exp_labels: {severity: warning, instance: a, cause: otlp_logs}
            exp_annotations:
              summary: "kprof has lost data on a: otlp_logs"
              description: *log
      - {alertname: KprofDataDropped, eval_time: 45m, exp_alerts: []}

  - name: of three nodes, one has an agent, one a pod that never started, and one no pod
    interval: 1m
    input_series:
      - {series: 'up{job="kprof", instance="a"}', values: 1x20}
      - {series: 'kube_pod_info{namespace="kprof", pod="kprof-1", node="a", created_by_kind="DaemonSet", created_by_name="kprof"}', values: 1x20}
      - {series: 'kube_pod_info{namespace="kprof", pod="kprof-2", node="b", created_by_kind="DaemonSet", created_by_name="kprof"}', values: 1x20}
      - {series: 'kube_pod_info{namespace="logs", pod="shipper-1", node="windows", created_by_kind="DaemonSet", created_by_name="shipper"}', values: 1x20}
      - {series: 'kube_daemonset_status_desired_number_scheduled{namespace="kprof", daemonset="kprof"}', values: 3x20}
    alert_rule_test:
      - {alertname: KprofAgentNotStarted, eval_time: 5m, exp_alerts: []}
      - alertname: KprofAgentNotStarted
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, namespace: kprof, pod: kprof-2}
            exp_annotations:
              summary: kprof has not started on b
              description: "Its events say why: kubectl -n kprof describe pod kprof-2"
      - alertname: KprofAgentNotScheduled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: kprof, daemonset: kprof}
            exp_annotations:
              summary: kprof has no pod on 1 of its nodes
              description: &events "Its events, or a pending pod's, say why: kubectl -n kprof describe daemonset kprof"
      - {alertname: KprofNoAgents, eval_time: 20m, exp_alerts: []}

  - name: no pod was ever admitted
    interval: 1m
    input_series:
      - {series: 'kube_daemonset_status_desired_number_scheduled{namespace="kprof", daemonset="kprof"}', values: 3x20}
    alert_rule_test:
      - alertname: KprofAgentNotScheduled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: kprof, daemonset: kprof}
            exp_annotations: {summary: kprof has no pod on 3 of its nodes, description: *events}
      - alertname: KprofNoAgents
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: kprof}
            exp_annotations:
              summary: Prometheus knows of no kprof agent
              description: No other kprof alert can fire. Check the agents, and that their scrape job is named kprof.
  - name: a wait for a daemon names all three once it lasts
    interval: 1m
    input_series:
      - {series: 'kprof_recent_lost_seconds{instance="a", victim="/shop", culprit="/reports", resource="daemon"}', values: 9x5}
      - {series: 'kprof_finding_info{instance="a", id="daemon-crowding", victim="/shop", culprit="/reports", via="/redis"}', values: 1x5}
    alert_rule_test:
      - {alertname: KprofSharedDaemon, eval_time: 1m, exp_alerts: []}
      - alertname: KprofSharedDaemon
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, victim: /shop, culprit: /reports, via: /redis}
            exp_annotations:
              summary: /shop waits for /redis on a
              description: The culprit is /reports. The agent's report has the stacks of all three.
  - name: a full queue of packets names its device once it lasts
    interval: 1m
    input_series:
      - {series: 'kprof_recent_lost_seconds{instance="a", victim="/shop", culprit="/backup", resource="network"}', values: 9x5}
      - {series: 'kprof_finding_info{instance="a", id="network-crowding", victim="/shop", culprit="/backup", object="eth0"}', values: 1x5}
    alert_rule_test:
      - {alertname: KprofNetworkCrowded, eval_time: 1m, exp_alerts: []}
      - alertname: KprofNetworkCrowded
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, victim: /shop, culprit: /backup, object: eth0}
            exp_annotations:
              summary: /shop is held up in eth0 on a
              description: The culprit is /backup.
  - name: a filesystem alerts by its rate, and not by its level
    interval: 1m
    input_series:
      - {series: 'kprof_table_used{instance="a", table="disk-space", setting="filesystem size"}', values: 85x10}
      - {series: 'kprof_table_limit{instance="a", table="disk-space", setting="filesystem size"}', values: 100x10}
      - {series: 'kprof_finding_info{instance="a", id="table-full", table="disk-space", culprit="/logger", object="/var"}', values: 1x10}
    alert_rule_test:
      - {alertname: KprofTableNearlyFull, eval_time: 9m, exp_alerts: []}
      - alertname: KprofFilesystemFilling
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, table: disk-space, culprit: /logger, object: /var}
            exp_annotations:
              summary: /var on a runs out of disk-space within the hour
              description: The culprit is /logger. The agent's report has the file.
