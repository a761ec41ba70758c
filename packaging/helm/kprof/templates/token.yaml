{{- if not .Values.existingTokenSecret }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (include "kprof.tokenSecret" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "kprof.tokenSecret" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kprof.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $existing | quote }}
{{- end }}
