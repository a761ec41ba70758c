{{- /* examples/kubernetes/kprof.yaml is the same pod, with the reason for each setting. */ -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "kprof.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kprof.labels" . | nindent 4 }}
spec:
  {{- with .Values.updateStrategy }}
  updateStrategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels: {{- include "kprof.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kprof.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "kprof.name" . }}
      automountServiceAccountToken: {{ or .Values.owners .Values.events | default false }}
      hostPID: true
      enableServiceLinks: false
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.priorityClassName | default (include "kprof.ownPriorityClass" .) }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: kprof
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [agent]
          env:
            - name: KPROF_LISTEN
              value: ":7476"
            - name: KPROF_TOKEN_FILE
              value: /etc/kprof/token
            - name: KPROF_METRICS_TOKEN_FILE
              value: /etc/kprof-metrics/token
            - name: KPROF_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- if .Values.events }}
            - name: KPROF_KUBE_EVENTS
              value: "true"
            {{- end }}
            {{- if .Values.owners }}
            - name: KPROF_KUBE_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - name: {{ $name }}
              value: {{ $value | quote }}
            {{- end }}
          ports:
            - name: http
              containerPort: 7476
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {{- .Values.seccompProfile | default (dict "type" "RuntimeDefault") | toYaml | nindent 14 }}
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              add:
                - BPF
                - PERFMON
                - SYSLOG
                - SYS_PTRACE
                - DAC_READ_SEARCH
                - CHECKPOINT_RESTORE
                {{- if .Values.sysAdmin }}
                - SYS_ADMIN
                {{- end }}
                {{- if .Values.netAdmin }}
                - NET_ADMIN
                {{- end }}
          volumeMounts:
            - {name: token, mountPath: /etc/kprof, readOnly: true}
            - {name: metrics-token, mountPath: /etc/kprof-metrics, readOnly: true}
            - {name: history, mountPath: /var/lib/kprof}
            - {name: tmp, mountPath: /tmp}
            - {name: cgroups, mountPath: /host/cgroup, readOnly: true}
            - {name: tracing, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: metrics-token
          secret: {secretName: {{ include "kprof.metricsTokenSecret" . }}, defaultMode: 0400, optional: true}
        - name: token
          secret: {secretName: {{ include "kprof.tokenSecret" . }}, defaultMode: 0400}
        - name: history
          hostPath: {path: {{ .Values.dataDir | quote }}, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {sizeLimit: 512Mi}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: tracing
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: DirectoryOrCreate}
        - name: container-logs
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
