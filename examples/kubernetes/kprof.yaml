# kprof's agent on every node. docs/kubernetes.md explains each right that it asks for.
#
#   kubectl apply -f kprof.yaml
#   kubectl -n kprof create secret generic kprof-token --from-literal=token="$(openssl rand -hex 32)"
#   kubectl -n kprof create secret generic kprof-metrics-token --from-literal=token="$(openssl rand -hex 32)"
#
# The pods start once the first secret exists. Set `image` to where you pushed the Dockerfile's image.
apiVersion: v1
kind: Namespace
metadata:
  name: kprof
  labels:
    # Pod Security's other levels forbid hostPID, hostPath and these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kprof
  namespace: kprof
---
# Only for each pod's owner, such as Deployment/web. Without the role, its binding and
# KPROF_KUBE_NODE, every other name still resolves. KPROF_KUBE_EVENTS needs `create` on events too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kprof
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kprof
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kprof
subjects:
  - kind: ServiceAccount
    name: kprof
    namespace: kprof
---
# For those who run `kubectl kprof`. Bind both, as docs/kubernetes.md shows.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kprof-user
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kprof-user
  namespace: kprof
rules:
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kprof-token]
    verbs: [get]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: kprof
value: 1000000
preemptionPolicy: Never
description: Keeps kprof's agent from being evicted in the incidents that it is there to explain.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kprof
  namespace: kprof
spec:
  # No surge, since two agents cannot share a node's history.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: kprof
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kprof
    spec:
      serviceAccountName: kprof
      automountServiceAccountToken: true
      # Shows other pods' processes, whose binaries give the user frames their names.
      hostPID: true
      # A Service named kprof would otherwise set KPROF_* variables.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # Fargate and virtual nodes have no kernel to watch. A pod there would stay Pending, and hold up upgrades.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      tolerations:
        - operator: Exists
      priorityClassName: kprof
      containers:
        - name: kprof
          image: kprof:0.2.0
          imagePullPolicy: IfNotPresent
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
            - name: KPROF_KUBE_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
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
          # The limit leaves room for queries, and for a `kprof record` beside the agent. A CPU limit could
          # stop the agent while it holds a workload's mmap_lock; it keeps to a budget of its own instead.
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The runtimes' default profiles forbid reading processes outside the container.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              add:
                - BPF # load programs and make maps
                - PERFMON # attach them, and sample CPUs
                - SYSLOG # read kernel addresses, to name kernel frames
                - SYS_PTRACE # read other processes' memory maps
                - DAC_READ_SEARCH # open binaries that belong to other users
                - CHECKPOINT_RESTORE # open deleted libraries through /proc/PID/map_files
                # Perf events need this where kernel.perf_event_paranoid is above 2, as on Debian.
                # Remove it if your nodes have 2 or less.
                - SYS_ADMIN
          volumeMounts:
            - {name: token, mountPath: /etc/kprof, readOnly: true}
            - {name: metrics-token, mountPath: /etc/kprof-metrics, readOnly: true}
            - {name: history, mountPath: /var/lib/kprof}
            - {name: tmp, mountPath: /tmp}
            - {name: cgroups, mountPath: /host/cgroup, readOnly: true}
            - {name: tracing, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
      volumes:
        # For Prometheus. It opens /metrics and nothing else, and may be created at any time.
        - name: metrics-token
          secret: {secretName: kprof-metrics-token, defaultMode: 0400, optional: true}
        - name: token
          secret: {secretName: kprof-token, defaultMode: 0400}
        # On the node, so that history outlives the pod.
        - name: history
          hostPath: {path: /var/lib/kprof, type: DirectoryOrCreate}
        # For the output of `kubectl exec ... kprof record`.
        - name: tmp
          emptyDir: {sizeLimit: 512Mi}
        # Turns cgroup ids into paths. The container's own mount shows only its own cgroup.
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # For the syscall tracepoints that stand in where a kernel has no function probes.
        - name: tracing
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        # The file names in these two give namespace, pod and container. No log is opened.
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: DirectoryOrCreate}
        - name: container-logs
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
