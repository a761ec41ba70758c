image:
  # Where you pushed the Dockerfile's image.
  repository: kprof
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A secret whose `token` key guards the API. If this is empty, the chart makes one and keeps it
# across upgrades. Tools that only render the chart cannot keep it, so set this with those.
existingTokenSecret: ""

# The same for the token that Prometheus gets, which opens /metrics and nothing else. With
# existingTokenSecret, the chart makes this one only for the PodMonitor.
existingMetricsTokenSecret: ""

# Adds each pod's owner, such as Deployment/web. It takes the right to list and watch pods, and to get Jobs.
owners: true

# Posts an Event on the victim and the culprit when an episode starts. Each then learns the other's
# name, whatever its namespace.
events: false

# Who may run `kubectl kprof`, as RBAC subjects. For example:
#   - {kind: Group, name: on-call}
users: []

# CRI-O's default profile allows BPF only with sysAdmin. Without that, the type must be Unconfined there.
seccompProfile: {type: RuntimeDefault}

# Lets the agent use OpenShift's privileged SCC, the only stock one that allows all that it asks for.
openShift: false

# Perf events need SYS_ADMIN where kernel.perf_event_paranoid is above 2, as on Debian. Turn this
# off if your nodes have 2 or less, at the price of the conntrack and neighbour tables.
sysAdmin: true

# With sysAdmin, lets the agent list a full conntrack table. Without it, a holder is named only while
# it goes on making entries.
netAdmin: false

# Where each node keeps its history.
dataDir: /var/lib/kprof

# Any flag of `kprof agent`, by its variable. For example:
#   KPROF_RETENTION: 2d
#   KPROF_OTLP: http://otel-collector.monitoring:4318
#   KPROF_PYROSCOPE_URL: http://pyroscope.monitoring:4040
env: {}

# The limit leaves room for queries, and for a `kprof record` beside the agent. A CPU limit could
# stop the agent while it holds a workload's mmap_lock; it keeps to a budget of its own instead.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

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
# Unless a class is named, the chart makes one that is evicted late and preempts nobody. With no
# owners, events or users it makes nothing outside its namespace, and so no class either.
priorityClassName: ""
createPriorityClass: true
# No surge, since two agents cannot share a node's history.
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
podAnnotations: {}
extraVolumes: []
extraVolumeMounts: []

# For the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
