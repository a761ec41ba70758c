apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kprof.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kprof.labels" . | nindent 4 }}
{{- if or .Values.owners .Values.events }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "kprof.name" . }}
  labels: {{- include "kprof.labels" . | nindent 4 }}
rules:
  {{- if .Values.owners }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  {{- end }}
  {{- if .Values.events }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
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
{{- if .Values.openShift }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "kprof.name" . }}-scc
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kprof.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:openshift:scc:privileged
subjects:
  - kind: ServiceAccount
    name: {{ include "kprof.name" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}
