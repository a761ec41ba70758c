# Alerts on kprof's metrics, and rules that rank owners by the harm that they do. A finding alone can
# be a blip, so an alert also asks that seconds were lost, or that the finding persists.
groups:
  - name: kprof
    rules:
      - alert: KprofNoisyNeighbour
        expr: |
          sum by (instance, victim, victim_name, culprit, culprit_name, resource) (
            kprof_recent_lost_seconds{source="neighbour"}
          ) > 5
          and on (instance, victim, culprit)
          max_over_time(kprof_finding{severity="critical"}[2m])
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.culprit_name }} is slowing {{ $labels.victim_name }} on {{ $labels.instance }}"
          description: >-
            It lost {{ $value | humanizeDuration }} on {{ $labels.resource }} in five minutes.
            The node's agent has the stacks of both.
          particulars: &particulars >-
            {{ with printf "topk(1, count_over_time(kprof_finding_info{instance=%q, victim=%q, culprit=%q, resource=%q, table=%q}[5m]))" $labels.instance $labels.victim $labels.culprit $labels.resource $labels.table | query }}
            {{- with (first .).Labels }}
            {{- if .culprit_process }}The process is {{ .culprit_process }}{{ with .culprit_code }}, in {{ . }}{{ end }}. {{ end }}
            {{- with .victim_code }}The victim waits in {{ . }}. {{ end }}
            {{- with .object }}It is about {{ . }}. {{ end }}
            {{- end }}{{ end }}

      - alert: KprofNetworkCrowded
        expr: |
          max by (instance, victim, culprit, object) (
            max_over_time(kprof_finding_info{id=~"network-crowding|hook-tax"}[1m])
          )
          and on (instance, victim, culprit)
          kprof_recent_lost_seconds{resource=~"network|hooks"} > 5
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.victim }} is held up in {{ $labels.object }} on {{ $labels.instance }}"
          description: 'The culprit is {{ or $labels.culprit "not known" }}.'

      - alert: KprofSharedDaemon
        expr: |
          max by (instance, victim, culprit, via) (
            max_over_time(kprof_finding_info{id="daemon-crowding"}[1m])
          )
          and on (instance, victim, culprit)
          kprof_recent_lost_seconds{resource="daemon"} > 5
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.victim }} waits for {{ $labels.via }} on {{ $labels.instance }}"
          description: 'The culprit is {{ or $labels.culprit "not known" }}. The agent''s report has the stacks of all three.'

      - alert: KprofThrottled
        expr: |
          sum by (instance, victim, victim_name) (
            kprof_recent_lost_seconds{resource="throttle"}
          ) > 10
          and on (instance, victim)
          max_over_time(kprof_finding{id="throttled", severity!="info"}[1m])
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.victim_name }} is held back by a CPU limit on {{ $labels.instance }}"
          description: It lost {{ $value | humanizeDuration }} in five minutes. No neighbour is at fault.

      - alert: KprofHostWideHarm
        expr: |
          max by (instance, id, culprit, culprit_name) (
            max_over_time(kprof_finding{id=~"fadvise-storm|dentry-flood", severity!="info"}[1m])
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.id }} on {{ $labels.instance }}"
          description: 'The culprit is {{ or $labels.culprit_name "not known" }}. The agent''s report has the fix.'
          # It has no one victim, so it quotes none.
          particulars: >-
            {{ with printf "topk(1, count_over_time(kprof_finding_info{instance=%q, id=%q, culprit=%q}[5m]))" $labels.instance $labels.id $labels.culprit | query }}
            {{- with (first .).Labels }}
            {{- if .culprit_process }}The process is {{ .culprit_process }}{{ with .culprit_code }}, in {{ . }}{{ end }}. {{ end }}
            {{- with .object }}It is about {{ . }}. {{ end }}
            {{- end }}{{ end }}

      - alert: KprofDenied
        expr: kprof_recent_denials > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.victim_name }} was refused or killed for want of {{ $labels.table }} on {{ $labels.instance }}"
          description: 'The culprit is {{ or $labels.culprit_name "not known" }}. The agent''s report has the fix.'
          particulars: *particulars

      - alert: KprofFilesystemFilling
        expr: max by (instance, culprit, table, object) (kprof_finding_info{table=~"disk-space|inodes", victim=""})
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.object }} on {{ $labels.instance }} runs out of {{ $labels.table }} within the hour"
          description: 'The culprit is {{ or $labels.culprit "not known" }}. The agent''s report has the file.'

      - alert: KprofTableNearlyFull
        expr: kprof_table_used{table!~"disk-space|inodes"} / kprof_table_limit > 0.8
        for: 5m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.setting }} is {{ $value | humanizePercentage }} full on {{ $labels.instance }}"
          description: The agent's report names the largest holder.

      - alert: KprofAgentDown
        expr: up{job="kprof"} == 0 or kprof_ready == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: kprof is not recording on {{ $labels.instance }}

      # A pod that never started has no `up`. This alert and the next need kube-state-metrics.
      - alert: KprofAgentNotStarted
        expr: |
          group by (instance, namespace, pod) (
            label_replace(
              kube_pod_info{created_by_kind="DaemonSet", created_by_name=~".*kprof.*", node!=""},
              "instance", "$1", "node", "(.*)"))
          unless on (instance) up{job="kprof"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: kprof has not started on {{ $labels.instance }}
          description: "Its events say why: kubectl -n {{ $labels.namespace }} describe pod {{ $labels.pod }}"

      - alert: KprofAgentNotScheduled
        expr: |
          max by (namespace, daemonset) (kube_daemonset_status_desired_number_scheduled{daemonset=~".*kprof.*"})
          - (
            count by (namespace, daemonset) (
              group by (namespace, daemonset, node) (
                label_replace(
                  kube_pod_info{created_by_kind="DaemonSet", created_by_name=~".*kprof.*", node!=""},
                  "daemonset", "$1", "created_by_name", "(.*)")))
            or 0 * max by (namespace, daemonset) (kube_daemonset_status_desired_number_scheduled)
          ) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: kprof has no pod on {{ $value }} of its nodes
          description: "Its events, or a pending pod's, say why: kubectl -n {{ $labels.namespace }} describe daemonset {{ $labels.daemonset }}"

      - alert: KprofNoAgents
        expr: absent(up{job="kprof"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Prometheus knows of no kprof agent
          description: No other kprof alert can fire. Check the agents, and that their scrape job is named kprof.

      - alert: KprofProbeStopped
        expr: max by (instance, probe) (kprof_probe_up{reason="stopped"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: kprof's {{ $labels.probe }} probe has stopped on {{ $labels.instance }}
          description: Losses there may go unseen. The agent's report says why, which is usually its overhead budget.

      # `counters` needs a PMU, which most virtual machines lack.
      - alert: KprofProbeUnavailable
        expr: max by (instance, probe) (kprof_probe_up{reason="unavailable", probe!="counters"}) == 0
        for: 5m
        labels:
          severity: info
        annotations:
          summary: kprof's {{ $labels.probe }} probe cannot run on {{ $labels.instance }}
          description: Losses there may go unseen. Run `kprof doctor` on that node for the reason.

      # The causes that are left out are budgets that a healthy, busy host reaches. The second half
      # catches a series that is born with its count, which `increase` cannot see.
      - alert: KprofDataDropped
        expr: |
          group by (instance, cause) (
            increase(kprof_dropped_total[10m]) > 0
            or (kprof_dropped_total > 0 unless last_over_time(kprof_dropped_total[1h] offset 10m))
          )
          unless on (instance, cause)
          kprof_dropped_total{cause=~"stacks|stack_.*|minor_cpu_culprits|lock_histories|cgroup_names|incomplete_censuses|untracked_waits|skipped_hooks|kubernetes_events"}
        labels:
          severity: warning
        annotations:
          summary: "kprof has lost data on {{ $labels.instance }}: {{ $labels.cause }}"
          description: Its history, or what it sends on, is incomplete. See the agent's log and report.

      - alert: KprofHistoryNotWritten
        expr: kprof_store_writable == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: kprof cannot write its history on {{ $labels.instance }}
          description: The disk is probably full. Recent windows wait in memory.

  # The sums over a day count on this interval.
  - name: kprof-offenders
    interval: 1m
    rules:
      - record: owner:kprof_caused_seconds:sum5m
        expr: sum by (workload_namespace, workload_owner) (kprof_recent_caused_seconds)
      - record: owner:kprof_caused_denials:sum5m
        expr: sum by (workload_namespace, workload_owner) (kprof_recent_caused_denials)
      - record: owner:kprof_caused_seconds:sum1d
        expr: sum_over_time(owner:kprof_caused_seconds:sum5m[1d]) / 5
      - record: owner:kprof_caused_denials:sum1d
        expr: sum_over_time(owner:kprof_caused_denials:sum5m[1d]) / 5
      - record: instance_owner:kprof_hurts:bool
        expr: |
          group by (instance, workload_namespace, workload_owner) (
            kprof_recent_caused_seconds > 5 or kprof_recent_caused_denials
          )
      - record: owner:kprof_nodes_hurt:count1d
        expr: count by (workload_namespace, workload_owner) (max_over_time(instance_owner:kprof_hurts:bool[1d]))

      # What each of its pods uses, requests and is limited to. All but the CPU's use come from
      # cAdvisor and kube-state-metrics.
      - record: pod:kprof_owner:info
        expr: |
          topk by (namespace, pod) (1,
            group by (namespace, pod, workload_namespace, workload_owner) (
              label_replace(
                label_replace(kprof_workload_info{workload_owner!=""}, "namespace", "$1", "workload_namespace", "(.*)"),
                "pod", "$1", "workload_pod", "(.*)")))
      - record: pod:kprof_cpu_cores:rate5m
        expr: |
          sum by (workload_namespace, workload_owner, workload_pod) (
            (
              label_replace(rate(kprof_cpu_user_seconds_total[5m]), "mode", "user", "", "")
              or label_replace(rate(kprof_cpu_kernel_seconds_total[5m]), "mode", "kernel", "", "")
            )
            * on (instance, cgroup) group_left (workload_namespace, workload_owner, workload_pod)
            kprof_workload_info{workload_owner!=""})
      - record: owner:kprof_pod_cpu_cores:avg5m
        expr: avg by (workload_namespace, workload_owner) (pod:kprof_cpu_cores:rate5m)
      - record: owner:kprof_pod_cpu_cores:max5m
        expr: max by (workload_namespace, workload_owner) (pod:kprof_cpu_cores:rate5m)
      - record: owner:kprof_pod_memory_bytes:max
        expr: |
          max by (workload_namespace, workload_owner) (
            sum by (namespace, pod) (container_memory_working_set_bytes{container!=""})
            * on (namespace, pod) group_left (workload_namespace, workload_owner) pod:kprof_owner:info)
      - record: owner:kprof_pod_requests:max
        expr: |
          max by (workload_namespace, workload_owner, resource) (
            sum by (namespace, pod, resource) (kube_pod_container_resource_requests)
            * on (namespace, pod) group_left (workload_namespace, workload_owner) pod:kprof_owner:info)
      - record: owner:kprof_pod_limits:max
        expr: |
          max by (workload_namespace, workload_owner, resource) (
            sum by (namespace, pod, resource) (kube_pod_container_resource_limits)
            * on (namespace, pod) group_left (workload_namespace, workload_owner) pod:kprof_owner:info)
