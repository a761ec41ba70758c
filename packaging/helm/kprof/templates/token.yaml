{{- $names := list }}
{{- if not .Values.existingTokenSecret }}
{{- $names = append $names (include "kprof.tokenSecret" .) }}
{{- end }}
{{- /* Whoever brings a token may only render the chart, and gets no random one that nothing uses. */}}
{{- if and (not .Values.existingMetricsTokenSecret) (or .Values.podMonitor.enabled (not .Values.existingTokenSecret)) }}
{{- $names = append $names (include "kprof.metricsTokenSecret" .) }}
{{- end }}
{{- range $names }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "kprof.labels" $ | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) (lookup "v1" "Secret" $.Release.Namespace .) | quote }}
{{- end }}
