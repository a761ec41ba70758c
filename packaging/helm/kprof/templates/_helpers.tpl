{{- define "kprof.name" -}}
{{- ternary .Release.Name (printf "%s-kprof" .Release.Name) (contains "kprof" .Release.Name) -}}
{{- end -}}

{{- define "kprof.labels" -}}
app.kubernetes.io/name: kprof
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "kprof.tokenSecret" -}}
{{- .Values.existingTokenSecret | default (printf "%s-token" (include "kprof.name" .)) -}}
{{- end -}}
