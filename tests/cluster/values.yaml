events: true
users: [{kind: User, name: on-call}]
env:
  # Each agent sees the whole kernel, so it is told which victims are its node's.
  KPROF_CGROUP: /$(KPROF_HOST_NAME).slice
  # Under emulation an agent needs many times its usual share, which is no reason to shed a probe.
  KPROF_FREQUENCY: "29"
  KPROF_MAX_OVERHEAD: "100"
  # Function probes patch the kernel as they come and go: see hold_tracepoints. The chart's second run has them.
  KPROF_TIER: tracepoint
resources:
  requests: {cpu: 1500m}
  limits: {cpu: "2"}
