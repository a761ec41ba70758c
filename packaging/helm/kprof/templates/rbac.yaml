apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kprof.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kprof.labels" . | nindent 4 }}
{{- if .Values.owners }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "kprof.name" . }}
  labels: {{- include "kprof.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "kprof.name" . }}
  labels: {{- include "kprof.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "kprof.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "kprof.name" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}
