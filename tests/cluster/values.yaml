events: true
users: [{kind: User, name: on-call}]
env:
  # Each agent sees the whole kernel, so it is told which victims are its node's.
  KPROF_CGROUP: /$(KPROF_HOST_NAME)
