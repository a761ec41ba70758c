# Alerts on kprof's metrics. A finding alone can be a blip, so the first three also ask that ten
# seconds of thread time were lost within five minutes, or that the finding persists.
groups:
  - name: kprof
    rules:
      - alert: KprofNoisyNeighbour
        expr: |
          sum by (instance, victim, victim_name, culprit, culprit_name, resource) (
            increase(kprof_lost_seconds_total{source="neighbour"}[5m])
          ) > 10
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
            increase(kprof_lost_seconds_total{resource="throttle"}[5m])
          ) > 10
          and on (instance, victim)
          max_over_time(kprof_finding{id="throttled", severity!="info"}[2m])
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.victim_name }} is held back by a CPU limit on {{ $labels.instance }}"
          description: It lost {{ $value | humanizeDuration }} in five minutes. No neighbour is at fault.

      - alert: KprofHostWideHarm
        expr: |
          max by (instance, id, culprit, culprit_name) (
            max_over_time(kprof_finding{id=~"fadvise-storm|dentry-flood", severity!="info"}[2m])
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
