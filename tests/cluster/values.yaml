events: true
users: [{kind: User, name: on-call}]
env:
  # Each agent sees the whole kernel, so it is told which victims are its node's.
  KPROF_CGROUP: /$(KPROF_HOST_NAME)
  # Under emulation an agent needs many times its usual share, which is no reason to shed a probe.
  KPROF_FREQUENCY: "29"
  KPROF_MAX_OVERHEAD: "100"
resources:
  requests: {cpu: 1500m}
  limits: {cpu: "2"}
