# kprof beside one application: it reports on its own pod, and seeks culprits on the whole node.
# It needs no hostPID and no RBAC. Other pods are named and blamed, but their user frames are not.
#
#   kubectl create secret generic kprof-token --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f sidecar.yaml
#   kubectl port-forward watched 7476
#
# The namespace must allow hostPath volumes and the capabilities, which kprof.yaml explains.
apiVersion: v1
kind: Pod
metadata:
  name: watched
spec:
  # Shows kprof the application's processes.
  shareProcessNamespace: true
  automountServiceAccountToken: false
  enableServiceLinks: false
  containers:
    # Stands in for your application. It wants more CPU than its limit, so there is a finding.
    - name: app
      image: busybox:stable
      command: [sh, -c, "while :; do :; done"]
      resources:
        limits: {cpu: 50m, memory: 32Mi}
  initContainers:
    - name: kprof
      image: kprof:0.2.0
      imagePullPolicy: IfNotPresent
      # Makes it a native sidecar, which ends with the application and so lets a Job finish.
      restartPolicy: Always
      # A sidecar that exits or fails a probe takes its pod out of service. It has no probe, and stays.
      args: [agent, --keep-trying, --pod, $(POD_UID), --max-disk, 200MiB]
      env:
        - name: POD_UID
          valueFrom:
            fieldRef:
              fieldPath: metadata.uid
        - name: KPROF_HOST_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: KPROF_LISTEN
          value: ":7476"
        # The application shares the pod's loopback, so even that needs a token.
        - name: KPROF_TOKEN_FILE
          value: /etc/kprof/token
        - name: KPROF_METRICS_TOKEN_FILE
          value: /etc/kprof-metrics/token
      ports:
        - name: kprof
          containerPort: 7476
      # Limits alone keep a Guaranteed or Burstable pod in its class. In a BestEffort one, remove them.
      resources:
        limits: {cpu: 250m, memory: 384Mi}
      securityContext:
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        seccompProfile: {type: RuntimeDefault}
        seLinuxOptions: {type: spc_t}
        capabilities:
          drop: [ALL]
          # Remove SYS_ADMIN if kernel.perf_event_paranoid is 2 or less on your nodes.
          add: [BPF, PERFMON, SYSLOG, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYS_ADMIN]
      volumeMounts:
        - {name: token, mountPath: /etc/kprof, readOnly: true}
        - {name: metrics-token, mountPath: /etc/kprof-metrics, readOnly: true}
        - {name: history, mountPath: /var/lib/kprof}
        - {name: cgroups, mountPath: /host/cgroup, readOnly: true}
        - {name: tracing, mountPath: /sys/kernel/tracing, readOnly: true}
        - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
        - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
  volumes:
    # For Prometheus. It opens /metrics and nothing else, and may be created at any time.
    - name: metrics-token
      secret: {secretName: kprof-metrics-token, defaultMode: 0400, optional: true}
    - name: token
      secret: {secretName: kprof-token, defaultMode: 0400, optional: true}
    - name: history
      emptyDir: {sizeLimit: 256Mi}
    - name: cgroups
      hostPath: {path: /sys/fs/cgroup}
    - name: tracing
      hostPath: {path: /sys/kernel/tracing}
    - name: pod-logs
      hostPath: {path: /var/log/pods}
    - name: container-logs
      hostPath: {path: /var/log/containers}
