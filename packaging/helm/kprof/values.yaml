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

# Adds each pod's owner, such as Deployment/web. It takes the right to list pods in the cluster.
owners: true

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
#   KPROF_PYROSCOPE_URL: http://pyroscope.monitoring:4040
env: {}

# The limits leave room for queries, and for a `kprof record` beside the agent.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {cpu: "1", memory: 512Mi}

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: ""
podAnnotations: {}
extraVolumes: []
extraVolumeMounts: []

# For the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
