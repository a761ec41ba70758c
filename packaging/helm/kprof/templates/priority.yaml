{{- if include "kprof.ownPriorityClass" . }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "kprof.name" . }}
  labels: {{- include "kprof.labels" . | nindent 4 }}
value: 1000000
preemptionPolicy: Never
description: Keeps kprof's agent from being evicted in the incidents that it is there to explain.
{{- end }}
