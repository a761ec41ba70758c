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
            {{ with printf "topk(1, count_over_time(kprof_finding_info{instance=%q, culprit=%q}[5m]))" $labels.instance $labels.culprit | query }}
            {{- with (first .).Labels }}
            {{- if .culprit_process }}The process is {{ .culprit_process }}{{ with .culprit_code }}, in {{ . }}{{ end }}. {{ end }}
            {{- with .victim_code }}The victim waits in {{ . }}. {{ end }}
            {{- with .object }}It is about {{ . }}. {{ end }}
            {{- end }}{{ end }}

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
          particulars: *particulars

      - alert: KprofDenied
        expr: kprof_recent_denials > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.victim_name }} was refused or killed for want of {{ $labels.table }} on {{ $labels.instance }}"
          description: 'The culprit is {{ or $labels.culprit_name "not known" }}. The agent''s report has the fix.'
          particulars: *particulars

      - alert: KprofTableNearlyFull
        expr: kprof_table_used / kprof_table_limit > 0.8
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
      - record: owner:kprof_pod_cpu_cores:avg5m
        expr: |
          avg by (workload_namespace, workload_owner) (
            sum by (workload_namespace, workload_owner, workload_pod) (
              (
                label_replace(rate(kprof_cpu_user_seconds_total[5m]), "mode", "user", "", "")
                or label_replace(rate(kprof_cpu_kernel_seconds_total[5m]), "mode", "kernel", "", "")
              )
              * on (instance, cgroup) group_left (workload_namespace, workload_owner, workload_pod)
              kprof_workload_info{workload_owner!=""}))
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
