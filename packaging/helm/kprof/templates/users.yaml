{{- if include "kprof.clusterWide" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "kprof.name" . }}-user
  labels: {{- include "kprof.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get]
  - apiGroups: [apps.openshift.io]
    resources: [deploymentconfigs]
    verbs: [get]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "kprof.name" . }}-user
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kprof.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "kprof.tokenSecret" . }}]
    verbs: [get]
{{- range $kind := list "ClusterRole" "Role" }}
{{- with $.Values.users }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "kprof.name" $ }}-user
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "kprof.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "kprof.name" $ }}-user
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
