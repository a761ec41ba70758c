events: true
users: [{kind: User, name: on-call}]
env:
  # Each agent sees the whole kernel, so it is told which victims are its node's.
  KPROF_CGROUP: /$(KPROF_HOST_NAME)
  KPROF_FREQUENCY: "29"
# Under emulation an agent needs many times its usual share.
resources:
  requests: {cpu: 1500m}
  limits: {cpu: "2"}
