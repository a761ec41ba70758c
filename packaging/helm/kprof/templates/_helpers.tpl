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

{{- define "kprof.metricsTokenSecret" -}}
{{- .Values.existingMetricsTokenSecret | default (printf "%s-metrics-token" (include "kprof.name" .)) -}}
{{- end -}}

{{- /* Empty where whoever installs may have rights only in the namespace. */ -}}
{{- define "kprof.clusterWide" -}}
{{- if or .Values.owners .Values.events .Values.users }}yes{{ end -}}
{{- end -}}

{{- define "kprof.ownPriorityClass" -}}
{{- if and .Values.createPriorityClass (not .Values.priorityClassName) (include "kprof.clusterWide" .) }}{{ include "kprof.name" . }}{{ end -}}
{{- end -}}
